"""What the columns really hold, whatever `info.json` declares, and tables in that one form."""

import base64
import json
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from jaxtyping import Bool

from handloom.lerobot.findings import V2, V3, Findings
from handloom.lerobot.language import LANGUAGE_COLUMNS, language_column, language_type
from handloom.lerobot.layout import INDEX_FEATURES, NUMBER_TYPES, Feature, Features, element_names, is_numeric
from handloom.lerobot.paths import INFO
from handloom.lerobot.tables import IMAGE, is_list, shaped, whole

_SPELLINGS = {"float": "float32", "double": "float64", "halffloat": "float16", "large_string": "string"}
_SPELLINGS |= {"large_binary": "binary", "fixed_size_binary": "binary"}


def dtype_of(column: pa.Array) -> str:
    kind = column.type
    while is_list(kind):
        kind = kind.value_type
    name = str(kind.value_type if pa.types.is_dictionary(kind) else kind).split("[")[0]
    return _SPELLINGS.get(name, name)


def _lengths(lists: pa.Array) -> np.ndarray:
    """0 for a missing one."""
    return np.asarray(lists.value_lengths().fill_null(0))


def _stored(column: pa.Array) -> tuple[str, tuple[int, ...]]:
    """Type and commonest shape. A side that has no usual length is -1."""
    if pa.types.is_struct(column.type) and {field.name for field in column.type} == {"bytes", "path"}:
        return "image", ()
    shape = []
    while is_list(column.type):
        lengths = Counter(_lengths(column).tolist())
        side, count = (lengths.most_common(1) or [(0, 0)])[0]
        shape.append(side if side and count > 0.9 * lengths.total() else -1)
        column = column.flatten()
    dtype = dtype_of(column)
    if dtype in (*NUMBER_TYPES, "null") or (dtype in ("string", "binary") and not shape):
        return dtype, tuple(shape)
    return "nested", ()


def true_features(declared: Features, samples: Sequence[pa.Table], findings: Findings) -> Features:
    """From the first rows of some files. Where they differ, the declaration decides."""
    features: Features = {}
    for name in dict.fromkeys([*declared, *(name for table in samples for name in table.column_names)]):
        feature, place = declared.get(name), {"file": INFO, "column": name}
        seen = Counter(_stored(whole(table[name])) for table in samples if name in table.column_names)
        if feature and feature["dtype"] == "video":
            features[name] = feature
            if seen:
                findings.add("undeclared_column", "is a video, but has a column too", **place)
        elif not seen:
            if name not in INDEX_FEATURES:
                findings.add("absent_column", "is declared, but the data has no such column", **place)
        elif not (name.startswith("__index_level_") and not feature):
            features[name] = _true_feature(name, feature, seen, findings)
        else:
            findings.add("undeclared_column", "is a pandas index that was saved by mistake", **place)
        if name in features and features[name]["dtype"] in ("video", "image"):
            features[name] = _with_axes(name, features[name], findings)
    for name, standard in INDEX_FEATURES.items():
        if name not in features:
            findings.add("missing_index", "is missing from the data", file="data", column=name, breaks=needed_by(name))
            features[name] = standard
        elif features[name]["shape"] != [1] or features[name]["dtype"][:3] != standard["dtype"][:3]:
            findings.add("dtype", f"should be one {standard['dtype']} a row", file=INFO, column=name)
            features[name] = standard
    return features


def needed_by(index_column: str) -> tuple[str, ...]:
    return {"frame_index": (), "index": (V3,)}.get(index_column, (V2, V3))


def _true_feature(name: str, declared: Feature | None, seen: Counter[Any], findings: Findings) -> Feature:
    place, stated = {"file": INFO, "column": name}, declared or {"dtype": None, "shape": None}
    dtypes, shapes = [dtype for dtype, _ in seen], [list(shape) or [1] for (_, shape), _ in seen.most_common()]
    dtype = dtypes[0] if stated["dtype"] not in dtypes else stated["dtype"]
    if set(dtypes) <= NUMBER_TYPES:
        dtype = np.result_type(*dtypes).name
    if dtypes == ["null"]:
        dtype = stated["dtype"] if stated["dtype"] in NUMBER_TYPES else "string"
    if stated["dtype"] == "language" and name in LANGUAGE_COLUMNS:
        return stated
    ragged = shapes[0] == [-1] and stated["shape"] and is_numeric(stated) and len(stated["shape"]) == 1
    shape = stated["shape"] if stated["shape"] in shapes or dtype == "image" or ragged else shapes[0]
    if dtype in ("binary", "nested"):
        findings.add("unloadable_column", f"holds {dtype} values, which no loader can make a tensor of", **place)
        return (declared or {"names": None}) | {"dtype": dtype, "shape": [1]}
    if declared is None:
        findings.add("undeclared_column", "is in the data, but not declared", **place)
        return {"dtype": dtype, "shape": shape or [], "names": None}
    feature = declared | {"dtype": dtype, "shape": shape}
    if dtype != stated["dtype"]:
        harmless = name in INDEX_FEATURES and dtype in NUMBER_TYPES
        findings.add("dtype", f"is declared {stated['dtype']}, but stored as {dtype}", note=harmless, **place)
    if shape != stated["shape"]:
        findings.add("shape", f"has the shape {stated['shape']} declared, but {shape} stored", **place)
        if element_names(declared) and math.prod(shape) != math.prod(stated["shape"]):
            feature |= {"names": None, "declared_names": declared["names"]}  # which value lacks is anyone's guess
    elif shape == [1] and any(stored for _, stored in seen):
        finding = "is stored as lists of one value, where v3.0 wants plain values"
        findings.add("shape", finding, note=findings.loader == V2, **place)
    return feature


def _with_axes(name: str, feature: Feature, findings: Findings) -> Feature:
    if isinstance(feature.get("names"), list) and len(feature["names"]) == len(feature["shape"]) == 3:
        return feature
    findings.add("camera_names", "does not name its three axes", file=INFO, column=name)
    names = ["channels", "height", "width"] if channels_first(feature) else ["height", "width", "channels"]
    return feature | {"names": names}


def channels_first(camera: Feature) -> bool:
    return len(camera["shape"]) == 3 and camera["shape"][0] <= 4 < camera["shape"][2]


def size_of(camera: Feature) -> tuple[int, int]:
    height, width = camera["shape"][1:] if channels_first(camera) else camera["shape"][:2]
    return width, height


def with_size(camera: Feature, size: tuple[int, int]) -> Feature:
    """In the order of axes that it has."""
    shape, (width, height) = camera["shape"] if len(camera["shape"]) == 3 else [0, 0, 3], size
    return camera | {"shape": [shape[0], height, width] if channels_first(camera) else [height, width, shape[2]]}


def misfits(column: pa.Array, feature: Feature) -> Bool[np.ndarray, " row"]:
    """The rows of a numeric column that do not hold the feature's number of values."""
    ends = np.arange(len(column) + 1)
    while is_list(column.type):
        ends, column = np.concatenate([[0], _lengths(column).cumsum()])[ends], column.flatten()
    return np.diff(ends) != math.prod(feature["shape"])


def arrow_type(name: str, feature: Feature) -> pa.DataType | None:
    """Of a column in its one form. None for those that pass as they are."""
    if feature["dtype"] in ("string", "binary", "image"):
        return IMAGE if feature["dtype"] == "image" else pa.type_for_alias(feature["dtype"])
    if not is_numeric(feature):
        return language_type(name) if feature["dtype"] == "language" else None
    return shaped(pa.array([], pa.from_numpy_dtype(np.dtype(feature["dtype"]))), feature["shape"]).type


def conform(name: str, column: pa.Array, feature: Feature) -> pa.Array:
    """Raises Arrow's errors where values would change. A numeric column must have no misfits."""
    if not is_numeric(feature):
        kind = arrow_type(name, feature)
        return column if kind is None else column.cast(kind)
    while is_list(column.type):
        column = column.flatten()
    kind = pa.from_numpy_dtype(np.dtype(feature["dtype"]))
    return shaped(column if column.type == kind else column.cast(kind), feature["shape"])


def loadable(name: str, feature: Feature, version: str) -> Feature:
    """Text is the only thing beside numbers and pictures that the loaders pass on."""
    if feature.get("encoding") == "json" and name in LANGUAGE_COLUMNS and version == "v3.0":
        return {key: value for key, value in feature.items() if key != "encoding"} | {"dtype": "language"}
    if feature["dtype"] in ("binary", "nested") or (feature["dtype"] == "language" and version != "v3.0"):
        return feature | {"dtype": "string", "encoding": "base64" if feature["dtype"] == "binary" else "json"}
    return feature


def make_loadable(name: str, column: pa.Array, stored: Feature, wanted: Feature) -> pa.Array:
    if wanted["dtype"] == "language":
        return language_column(name, [json.loads(text) for text in column.to_pylist()])
    if stored["dtype"] == "binary":
        return pa.array([base64.b64encode(value or b"").decode() for value in column.to_pylist()], pa.string())
    return pa.array([json.dumps(value, default=_as_text) for value in column.to_pylist()], pa.string())


def _as_text(value: object) -> str:
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)
