"""Small real videos and motion, made on the spot."""

import json
from dataclasses import replace
from fractions import Fraction

import av
import numpy as np
import pyarrow.parquet as pq

from handloom.demo.scene import DemoScene
from handloom.geometry.hand import palm
from handloom.geometry.lens import Lens
from handloom.geometry.poses import invert, transform
from handloom.lerobot.tables import to_numpy
from handloom.video.probe import probe
from handloom.video.read import read

SCENE = DemoScene(lens=Lens.from_fov(640, 360, 90))
BITS = 12


def numbered(number, size=(192, 96)):
    """A picture whose stripes spell its number."""
    stripes = np.array([number >> bit & 1 for bit in range(BITS)], np.uint8) * 200 + 25
    return np.tile(stripes[np.arange(size[0]) * BITS // size[0], None], (size[1], 1, 3))


def number_of(rgb):
    stripes = rgb[len(rgb) // 2, ((np.arange(BITS) + 0.5) * rgb.shape[1] / BITS).astype(int), 1]
    return int((stripes > 125) @ 2 ** np.arange(BITS))


def numbers(path, frames=None):
    return [number_of(picture.rgb) for picture in read(probe(path), frames)]


def encode(
    path, frames, fps=30, *, times_s=None, codec="libx264", pix_fmt="yuv420p", options=None, muxer=None, prepare=None
):
    """`prepare(container, stream)` may add tags and tracks. `frames` are RGB arrays or PyAV's frames."""
    path.parent.mkdir(parents=True, exist_ok=True)
    tick = Fraction(1, 30000) if times_s is not None else 1 / Fraction(fps)
    quick = {"libx264": {"preset": "veryfast", "crf": "18"}, "libx265": {"x265-params": "log-level=none"}}
    with av.open(str(path), "w", container_options=muxer or {}) as container:
        stream = container.add_stream(codec, fps, quick.get(codec, {}) | (options or {}))
        stream.codec_context.pix_fmt, stream.codec_context.time_base = pix_fmt, tick
        for index, frame in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(frame, "rgb24") if isinstance(frame, np.ndarray) else frame
            if index == 0:
                stream.codec_context.width, stream.codec_context.height = frame.width, frame.height
                if prepare:
                    prepare(container, stream)
            frame.pts, frame.time_base = index if times_s is None else round(times_s[index] / tick), tick
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def set_display_matrix(path, a, b, c, d):
    """Patches an MP4's track header, as a phone sets it."""
    content = bytearray(path.read_bytes())
    start = content.rindex(b"tkhd") + 44
    content[start : start + 20] = (np.array([a, b, 0, c, d]) << 16).astype(">i4").tobytes()
    path.write_bytes(content)


def pictures(path, rows=None):
    return [picture.rgb for picture in read(probe(path), None if rows is None else np.asarray(rows))]


def true_track(scene):
    """What a perfect tool would hand to `--motion`."""
    cameras = scene.world_from_camera
    return {
        "joints_camera": transform(invert(cameras)[:, None], scene.joints_world),
        "valid": np.ones((len(cameras), 2), bool),
        "world_from_camera": cameras,
        "intrinsics": scene.lens.matrix,
    }


def labelled_clip(path, start_s=0.0, end_s=4.0, first_number=0, size=(192, 96), fps=30, edit=None):
    """Numbered frames, with the demo's true motion beside them: the whole pipeline, without the cost of tracking."""
    scene = replace(SCENE, lens=Lens.from_fov(*size, 90), start_s=start_s, end_s=end_s)
    track = true_track(scene)
    if edit:
        edit(track)
    encode(path, (numbered(first_number + row, size) for row in range(len(scene.time_s))), fps)
    np.savez(path.with_suffix(".npz"), **track)
    return path


def palm_steps(joints_camera, world_from_camera, rows):
    """Each palm's displacement over so many rows, in the camera at their start."""
    palms = palm(joints_camera)
    return transform(invert(world_from_camera[:-rows]) @ world_from_camera[rows:], palms[rows:]) - palms[:-rows]


def columns(root, episode=0):
    table = pq.read_table(root / f"data/chunk-000/episode_{episode:06d}.parquet")
    return {name: to_numpy(table[name]) for name in table.column_names}


def video_of(root, episode=0):
    return root / f"videos/chunk-000/observation.images.head/episode_{episode:06d}.mp4"


def records(root, name):
    return pq.read_table(root / f"meta/handloom/{name}.parquet").to_pylist()


def meta(root, name):
    text = (root / "meta" / name).read_text()
    return [json.loads(line) for line in text.splitlines()] if name.endswith("l") else json.loads(text)


def contents(root):
    return {path.relative_to(root): path.read_bytes() for path in root.rglob("*") if path.is_file()}


def walk(seed, rows, height=120):
    """A camera that never rests, over a floor of coloured tiles with sharp edges."""
    rng, width = np.random.default_rng(seed), height * 4 // 3
    tiles = sum(np.kron(rng.uniform(0, 1, (360 // n, 360 // n, 1)), np.ones((n, n, 3))) for n in (3, 12, 60))
    floor = np.kron(tiles * rng.uniform(70, 85, 3), np.ones((height // 120, height // 120, 1))).astype(np.uint8)
    corners = (height * (0.8 + 0.7 * np.array([np.sin(np.arange(rows) / 40), np.cos(np.arange(rows) / 40)]))).astype(
        int
    )
    return [np.ascontiguousarray(floor[y : y + height, x : x + width]) for x, y in corners.T]
