"""A VLM behind an OpenAI-compatible URL."""

import base64
import re
import threading
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import cv2
import httpx
import numpy as np
from tenacity import RetryCallState, Retrying, retry_if_exception_type, stop_after_delay, wait_random_exponential

from handloom.errors import HandloomError
from handloom.judges.vlm import Schema, tiled

MAX_WAIT_S = 60.0
BUSY_STATUSES = {408, 409, 425, 429}
REFUSED_CONTENT = re.compile("content[ _](filter|policy|management)|safety", re.IGNORECASE)
ABOUT_SCHEMAS = re.compile("response_format|schema|grammar|guided", re.IGNORECASE)
TOO_LONG = re.compile("context|too (long|large)|tokens", re.IGNORECASE)


class _Busy(Exception):
    def __init__(self, finding: str, wait_s: float = 0) -> None:
        super().__init__(finding)
        self.wait_s = wait_s


class _Refused(HandloomError):
    """The server will not take this request, however often it is sent."""


class Server:
    def __init__(
        self, url: str, *, model: str | None, key: str | None, concurrency: int, max_images: int, patience_s: float
    ) -> None:
        try:
            given = httpx.URL(url)
        except httpx.InvalidURL as error:
            raise HandloomError("--vlm: that is not a URL. Give one like http://localhost:8000/v1.") from error
        path = given.path.rstrip("/").removesuffix("/chat/completions") or "/v1"
        self.place = str(given.copy_with(path=path, userinfo=b"", query=None))  # either may hold a secret
        self.secrets = [secret for secret in (key, given.password, *given.params.values()) if secret]
        self.client = httpx.Client(
            base_url=given.copy_with(path=path, query=None),
            params=given.params,
            headers={"Authorization": f"Bearer {key}"} if key else {},
            timeout=httpx.Timeout(600, connect=10),
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=concurrency),
            trust_env=given.host not in ("localhost", "127.0.0.1", "::1"),  # a proxy must not see local footage
        )
        self.model, self.concurrency, self.max_images, self.patience_s = model, concurrency, max_images, patience_s
        self.answered, self.takes_schemas = False, True
        self.stopped = threading.Event()

    @cached_property
    def name(self) -> str:
        if self.model:
            return self.model
        listing = self._request("GET", "models").get("data")
        names = [entry.get("id") for entry in listing if isinstance(entry, dict)] if isinstance(listing, list) else []
        if len(names) != 1:
            offered = ", ".join(map(str, names[:8])) or "no list of models"
            raise HandloomError(f"{self.place}: offers {offered}. Choose one with --vlm-model.")
        return str(names[0])

    def complete(self, prompt: str, pictures: Sequence[np.ndarray], schema: Schema = None) -> str:
        sent = tiled(pictures, self.max_images)
        content = [
            *({"type": "image_url", "image_url": {"url": _data_url(rgb)}} for rgb in sent),
            {"type": "text", "text": prompt},
        ]
        # No sampling settings: servers disagree on their names, and reasoning models refuse them.
        body: dict[str, Any] = {
            "model": self.name,
            "messages": [{"role": "user", "content": content if sent else prompt}],
        }
        if structured := bool(schema and self.takes_schemas):
            body["response_format"] = {
                "type": "json_schema",
                "json_schema": {"name": "reply", "strict": True, "schema": schema},
            }
        try:
            reply = self._request("POST", "chat/completions", body)
        except _Refused as error:
            if structured and (len(sent) < 2 or ABOUT_SCHEMAS.search(str(error))):
                self.takes_schemas = False
            elif len(sent) > 1:
                self.max_images = 1  # many servers take one picture a request
            else:
                raise
            return self.complete(prompt, pictures, schema)
        try:
            text = reply["choices"][0]["message"]["content"] or ""
            return text if isinstance(text, str) else "".join(part.get("text", "") for part in text)
        except (KeyError, IndexError, TypeError, AttributeError) as error:
            raise HandloomError(f"{self.place}: does not answer as OpenAI's chat API does. Check the URL.") from error

    def _request(self, method: str, route: str, body: dict[str, Any] | None = None) -> dict[str, Any]:
        def wait_s(state: RetryCallState) -> float:
            busy = state.outcome.exception() if state.outcome else None
            return min(max(getattr(busy, "wait_s", 0), wait_random_exponential(0.5)(state)), MAX_WAIT_S)

        retrying = Retrying(
            retry=retry_if_exception_type(_Busy),
            wait=wait_s,
            stop=stop_after_delay(self.patience_s),
            sleep=self._sleep,
            reraise=True,
        )
        try:
            return retrying(self._attempt, method, route, body)
        except _Busy as error:
            remedy = "Finished captions are kept: run the same command again later."
            raise HandloomError(f"{self.place}: {error}, for {self.patience_s:.0f} s. {remedy}") from None

    def _sleep(self, duration_s: float) -> None:
        if self.stopped.wait(duration_s):
            raise HandloomError(f"{self.place}: the run was stopped.")

    def _attempt(self, method: str, route: str, body: dict[str, Any] | None) -> dict[str, Any]:
        try:
            response = self.client.request(method, route, json=body)
        except httpx.RequestError as error:
            if not self.answered and isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
                raise HandloomError(
                    f"{self.place}: nothing answers there. Start the server, or correct --vlm."
                ) from None
            raise _Busy(f"gave no answer ({type(error).__name__})") from None
        self.answered = True
        status, said = response.status_code, " ".join(response.text.split())
        for secret in self.secrets:
            said = said.replace(secret, "***")
        finding = f"answered {status} ({said[:200]})"
        if status in BUSY_STATUSES or status >= 500:
            after = response.headers.get("retry-after", "")
            raise _Busy(finding, float(after) if after.isdecimal() else 0)
        if status in (401, 403):
            raise HandloomError(f"{self.place}: {finding}. Put its key in the variable HANDLOOM_VLM_KEY.")
        if status == 400 and REFUSED_CONTENT.search(said):
            return {"choices": [{"message": {"content": ""}}]}  # about these pictures only
        if status != 200:
            failure = _Refused if status in (400, 413, 422) else HandloomError
            remedy = "Check the URL, and that --vlm-model names a vision model there."
            remedy = "Lower the setting vlm_window_s." if status == 413 or TOO_LONG.search(said) else remedy
            raise failure(f"{self.place}: {finding}. {remedy}")
        try:
            reply = dict(response.json())
        except (ValueError, TypeError) as error:
            raise HandloomError(f"{self.place}: {finding}, which is not JSON. Check the URL.") from error
        if reply.get("error"):  # gateways report their upstream's failure this way
            raise _Busy(finding)
        return reply

    def check(self) -> None:
        _ = self.name

    def close(self) -> None:
        self.stopped.set()
        self.client.close()


def _data_url(rgb: np.ndarray) -> str:
    jpeg = cv2.imencode(".jpg", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, 88])[1]
    return "data:image/jpeg;base64," + base64.b64encode(jpeg).decode()
