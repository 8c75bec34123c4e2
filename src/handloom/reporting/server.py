"""`report --serve`: the pages and the videos that they play, on loopback."""

import logging
import socket
from typing import Any

from werkzeug import Request, Response
from werkzeug.exceptions import NotFound
from werkzeug.serving import BaseWSGIServer, make_server
from werkzeug.utils import send_file, send_from_directory

from handloom.errors import HandloomError
from handloom.reporting.build import ASSETS, PAGES, Reported
from handloom.reporting.episodes import script

HOST, DATASET = "127.0.0.1", "dataset"


class _Local(Request):
    trusted_hosts = [HOST, "localhost"]  # noqa: RUF012 (a web page can point its own name at loopback)


def listen(port: int) -> socket.socket:
    """Before the report is built, which may take a while."""
    try:
        return socket.create_server((HOST, port))
    except OSError as error:
        raise HandloomError(f"--port {port}: cannot be used ({error.strerror}). Choose another, or 0.") from error


def server(reported: Reported, listener: socket.socket) -> BaseWSGIServer:
    folder = reported.page.parent.absolute()

    @_Local.application
    def answer(request: Request) -> Response:
        top, _, rest = request.path.lstrip("/").partition("/")
        options: dict[str, Any] = {"environ": request.environ}
        if not request.host:
            raise NotFound
        if (top, rest) == (ASSETS, "place.js"):
            response = Response(script("place", DATASET), mimetype="text/javascript")
        elif top == ASSETS:
            response = send_from_directory(folder / ASSETS, rest, **options)
        elif top == DATASET and rest in reported.videos and reported.videos[rest].is_file():
            response = send_file(reported.videos[rest].absolute(), mimetype="video/mp4", **options)
        elif top in ("", *PAGES) and not rest:
            response = send_file(folder / (top or PAGES[0]), **options)
        else:
            raise NotFound
        # Otherwise any site could load the captions as a script.
        response.headers.update({"Cross-Origin-Resource-Policy": "same-origin", "X-Content-Type-Options": "nosniff"})
        return response

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    return make_server(HOST, listener.getsockname()[1], answer, threaded=True, fd=listener.fileno())
