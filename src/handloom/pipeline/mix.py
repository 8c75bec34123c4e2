"""`mix`: writes a mixture's file. It copies nothing."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

import tomli_w

from handloom.errors import HandloomError
from handloom.files import Place, atomic
from handloom.lerobot.layout import ACTION, short_name
from handloom.lerobot.paths import hub_id
from handloom.loading.mixfile import HUB, Mix, MixFile, is_mixture
from handloom.pipeline.check import places_of

HEADER = """# A handloom mixture. After an edit, `handloom mix` on this file shows the new shares.
# weights_by: "ratio" takes the weights as they are; "duration" and "frames" multiply them by each source's size.
# A source may also have episodes = "0-4,7".

"""


def mix(
    datasets: Place | Iterable[Place],
    out: Place | None = None,
    *,
    by: str | None = None,
    fps: float | None = None,
    validation: float | None = None,
    seed: int | None = None,
) -> Mix:
    """Each dataset may end in `:WEIGHT`. Without `out`, the one argument is a mixture to look at."""
    names = places_of(datasets)
    if out is None:
        if len(names) > 1 or not is_mixture(names[0]) or {by, fps, validation, seed} != {None}:
            raise HandloomError("Name the file to write with -o MIX.toml.")
        return Mix.open(names[0])
    target = Path(out).expanduser()
    if target.suffix.lower() != ".toml":
        raise HandloomError(f"{target}: must end in .toml. Choose another -o.")
    sources = [_source(name, target.resolve().parent) for name in names]
    by = by or ("ratio" if any("weight" in each for each in sources) else "duration")
    values = {"weights_by": by, "fps": fps, "validation": validation, "seed": seed, "source": sources}
    file = MixFile.checked({key: value for key, value in values.items() if value is not None}, None)
    text = _text(result := Mix.of(file, target.resolve().parent))
    if target.exists() and target.read_bytes() != text:
        raise HandloomError(f"{target}: exists, and may hold your edits. Edit it, remove it or choose another -o.")
    with atomic(target) as scratch:
        scratch.write_bytes(text)
    return result


def _source(name: str, folder: Path) -> dict[str, object]:
    source: dict[str, object] = {}
    if not Path(name).expanduser().exists() and (found := re.fullmatch(r"(..+):([^:/\\]*)", name)):
        name, source["weight"] = found[1], found[2].strip()
    if hub := hub_id(name):
        return source | {"path": HUB + "@".join(filter(None, hub))}
    path = Path(name).expanduser()
    path = path.parent.resolve() / path.name
    # Relative, so that data and file can move together, unless they share no folder but the root.
    is_near = path.parts[:2] == folder.parts[:2]
    return source | {"path": Path(os.path.relpath(path, folder) if is_near else path).as_posix()}


def _text(result: Mix) -> bytes:
    tables = [tomli_w.dumps(result.file.model_dump(exclude={"source"}) | {"fps": result.fps})]
    for given, listing in zip(result.file.source, result.sources, strict=True):
        values = given.model_dump(include={"path", "weight"})
        values |= {"relative": listing.relative} if ACTION in listing.features else {}
        cameras = tomli_w.dumps({view: short_name(key) for view, key in listing.views.items()}).splitlines()
        tables.append(f"[[source]]\n{tomli_w.dumps(values)}cameras = {{ {', '.join(cameras)} }}\n")
    return (HEADER + "\n".join(tables)).encode()
