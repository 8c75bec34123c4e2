"""A camera at 30 Hz, a pose at 100 Hz and joints at 50 Hz, recorded late and out of step."""

import base64
import json

import av
import numpy as np
import pytest
from mcap.writer import Writer as McapWriter
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore
from scipy.spatial.transform import Rotation

import handloom
from handloom.pipeline.curate import NothingKept
from tests.datasets import STATE, frames, png, video_file
from tests.footage import columns, encode, numbers

START_NS, ROWS = 1_700_000_000 * 10**9, 60
CAMERA, POSE, JOINTS = "/head/image_raw", "/left/pose", "/left/joint_states"


def truth(time_s):
    turned = Rotation.from_rotvec(np.outer(2.5 + 0.5 * time_s, [0, 0, 1])).as_quat(canonical=True)  # its sign flips
    return np.column_stack([0.1 * time_s, 0.2 + 0 * time_s, 0.3 - 0.05 * time_s, turned])


def events(gap=(0, 0)):
    """Topic, stamp, how late it was logged, and its values."""
    found = [(CAMERA, row / 30, 0.08, rgb) for row, rgb in enumerate(frames(0, ROWS))]
    pose_s = [each for each in np.arange(-0.103, 2.1, 0.01) if not gap[0] < each < gap[1]]
    found += [(POSE, time_s, 0.001, truth(np.array([time_s]))[0]) for time_s in pose_s]
    found += [(JOINTS, time_s, 0.002, time_s / 2) for time_s in np.arange(-0.11, 2.1, 0.02)]
    timed = [
        (topic, START_NS + round(time_s * 1e9), round(late_s * 1e9), values) for topic, time_s, late_s, values in found
    ]
    return sorted(timed, key=lambda event: event[1] + event[2])


def write_ros(path, kind, **options):
    store = get_typestore(Stores.ROS1_NOETIC if kind == "bag" else Stores.ROS2_HUMBLE)

    def new(name, *values):
        return store.types[name.replace("/", "/msg/")](*values)

    plugins = {"db3": rosbag2.StoragePlugin.SQLITE3, "mcap": rosbag2.StoragePlugin.MCAP}
    writer = rosbag1.Writer(path) if kind == "bag" else rosbag2.Writer(path, version=9, storage_plugin=plugins[kind])
    with writer:
        connections = {}
        for number, (topic, stamp_ns, late_ns, values) in enumerate(events(**options)):
            header = new(
                "std_msgs/Header", *[0] * (kind == "bag"), new("builtin_interfaces/Time", *divmod(stamp_ns, 10**9)), ""
            )
            if topic == CAMERA:
                padded = np.pad(values[..., ::-1].reshape(48, -1), ((0, 0), (0, 8))).ravel()
                message = new("sensor_msgs/Image", header, 48, 96, "bgr8", 0, 96 * 3 + 8, padded)
            elif topic == POSE:
                pose = new(
                    "geometry_msgs/Pose",
                    new("geometry_msgs/Point", *values[:3]),
                    new("geometry_msgs/Quaternion", *values[3:]),
                )
                message = new("geometry_msgs/PoseStamped", header, pose)
            else:
                order = [1, -1][number % 2]
                message = new(
                    "sensor_msgs/JointState",
                    header,
                    ["elbow", "finger"][::order],
                    np.array([-values, values][::order]),
                    np.zeros(0),
                    np.zeros(0),
                )
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, message.__msgtype__, typestore=store)
            serialize = store.serialize_ros1 if kind == "bag" else store.serialize_cdr
            writer.write(connections[topic], stamp_ns + late_ns, serialize(message, message.__msgtype__))
    return path


def write_json_mcap(path, video=None):
    """Foxglove's messages. `video` gives H.264 packets in place of the pictures."""
    with path.open("wb") as file:
        writer = McapWriter(file, chunk_size=2000)
        writer.start()
        channels = {topic: writer.register_channel(topic, "json", 0) for topic in (CAMERA, POSE, JOINTS)}
        for topic, stamp_ns, late_ns, values in events():
            fields = {"timestamp": dict(zip(("sec", "nsec"), divmod(stamp_ns, 10**9), strict=True))}
            if topic == CAMERA:
                data = next(video) if video else png(values)
                fields |= {"format": "h264" if video else "png", "data": base64.b64encode(data).decode()}
            elif topic == POSE:
                parts = {
                    "position": zip("xyz", values[:3], strict=True),
                    "orientation": zip("xyzw", values[3:], strict=True),
                }
                fields["pose"] = {name: dict(part) for name, part in parts.items()}
            else:
                fields |= {"name": ["elbow", "finger"], "position": [-values, values]}
            writer.add_message(channels[topic], stamp_ns + late_ns, json.dumps(fields).encode(), stamp_ns)
        writer.finish()
    return path


def curate(path, tmp_path, **flags):
    """With the draft that a run without a mapping prints."""
    with pytest.raises(NothingKept) as raised:
        handloom.curate(path, tmp_path / "out", workers=0)
    (tmp_path / "map.toml").write_text(str(raised.value).partition("\n\n")[2])
    return handloom.curate(path, tmp_path / "out", workers=0, mapping=tmp_path / "map.toml", **flags)


def assert_on_the_cameras_clock(root):
    ours, shown = columns(root)[STATE], np.array(numbers(video_file(root, 0, "observation.images.head")))
    true = truth(shown / 30)
    turned = Rotation.from_quat(ours[:, 3:7], scalar_first=True) * Rotation.from_quat(true[:, 3:]).inv()
    assert np.abs(ours[:, :3] - true[:, :3]).max() < 1e-5
    assert turned.magnitude().max() < 1e-4
    assert np.abs(ours[:, 7] - shown / 60).max() < 0.011  # a gripper's last reading holds
    assert (np.diff(shown) == 1).all()
    return shown.tolist()


@pytest.mark.parametrize(("name", "kind"), [("take.bag", "bag"), ("take", "db3"), ("take", "mcap")])
def test_ros_bags(tmp_path, name, kind):
    assert assert_on_the_cameras_clock(curate(write_ros(tmp_path / name, kind), tmp_path).out) == list(range(ROWS))


def test_a_recording_that_was_cut_off_keeps_what_it_has(tmp_path):
    path = write_json_mcap(tmp_path / "take.mcap")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert 20 < len(assert_on_the_cameras_clock(curate(path, tmp_path).out)) < ROWS - 10


def test_video_starts_at_its_first_keyframe(tmp_path):
    with av.open(
        str(encode(tmp_path / "a.h264", frames(-4, ROWS + 4), options={"g": "10", "bf": "0", "sc_threshold": "0"}))
    ) as stream:
        packets = [bytes(packet) for packet in stream.demux()][4:]
    path = write_json_mcap(tmp_path / "take.mcap", iter(packets))
    assert assert_on_the_cameras_clock(curate(path, tmp_path).out) == list(range(6, ROWS))


def test_a_gap_in_the_poses_is_not_papered_over(tmp_path):
    path = write_ros(tmp_path / "take.bag", "bag", gap=(1.0, 1.5))
    with pytest.raises(NothingKept, match="non_finite"):
        curate(path, tmp_path)
    valid = columns(curate(path, tmp_path, recipe="umi", limits={"clock_offset_s": 9}).out)["valid.state"][:, 0]
    assert np.flatnonzero(~valid).tolist() == list(range(30, 46))
