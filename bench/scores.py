"""The cheap scores on 1080p: processor time a frame, against decoding alone and against Data-Juicer 1.6.1."""

import time
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

from bench.commands import PEERS, scratch, timed
from handloom.episode import Clip
from handloom.quality import footage, likeness, scores
from handloom.quality.limits import Limits
from handloom.video.probe import probe
from handloom.video.read import stored_frames

CLIPS = ("egodex/insert_remove_2.mp4", "ego/hawor_carry_plate.mp4")
REPEATS = 9


def cpu_s(*jobs: Callable[[], object]) -> list[float]:
    """The median of each. They take turns, so that a machine's changing load falls on all alike."""
    ticks_s = [time.process_time()]
    for job in jobs * REPEATS:
        job()
        ticks_s.append(time.process_time())
    return list(np.median(np.diff(ticks_s).reshape(REPEATS, -1), 0))


def judge(clip: Clip, path: Path) -> None:
    scores.measure(clip, 30, path)
    found, limits = scores.Scores.load([path]), Limits()
    footage.cuts(found, 30, limits), likeness.signature(found)
    list(footage.unseeable(found, 30, limits)), list(footage.frozen(found, 30, limits))
    list(footage.still(found, 30, limits, (0, len(found)), "static", limits.static_share))


def compare(path: Path) -> None:
    video = probe(path)
    with scratch() as folder:
        decode_s, ours_s = cpu_s(
            lambda: sum(1 for _ in stored_frames(video)),
            lambda: judge(Clip.plain(video, np.arange(len(video))), folder / "scores.npz"),
        )
        peer = timed(PEERS / "data-juicer/bin/python", Path(__file__).with_name("with_data_juicer.py"), path, folder)
    peer_s = float(peer.output.split()[-1])
    decode_ms, ours_ms, peer_ms = (1e3 * each / len(video) for each in (decode_s, ours_s, peer_s))
    costs = f"decoding {decode_ms:.2f} ms, ours {ours_ms:.2f} ms, Data-Juicer {peer_ms:.1f} ms"
    print(f"{path.name:26}{costs}: {ours_s / decode_s:.2f} of decoding, {ours_s / peer_s:.3f} of Data-Juicer")


def run(data: Path) -> None:
    cv2.setNumThreads(1)  # as in a worker
    for name in CLIPS:
        compare(data / name)
