"""openpi's messages: msgpack, with arrays as maps. Its keys differ from those of PyPI's `msgpack-numpy`."""

from typing import Any

import msgpack
import numpy as np

from handloom.errors import HandloomError

NUMBERS = "biuf"


def _from_numpy(value: Any) -> dict[bytes, Any]:
    return {b"__ndarray__": True, b"data": value.tobytes(), b"dtype": value.dtype.str, b"shape": value.shape}


def _to_numpy(fields: dict[Any, Any]) -> Any:
    if b"__npgeneric__" in fields:
        return fields[b"data"]
    if b"__ndarray__" not in fields:
        return fields
    if (dtype := np.dtype(fields[b"dtype"])).kind not in f"{NUMBERS}SU":
        raise ValueError(f"an array is of {dtype}")
    return np.frombuffer(fields[b"data"], dtype).reshape(fields[b"shape"])


def pack(content: dict[str, Any]) -> bytes:
    return bytes(msgpack.packb(content, default=_from_numpy))


def unpack(message: str | bytes) -> dict[str, Any]:
    try:
        content = msgpack.unpackb(message, object_hook=_to_numpy)
        if not isinstance(content, dict):
            raise TypeError(f"it is a {type(content).__name__}")
    except (ValueError, TypeError, KeyError) as error:
        cause = str(error) or type(error).__name__
        raise HandloomError(f"The message is no map in openpi's msgpack ({cause}). Send it as binary.") from error
    return content


def numbers(observation: dict[str, Any], key: str, shape: tuple[int, ...]) -> np.ndarray:
    if key not in observation:
        raise HandloomError(f"The observation has no {key}. It has: {', '.join(map(str, observation))[:200]}.")
    try:
        return np.array(observation[key], float).reshape(shape)
    except (ValueError, TypeError) as error:
        raise HandloomError(f"{key} should be {np.prod(shape, dtype=int)} numbers.") from error


def picture(observation: dict[str, Any], key: str) -> np.ndarray:
    """Clients put the colours first or last."""
    image = observation.get(key)
    if not (isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.ndim == 3 and 3 in image.shape[::2]):
        raise HandloomError(f"{key} should be an RGB array of uint8.")
    if not 8 <= image.shape[1] <= 8192 or not 8 <= max(image.shape[::2]) <= 8192:
        raise HandloomError(f"{key} is {image.shape}, but its sides should be from 8 to 8192.")
    return np.ascontiguousarray(image if image.shape[2] == 3 else image.transpose(1, 2, 0))
