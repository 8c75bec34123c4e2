"""Zarr stores, in a folder or zipped."""

import zipfile
from functools import lru_cache
from pathlib import Path
from typing import Any

from handloom.errors import BadInput, require

# A store names its own codecs, and one of Zarr's would unpickle each chunk.
CODECS = ("blosc", "zstd", "zlib", "gzip", "lz4", "bz2", "lzma", "delta", "shuffle", "vlen-", "imagecodecs_")


def open_group(path: Path) -> Any:
    require("formats", "A Zarr store", "zarr", "imagecodecs")
    stat = path.stat()
    return _open(path, stat.st_size, stat.st_mtime_ns)


@lru_cache(2)  # a zip's table of contents has an entry for every picture
def _open(path: Path, *_version: int) -> Any:
    import imagecodecs.numcodecs
    import zarr

    imagecodecs.numcodecs.register_codecs(verbose=False)
    if path.is_dir():
        return zarr.open_group(path, mode="r")
    try:
        with zipfile.ZipFile(path) as archive:  # people zip the folder itself, too
            top = min((name for name in archive.namelist() if name.endswith((".zgroup", "zarr.json"))), key=len)
    except zipfile.BadZipFile as error:
        raise ValueError(error) from error
    return zarr.open_group(zarr.storage.ZipStore(path, mode="r"), mode="r", path=top.rpartition("/")[0])


def array(group: Any, name: str) -> Any:
    found = group[name]
    for codec in (*found.filters, *found.compressors):
        label = getattr(codec, "codec_id", None) or codec.to_dict()["name"].removeprefix("numcodecs.")
        if not label.startswith((*CODECS, "crc32c", "transpose")):
            raise BadInput("unsafe_pickle", f"stores {name} with the codec {label}, so it was not opened.")
    return found
