"""The messages of an MCAP file or a ROS bag, as plain dictionaries."""

import base64
import dataclasses
import json
import struct
from collections.abc import Callable, Collection, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import av
import cv2
import numpy as np

from handloom.errors import BadInput, require
from handloom.video.images import Rgb, decode_image

Fields = dict[str, Any]
VIDEO_FORMATS = {"h264": "h264", "h265": "hevc", "hevc": "hevc", "vp9": "vp9", "av1": "libdav1d"}
# Bytes a pixel, and OpenCV's way to RGB. Its names for Bayer patterns start one pixel in.
RAW_FORMATS = {
    "rgb8": (3, None),
    "bgr8": (3, cv2.COLOR_BGR2RGB),
    "8uc3": (3, cv2.COLOR_BGR2RGB),
    "rgba8": (4, cv2.COLOR_RGBA2RGB),
    "bgra8": (4, cv2.COLOR_BGRA2RGB),
    "mono8": (1, cv2.COLOR_GRAY2RGB),
    "yuv422": (2, cv2.COLOR_YUV2RGB_UYVY),
    "uyvy": (2, cv2.COLOR_YUV2RGB_UYVY),
    "yuv422_yuy2": (2, cv2.COLOR_YUV2RGB_YUY2),
    "yuyv": (2, cv2.COLOR_YUV2RGB_YUY2),
    "bayer_rggb8": (1, cv2.COLOR_BayerBG2RGB),
    "bayer_bggr8": (1, cv2.COLOR_BayerRG2RGB),
    "bayer_gbrg8": (1, cv2.COLOR_BayerGR2RGB),
    "bayer_grbg8": (1, cv2.COLOR_BayerGB2RGB),
}


class Message(NamedTuple):
    topic: str
    logged_ns: int
    read: Callable[[], Fields]


def messages(path: Path, topics: Collection[str] | None = None) -> Iterator[Message]:
    """In the order recorded. `path` is a file, or the folder of a ROS 2 bag."""
    require("formats", "A bag", "mcap", "mcap_protobuf", "rosbags")
    files = sorted(path.glob("*.mcap"), key=lambda each: (len(each.name), each.name)) if path.is_dir() else [path]
    if not files or files[0].suffix.lower() != ".mcap":
        yield from _ros_bag(path, topics)
        return
    for file in files:
        yield from _mcap(file, topics)


def _mcap(path: Path, topics: Collection[str] | None) -> Iterator[Message]:
    from mcap import records
    from mcap.exceptions import McapError
    from mcap.stream_reader import StreamReader

    schemas, channels, decoders, started = {}, {}, {}, False
    with path.open("rb") as file:
        try:  # from the start and not by the index, which a recording that was cut off lacks
            for record in StreamReader(file).records:
                if isinstance(record, records.Schema):
                    schemas[record.id] = record
                elif isinstance(record, records.Channel):
                    channels[record.id] = record
                elif isinstance(record, records.Message):
                    channel, started = channels[record.channel_id], True
                    if topics is None or channel.topic in topics:
                        if channel.id not in decoders:
                            decoders[channel.id] = _decoder(channel.message_encoding, schemas.get(channel.schema_id))
                        yield Message(channel.topic, record.log_time, partial(decoders[channel.id], record.data))
        except Exception as error:  # each decompressor has an error of its own
            if not (started and file.tell() >= path.stat().st_size):
                cause = error if isinstance(error, McapError | struct.error) else repr(error)
                raise ValueError(str(cause) or "it ends too soon") from error


def _decoder(encoding: str, schema: Any) -> Callable[[bytes], Fields]:
    if encoding == "json":
        return json.loads
    if encoding == "protobuf":
        from mcap_protobuf.decoder import DecoderFactory

        decode = DecoderFactory().decoder_for(encoding, schema)
        return lambda data: _plain(decode(data))
    from rosbags.typesys import Stores, get_types_from_msg, get_typestore

    if encoding not in ("cdr", "ros1") or schema is None:
        return lambda _: {}
    name = schema.name if "/msg/" in schema.name else schema.name.replace("/", "/msg/")
    described = schema.encoding in ("ros1msg", "ros2msg") and schema.data
    store = get_typestore(Stores.EMPTY if described else Stores.LATEST)
    store.register(get_types_from_msg(schema.data.decode(), name) if described else {})
    deserialize = store.deserialize_cdr if encoding == "cdr" else store.deserialize_ros1
    return lambda data: _plain(deserialize(data, name))


def _ros_bag(path: Path, topics: Collection[str] | None) -> Iterator[Message]:
    from rosbags.highlevel import AnyReader, AnyReaderError
    from rosbags.typesys import Stores, get_typestore

    try:
        # Older ROS 2 bags hold no definitions of their messages.
        with AnyReader([path], default_typestore=get_typestore(Stores.LATEST)) as reader:
            wanted = [each for each in reader.connections if topics is None or each.topic in topics]
            for connection, logged_ns, data in reader.messages(wanted) if wanted else ():
                decode = partial(reader.deserialize, data, connection.msgtype)
                yield Message(connection.topic, logged_ns, lambda decode=decode: _plain(decode()))  # type: ignore[misc]
    except AnyReaderError as error:
        raise ValueError(error) from error


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {name: _plain(each) for name, each in vars(value).items() if not name.startswith("__")}
    if hasattr(value, "DESCRIPTOR"):
        return {each.name: _plain(getattr(value, each.name)) for each in value.DESCRIPTOR.fields}
    if isinstance(value, str | bytes | np.ndarray) or not hasattr(value, "__len__"):
        return value
    return [_plain(each) for each in value]


def stamp_ns(fields: Fields) -> int | None:
    """When it was measured, if it says."""
    header = fields["header"] if isinstance(fields.get("header"), dict) else {}
    stamp = header.get("stamp") or header.get("timestamp") or fields.get("timestamp")
    if not isinstance(stamp, dict):
        return None
    whole = next((stamp[name] for name in ("sec", "secs", "seconds") if name in stamp), 0)
    part = next((stamp[name] for name in ("nanosec", "nsec", "nsecs", "nanos") if name in stamp), 0)
    return int(whole) * 10**9 + int(part)


def numbers(fields: Any, prefix: str = "") -> dict[str, float]:
    """Every number by its dotted path. A JointState's positions go by their joints' names."""
    if isinstance(fields, dict):
        if "name" in fields and "position" in fields and isinstance(fields["name"], list):
            return dict(zip(fields["name"], map(float, fields["position"]), strict=False))
        own = [
            (name, each) for name, each in fields.items() if name not in ("header", "timestamp", "covariance", "layout")
        ]
    elif isinstance(fields, list | np.ndarray):
        own = list(enumerate(fields)) if len(fields) <= 256 else []
    else:
        return {prefix.removesuffix("."): float(fields)} if isinstance(fields, int | float | np.number) else {}
    return {path: number for name, each in own for path, number in numbers(each, f"{prefix}{name}.").items()}


def is_picture(fields: Fields) -> bool:
    return "data" in fields and ("format" in fields or "encoding" in fields)


def _data(fields: Fields) -> Any:
    return base64.b64decode(fields["data"]) if isinstance(fields["data"], str) else fields["data"]


def _still(fields: Fields, number: int) -> Rgb:
    if "encoding" not in fields:
        return decode_image(_data(fields), number)
    if (encoding := fields["encoding"].lower()) not in RAW_FORMATS:
        raise BadInput("no_decoder", f"has pictures in {encoding}. These are read: {', '.join(RAW_FORMATS)}.")
    (depth, conversion), height, width = RAW_FORMATS[encoding], fields["height"], fields["width"]
    rows = np.frombuffer(_data(fields), np.uint8).reshape(height, fields.get("step") or width * depth)
    pixels = rows[:, : width * depth].reshape(height, width, depth)
    return pixels if conversion is None else cv2.cvtColor(pixels, conversion)


def pictures(path: Path, topic: str, wanted: Collection[int] | None) -> Iterator[tuple[int, Rgb]]:
    """With the number of each on its topic. Video gives none before its first keyframe."""
    decoder: Any = None

    def decoded(packet: av.Packet | None) -> Iterator[tuple[int, Rgb]]:
        try:
            frames = decoder.decode(packet)
        except av.InvalidDataError:
            return
        yield from (
            (each.pts, each.to_ndarray(format="rgb24")) for each in frames if wanted is None or each.pts in wanted
        )

    for number, message in enumerate(messages(path, [topic])):
        if number and not decoder and wanted is not None and number not in wanted:
            continue
        fields = message.read()
        if codec := VIDEO_FORMATS.get(fields.get("format", "").lower()):
            decoder = decoder or av.CodecContext.create(codec, "r")
            packet = av.Packet(bytes(_data(fields)))
            packet.pts = number
            yield from decoded(packet)
        elif wanted is None or number in wanted:
            yield number, _still(fields, number)
    if decoder:
        yield from decoded(None)
