"""Small LeRobot datasets of a made-up robot, and ways to edit their files."""

import json

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.spatial.transform import Rotation

from handloom.lerobot import modality
from handloom.lerobot.formats import WRITERS
from handloom.lerobot.layout import vector, video_feature
from handloom.lerobot.read import Reader
from handloom.lerobot.stats import image_stats
from handloom.lerobot.tables import IMAGE, to_column, to_numpy
from handloom.lerobot.write import EpisodeData
from handloom.video.remux import Excerpt
from tests.footage import encode, number_of, numbered

JOINTS = ["shoulder_pan.pos", "shoulder_lift.pos", "elbow_flex.pos", "wrist_flex.pos", "gripper.pos"]
POSE = ["x", "y", "z", "qx", "qy", "qz", "qw"]
STATE, EEF, TOP = "observation.state", "observation.state.eef", "observation.images.top"
SIZE = (96, 48)


def waves(rng, rows, width, fps=30):
    time_s = np.arange(rows)[:, None] / fps
    return np.sin(rng.uniform(1, 3, width) * time_s + rng.uniform(0, 6, width))


def poses(rng, rows, fps=30):
    """xyz and xyzw."""
    turned = Rotation.from_rotvec(0.5 * waves(rng, rows, 3, fps)).as_quat()
    return np.hstack([[0.4, 0, 0.3] + 0.1 * waves(rng, rows, 3, fps), turned])


def frames(first, count):
    return [numbered(first + row, SIZE) for row in range(count)]


def png(rgb):
    return cv2.imencode(".png", rgb[..., ::-1])[1].tobytes()


def make_dataset(
    root, version="v2.1", lengths=(70, 45, 90, 64), *, seed=0, fps=30, cameras=(TOP,), stills=(), edit=None, **coding
):
    """Frame numbers count on through the episodes from 1000 * seed. `edit` may change rows and pictures."""
    rng, scratch = np.random.default_rng(seed), root.with_name(f"{root.name}-videos")
    features = {STATE: vector(JOINTS), "action": vector(JOINTS), EEF: vector(POSE)}
    pictured = {key: video_feature(SIZE, fps) for key in cameras}
    pictured |= {
        key: {"dtype": "image", "shape": [48, 96, 3], "names": ["height", "width", "channels"]} for key in stills
    }
    writer = WRITERS[version](root, fps, features | pictured)
    for episode, rows in enumerate(lengths):
        joints = waves(rng, rows + 1, 5, fps) * [1, 1, 1, 1, 0.5] + [0, 0, 0, 0, 0.5]
        columns = {STATE: joints[:-1].copy(), "action": joints[1:].copy(), EEF: poses(rng, rows, fps)}
        pictures = frames(1000 * seed + sum(lengths[:episode]), rows) if pictured else []
        if edit:
            edit(episode, columns, pictures)
        table = {name: to_column(columns[name], feature) for name, feature in features.items()}
        table |= {key: pa.array([{"bytes": png(rgb), "path": None} for rgb in pictures], IMAGE) for key in stills}
        path = encode(scratch / f"{episode}.mp4", pictures, fps, **coding) if cameras else None
        data = EpisodeData(
            table=pa.table(table),
            task_indices=np.full(rows, writer.task_index(f"Task {seed}.{episode % 2}")),
            videos={key: Excerpt(path, 0, rows, whole=True) for key in cameras},
            image_stats={key: image_stats(pictures[::3]) for key in pictured},
        )
        writer.add(data)
    writer.copy = lambda source, target: target.write_bytes(source.read_bytes())
    writer.finish(modality.describe(writer.features), {"robot_type": "toy"})
    return root


def data_file(root, episode=0):
    return root / f"data/chunk-000/episode_{episode:06d}.parquet"


def video_file(root, episode=0, camera=TOP):
    return root / f"videos/chunk-000/{camera}/episode_{episode:06d}.mp4"


def edit_json(path, change):
    content = (
        [json.loads(line) for line in path.read_text().splitlines()]
        if path.suffix == ".jsonl"
        else json.loads(path.read_text())
    )
    change(content)
    path.write_text(
        "".join(json.dumps(each) + "\n" for each in content) if path.suffix == ".jsonl" else json.dumps(content)
    )


def edit_info(root, **values):
    edit_json(root / "meta/info.json", lambda info: info.update(values))


def edit_feature(root, name, **values):
    edit_json(root / "meta/info.json", lambda info: info["features"].setdefault(name, {}).update(values))


def edit_table(path, change):
    pq.write_table(change(pq.read_table(path)), path)


def edit_tables(root, change):
    for path in root.glob("data/*/*.parquet"):
        edit_table(path, change)


def with_column(table, name, values):
    if name not in table.column_names:
        return table.append_column(name, pa.array(values))
    kept = values if isinstance(values, pa.Array) else pa.array(values, table[name].type)
    return table.set_column(table.column_names.index(name), name, kept)


def edit_rows(root, episode, name, change):
    """`change` gets one episode's values of a column, in either format."""

    def changed(table):
        values, own = to_numpy(table[name]).copy(), to_numpy(table["episode_index"])[:, 0] == episode
        if own.any():
            values[own] = change(values[own])
        return with_column(table, name, values.tolist() if values.shape[1] > 1 else values[:, 0])

    edit_tables(root, changed)


def episodes_of(root):
    """For each: its columns as lists, its rows' tasks, and each video's pictures."""
    reader, found = Reader(root), []
    for entry in reader.entries:
        block = reader.episode(entry)
        episode = block.table.to_pydict() | {"task": [reader.tasks[each] for each in block.numbers("task_index")[:, 0]]}
        for key in reader.videos.places if reader.cameras else ():
            excerpt = reader.videos.excerpt(key, entry, len(block.table))
            episode[key] = [frame.to_ndarray(format="rgb24").tobytes() for frame in excerpt.decode()]
        found.append(episode)
    return found


def shown(episode, camera=TOP):
    return [number_of(np.frombuffer(each, np.uint8).reshape(SIZE[1], SIZE[0], 3)) for each in episode[camera]]
