"""Flaws planted in real clips: how far the edges that `curate --recipe ego` finds lie from the true ones."""

from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

import handloom
from bench.commands import scratch
from handloom.video.probe import probe
from handloom.video.read import read, scaled
from handloom.video.write import FromRgb, write

FLAWS = ("dark", "blur", "occluded", "frozen", "cut")
FPS, LENGTH_S, TOLERANCE_S = 30, 1.2, 0.25


def _covered(rgb: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A finger on the lens: a red glow with a gradient and the sensor's noise."""
    glow = np.linspace(0.6, 1, rgb.shape[1])[:, None] * (170, 70, 55)
    return (glow + rng.normal(0, 2, (*rgb.shape[:2], 1))).clip(0, 255).astype(np.uint8)


def plant(source: Path, other: Path, flaw: str, path: Path, short_side: int, seed: int) -> tuple[float, float]:
    """Writes at most five seconds, and gives the flaw's start and end. After a cut, `other` plays."""
    rng, video = np.random.default_rng(seed), probe(source)
    size, rows = (
        scaled((video.width, video.height), short_side / min(video.width, video.height)),
        min(len(video), 5 * FPS),
    )
    start = int(rng.integers(FPS + 3, max(rows - (1.2 + LENGTH_S) * FPS, FPS + 4)))
    stop = start if flaw == "cut" else start + round(LENGTH_S * FPS)

    def frames() -> Iterator[np.ndarray]:
        for row, picture in enumerate(read(video, np.arange(start if flaw == "cut" else rows), size)):
            if flaw != "frozen" or not start <= row < stop:
                rgb = picture.rgb
            if not start <= row < stop or flaw == "frozen":
                yield rgb
            elif flaw == "blur":
                yield cv2.GaussianBlur(rgb, (0, 0), 0.005 * max(size))
            else:
                yield (rgb * 0.15).astype(np.uint8) if flaw == "dark" else _covered(rgb, rng)
        if flaw == "cut":
            yield from (picture.rgb for picture in read(probe(other), np.arange(45), size))

    write(path, map(FromRgb(), frames()), FPS)
    return start / FPS, stop / FPS


def errors_s(clips: list[Path], folder: Path, short_side: int) -> dict[str, list[float]]:
    """By flaw, for each clip. Infinite where it was missed."""
    truth = {
        (flaw, f"{flaw}-{number}.mp4"): plant(
            clip, clips[number - 1], flaw, folder / f"in/{flaw}-{number}.mp4", short_side, number
        )
        for flaw in FLAWS
        for number, clip in enumerate(clips)
    }
    summary = handloom.curate(folder / "in", folder / "out", recipe="ego", review="none")
    found = [
        (each.rule, each.source, each.start_s, each.end_s) for each in summary.rejections if each.start_s is not None
    ]
    found += [("cut", row["source"], row["start_s"], row["start_s"]) for row in summary.episodes]
    result: dict[str, list[float]] = {flaw: [] for flaw in FLAWS}
    for key, edges_s in truth.items():
        misses_s = [float(np.abs(np.subtract(each[2:], edges_s)).max()) for each in found if each[:2] == key]
        result[key[0]].append(min(misses_s, default=np.inf))
    return result


def run(data: Path) -> None:
    clips = [
        path
        for folder in ("ego", "egodex")
        for path in sorted((data / folder).glob("*.mp4"))
        if len(probe(path)) >= 4 * FPS
    ]
    for short_side in (240, 720):
        with scratch() as folder:
            for flaw, own_s in errors_s(clips, folder, short_side).items():
                near = [each for each in own_s if each <= TOLERANCE_S]
                missed = [clip.stem for clip, each in zip(clips, own_s, strict=True) if each > TOLERANCE_S]
                print(
                    f"{short_side}p {flaw:9}{len(near)} of {len(own_s)}, at most {max(near, default=0):.2f} s off",
                    *missed,
                )
