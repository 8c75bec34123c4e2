"""A WebSocket server that speaks openpi's protocol, with DreamZero's `endpoint` and `session_id`."""

import asyncio
import hmac
import ipaddress
import logging
import time
from collections.abc import AsyncIterator, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any, Protocol

from websockets import CloseCode, ConnectionClosed, Request, Response
from websockets.asyncio.server import ServerConnection, serve

from handloom.errors import HandloomError
from handloom.serving import wire

KEY_VARIABLE = "HANDLOOM_SERVE_KEY"
MAX_MESSAGE_BYTES = 64 << 20
Session = Callable[[dict[str, Any]], dict[str, Any]]  # from an observation to a reply; it may remember


class Served(Protocol):
    @property
    def metadata(self) -> Mapping[str, Any]: ...

    def session(self) -> Session: ...


def require_key(host: str, key: str) -> None:
    with suppress(ValueError):
        if host == "localhost" or ipaddress.ip_address(host).is_loopback:
            return
    if not key:
        raise HandloomError(f"--host {host} lets other machines in. Put a key in {KEY_VARIABLE}, or leave it out.")


@dataclass(frozen=True)
class Server:
    policy: Served
    key: str = ""
    # One call at a time, off the loop, so that pings and new clients are answered meanwhile.
    _thread: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(1))

    @asynccontextmanager
    async def listening(self, host: str, port: int) -> AsyncIterator[int]:
        """Yields the port, which the system chooses for 0."""
        require_key(host, self.key)
        # No origin: a page in the user's browser must not move a robot.
        options: dict[str, Any] = {"compression": None, "max_size": MAX_MESSAGE_BYTES, "origins": [None]}
        try:
            server = await serve(self._talk, host, port, process_request=self._admit, **options)
        except OSError as error:
            raise HandloomError(f"{host}:{port}: cannot listen ({error.strerror}). Choose another --port.") from error
        async with server:
            yield next(iter(server.sockets)).getsockname()[1]

    def _admit(self, connection: ServerConnection, request: Request) -> Response | None:
        if request.path == "/healthz":
            return connection.respond(HTTPStatus.OK, "OK\n")
        given = ",".join(request.headers.get_all("Authorization"))
        if self.key and not hmac.compare_digest(ascii(given), ascii(f"Api-Key {self.key}")):
            return connection.respond(HTTPStatus.UNAUTHORIZED, "Send the header Authorization: Api-Key KEY.\n")
        return None

    async def _talk(self, connection: ServerConnection) -> None:
        with suppress(ConnectionClosed):
            try:
                await self._answer(connection)
            except ConnectionClosed:
                raise
            except Exception as error:  # it ends this connection only
                if not isinstance(error, HandloomError):
                    logging.getLogger(__name__).exception("A call failed")
                await connection.send(str(error) if isinstance(error, HandloomError) else "See the server's log.")
                await connection.close(CloseCode.INTERNAL_ERROR, "The message before this says why.")

    async def _answer(self, connection: ServerConnection) -> None:
        await connection.send(wire.pack(dict(self.policy.metadata)))
        session, session_id, earlier = self.policy.session(), "", dict[str, float]()
        async for message in connection:
            start_s, observation = time.perf_counter(), wire.unpack(message)
            endpoint, named = str(observation.pop("endpoint", "infer")), str(observation.pop("session_id", session_id))
            if endpoint not in ("infer", "reset"):
                raise HandloomError(f"endpoint is {endpoint[:40]!r}, but it should be infer or reset.")
            if endpoint == "reset" or named != session_id:
                session, session_id = self.policy.session(), named
            if endpoint == "reset":
                await connection.send("reset successful")
                continue
            reply, infer_ms = await asyncio.wrap_future(self._thread.submit(_timed, session, observation))
            await connection.send(wire.pack(reply | {"server_timing": {"infer_ms": infer_ms, **earlier}}))
            earlier = {"prev_total_ms": 1e3 * (time.perf_counter() - start_s)}


def _timed(session: Session, observation: dict[str, Any]) -> tuple[dict[str, Any], float]:
    start_s = time.perf_counter()
    return session(observation), 1e3 * (time.perf_counter() - start_s)


def serve_forever(policy: Served, host: str, port: int, key: str, ready: Callable[[int], None]) -> None:
    async def run() -> None:
        async with Server(policy, key).listening(host, port) as chosen:
            ready(chosen)
            await asyncio.Future()

    asyncio.run(run())
