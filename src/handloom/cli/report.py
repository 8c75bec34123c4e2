"""The command that writes pages to review a dataset on."""

import json
import sys
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Annotated

import typer

import handloom
from handloom.cli.progress import progress_bar
from handloom.cli.words import printable
from handloom.errors import HandloomError

app = typer.Typer()
USUAL_PORT = 8080


@app.command()
def report(
    datasets: Annotated[
        list[str], typer.Argument(metavar="DATASET...", help="A folder or Hub id. Further ones are compared with it.")
    ],
    out: Annotated[Path | None, typer.Option("--out", "-o", metavar="DIR", help="Default: NAME-report.")] = None,
    serve: Annotated[bool, typer.Option("--serve", help="Then serve it on loopback, for an SSH tunnel.")] = False,
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65535, help="Of --serve.")] = USUAL_PORT,
    reference: Annotated[Path | None, typer.Option(metavar="DIR", help="Pictures, for visual diversity.")] = None,
    features: Annotated[str | None, typer.Option(metavar="MODEL", help="A DINOv2 model. Default: the small.")] = None,
    decode: Annotated[bool | None, typer.Option(help="Check every picture. Default: in a small dataset.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print all figures as JSON.")] = False,
    workers: Annotated[int | None, typer.Option(metavar="N", min=0, help="Default: one for each core.")] = None,
) -> None:
    """Write pages on which to look at a LeRobot dataset, mark what is wrong, and measure its diversity."""
    if serve:
        from handloom.reporting import server
    with server.listen(port) if serve else nullcontext() as listener:
        with progress_bar() as progress:
            reported = handloom.report(
                datasets, out, reference=reference, features=features, decode=decode, workers=workers, progress=progress
            )
        if as_json:
            print(json.dumps(reported.figures, indent=1))
        said = sys.stderr if as_json else sys.stdout
        print(printable(f"The report is at {reported.page}"), file=said, flush=True)
        if listener:
            print(f"Serving it at http://{server.HOST}:{listener.getsockname()[1]}/", file=said, flush=True)
            with suppress(KeyboardInterrupt):
                server.server(reported, listener).serve_forever()


def report_on(dataset: Path, out: Path) -> None:
    """After a run. Its pictures have just been judged, and its dataset stands whatever becomes of the report."""
    try:
        with progress_bar() as progress:
            page = handloom.report(dataset, out, decode=False, progress=progress).page
    except (HandloomError, OSError) as error:
        print(printable(f"handloom: there is no report. {error}"), file=sys.stderr)
    else:
        print(printable(f"The report is at {page}"))
