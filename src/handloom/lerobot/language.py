"""The two columns in which lerobot 0.6 keeps subtasks and other language."""

from typing import Any

import numpy as np
import pyarrow as pa

PERSISTENT, EVENTS = LANGUAGE_COLUMNS = ("language_persistent", "language_events")
LANGUAGE_FEATURES = {name: {"dtype": "language", "shape": [1], "names": None} for name in LANGUAGE_COLUMNS}


def language_type(name: str, tool_call: pa.DataType | None = None) -> pa.DataType:
    fields = [
        pa.field("role", pa.string(), nullable=False),
        pa.field("content", pa.string()),
        pa.field("style", pa.string()),
        *[pa.field("timestamp", pa.float32(), nullable=False)] * (name == PERSISTENT),
        pa.field("camera", pa.string()),
        pa.field("tool_calls", pa.list_(tool_call or pa.json_())),
    ]
    return pa.list_(pa.struct(fields))


def language_column(name: str, rows: list[list[dict[str, Any]]]) -> pa.Array:
    # Arrow cannot build a nested JSON type from Python's objects directly.
    return pa.array(rows, language_type(name, pa.string())).cast(language_type(name))


def subtask_columns(starts: list[tuple[float, str]], rows: int) -> dict[str, pa.Array]:
    """Every row holds the episode's whole list. The loader takes the last that has started, and wants no ties."""
    said = [
        {"role": "assistant", "content": text, "style": "subtask", "timestamp": time_s}
        for time_s, text in sorted(dict(starts).items())
    ]
    lists = {PERSISTENT: said, EVENTS: []}
    return {name: language_column(name, [own]).take(np.zeros(rows, int)) for name, own in lists.items()}
