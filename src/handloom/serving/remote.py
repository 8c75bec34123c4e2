"""A server as a policy, so that an evaluation treats it like a run."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from websockets import InvalidStatus, WebSocketException
from websockets.sync.client import ClientConnection, connect

from handloom.errors import HandloomError
from handloom.serving import wire
from handloom.serving.server import KEY_VARIABLE, MAX_MESSAGE_BYTES, Session


class Remote:
    def __init__(self, connection: ClientConnection) -> None:
        self.connection, self.metadata = connection, wire.unpack(connection.recv(timeout=60))

    def session(self) -> Session:
        self.connection.send(wire.pack({"endpoint": "reset"}))
        self.connection.recv()
        return self._ask

    def _ask(self, observation: dict[str, Any]) -> dict[str, Any]:
        self.connection.send(wire.pack(observation))
        if isinstance(reply := self.connection.recv(), str):
            raise HandloomError(f"The server says: {reply[:500]!r}")
        return wire.unpack(reply)


@contextmanager
def connected(url: str, key: str) -> Iterator[Remote]:
    headers = {"Authorization": f"Api-Key {key}"} if key else None
    try:
        # No proxy: the key, and the pictures, go only to the host that was named.
        connection = connect(url, additional_headers=headers, compression=None, max_size=MAX_MESSAGE_BYTES, proxy=None)
    except InvalidStatus as error:
        raise HandloomError(f"{url}: {error}. If it wants a key, put that in {KEY_VARIABLE}.") from error
    except (OSError, ValueError, WebSocketException) as error:
        raise HandloomError(f"{url}: cannot connect ({error}). Start `handloom serve` there first.") from error
    try:
        with connection:
            yield Remote(connection)
    except (WebSocketException, TimeoutError) as error:
        raise HandloomError(f"{url}: stopped answering ({error}). See the server's log.") from error
