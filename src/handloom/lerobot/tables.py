"""Between NumPy arrays and the Parquet columns that LeRobot reads."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from handloom.lerobot.layout import Feature, Features

IMAGE = pa.struct({"bytes": pa.binary(), "path": pa.string()})
_AS_JSON = {b"handloom": b"json"}


def is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_fixed_size_list(kind) or pa.types.is_large_list(kind))


def whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """In one piece, and without a type that only another library knows."""
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return column.storage if isinstance(column, pa.ExtensionArray) else column


def shaped(values: pa.Array, shape: Sequence[int], *, lists: bool = False) -> pa.Array:
    """A feature of shape [1] is a plain number on disk, and only a vector has a fixed size, unless all are `lists`."""
    if len(shape) == 1 and not lists:
        return values if shape[0] == 1 else pa.FixedSizeListArray.from_arrays(values, shape[0])
    for side in reversed(shape):
        values = pa.ListArray.from_arrays(np.arange(0, len(values) + 1, side, dtype=np.int32), values)
    return values


def to_column(values: np.ndarray, feature: Mapping[str, Any]) -> pa.Array:
    return shaped(pa.array(values.astype(feature["dtype"], copy=False).ravel()), feature["shape"])


def to_numpy(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """One row of numbers for each row. A missing one is NaN."""
    values = whole(column)
    while is_list(values.type):
        values = values.flatten()
    if values.null_count:
        values = values.cast(pa.float64(), safe=False)
    return values.to_numpy(zero_copy_only=False).reshape(len(column), len(values) // max(len(column), 1))


def huggingface_metadata(features: Features) -> dict[str, str]:
    """`Sequence` rather than `List`, which only `datasets` 4 knows."""

    def described(feature: Feature) -> dict[str, Any]:
        if feature["dtype"] == "image":
            return {"_type": "Image"}
        shape, value = feature["shape"], {"dtype": feature["dtype"], "_type": "Value"}
        for side in [] if shape == [1] else shape:
            value = {"feature": value, "length": side if len(shape) == 1 else -1, "_type": "Sequence"}
        return value

    columns = {name: described(each) for name, each in features.items() if each["dtype"] not in ("video", "language")}
    return {"huggingface": json.dumps({"info": {"features": columns}})}


def text_table(texts: list[str], noun: str = "task") -> pa.Table:
    """v3.0 keeps the text as a pandas index. Without this metadata its loader returns row numbers as tasks."""
    columns = [(f"{noun}_index", "int64", "int64"), (noun, "unicode", "object")]
    pandas = {
        "index_columns": [noun],
        "column_indexes": [],
        "columns": [
            {"name": name, "field_name": name, "pandas_type": kind, "numpy_type": numpy, "metadata": None}
            for name, kind, numpy in columns
        ],
        "pandas_version": "2.0.0",
    }
    return pa.table({f"{noun}_index": np.arange(len(texts)), noun: texts}, metadata={"pandas": json.dumps(pandas)})


def to_annex(rows: Sequence[Mapping[str, Any]]) -> pa.Table:
    """Any JSON objects as a table. A key whose values Parquet would alter is stored as JSON text."""
    fields, columns = [], []
    for name in dict.fromkeys(name for row in rows for name in row):
        column = _faithful([row[name] for row in rows]) if all(name in row for row in rows) else None
        as_json = column is None
        if as_json:
            column = pa.array([json.dumps(row[name], default=str) if name in row else None for row in rows])
        assert column is not None
        fields.append(pa.field(name, column.type, metadata=_AS_JSON if as_json else None))
        columns.append(column)
    return pa.table(columns, pa.schema(fields))


def _faithful(values: list[Any]) -> pa.Array | None:
    try:
        column = pa.array(values)
        pq.write_table(pa.table({"column": column[:0]}), pa.BufferOutputStream())
    except (pa.ArrowException, OverflowError):
        return None
    return column if repr(column.to_pylist()) == repr(values) else None  # 1 and 1.0 differ here


def from_annex(table: pa.Table) -> Iterator[dict[str, Any]]:
    as_json = [field.name for field in table.schema if field.metadata == _AS_JSON]
    for batch in table.to_batches(4096):
        for row in batch.to_pylist():
            texts = {name: row.pop(name) for name in as_json}
            yield row | {name: json.loads(text) for name, text in texts.items() if text is not None}
