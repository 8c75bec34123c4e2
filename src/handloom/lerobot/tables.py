"""Between NumPy arrays and the Parquet columns that LeRobot reads."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from handloom.lerobot.layout import Features


def to_column(values: np.ndarray, feature: Mapping[str, Any]) -> pa.Array:
    column = pa.array(values.astype(feature["dtype"], copy=False).ravel())
    # A feature of shape [1] is a plain number on disk.
    return column if feature["shape"] == [1] else pa.FixedSizeListArray.from_arrays(column, feature["shape"][0])


def to_numpy(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """One row of numbers for each row."""
    values = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    while pa.types.is_nested(values.type):
        values = values.flatten()
    return values.to_numpy(zero_copy_only=False).reshape(len(column), -1)


def huggingface_metadata(features: Features) -> dict[str, str]:
    """`Sequence` rather than `List`, which only `datasets` 4 knows."""

    def described(feature: Mapping[str, Any]) -> dict[str, Any]:
        value = {"dtype": feature["dtype"], "_type": "Value"}
        return (
            value if feature["shape"] == [1] else {"feature": value, "length": feature["shape"][0], "_type": "Sequence"}
        )

    columns = {name: described(feature) for name, feature in features.items() if feature["dtype"] != "video"}
    return {"huggingface": json.dumps({"info": {"features": columns}})}


def tasks_table(tasks: list[str]) -> pa.Table:
    """v3.0 keeps the text as a pandas index. Without this metadata its loader returns row numbers as tasks."""
    columns = [("task_index", "int64", "int64"), ("task", "unicode", "object")]
    pandas = {
        "index_columns": ["task"],
        "column_indexes": [],
        "columns": [
            {"name": name, "field_name": name, "pandas_type": kind, "numpy_type": numpy, "metadata": None}
            for name, kind, numpy in columns
        ],
        "pandas_version": "2.0.0",
    }
    return pa.table({"task_index": np.arange(len(tasks)), "task": tasks}, metadata={"pandas": json.dumps(pandas)})
