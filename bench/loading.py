"""Samples of three cameras in random order, against lerobot 0.6.1 on files that it wrote with its defaults."""

import os
import re
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np

import handloom
from bench.commands import HANDLOOM, PEERS, scratch, timed
from bench.samples import CAMERAS, WINDOWS
from bench.tools import SOURCE, lerobot

PEER = PEERS / "lerobot-0.6.1/bin/python"
SIZES = ((160, 128), (224, 224))  # a view of the world-action model, and the usual input of a VLA


def compare(root: Path, loaders: dict[str, object], size: tuple[int, ...] = ()) -> None:
    script, costs_ms = Path(__file__).with_name("samples.py"), {}
    for name, python in loaders.items():
        output = timed("env", "HF_HUB_OFFLINE=1", python, script, name, root, *size).output
        costs_ms[name] = [float(each) for each in re.findall(r"^ms (.*)", output, re.MULTILINE)]
    for window, (ours_ms, *peers_ms) in zip(WINDOWS, zip(*costs_ms.values(), strict=True), strict=True):
        best_ms = min(peers_ms)
        print(f"  {window:16}ours {ours_ms:6.2f} ms, lerobot's best {best_ms:6.1f} ms: {best_ms / ours_ms:.1f}x")


def pictures(root: Path, size: tuple[int, int]) -> np.ndarray:
    dataset = handloom.Dataset(root, size=size, return_uint8=True)
    return np.array([dataset[row][CAMERAS[0]].numpy() for row in range(0, len(dataset), 7)], float)


def run(data: Path) -> None:
    has_codec = not subprocess.run([PEER, "-c", "import torchcodec.decoders"], capture_output=True).returncode
    print("" if has_codec else "Its faster decoder, torchcodec, needs FFmpeg's libraries on this machine.")
    loaders = {"ours": sys.executable, "pyav": PEER} | ({"torchcodec": PEER} if has_codec else {})
    with scratch() as folder, patch.dict(os.environ, HANDLOOM_CACHE=str(folder / "cache")):
        lerobot("record", root := folder / "data", data / SOURCE, 600, 1)
        videos_mb = sum(path.stat().st_size for path in root.rglob("*.mp4")) / 1e6
        print(f"The same files, {videos_mb:.1f} MB")
        compare(root, loaders)
        for size in SIZES:
            decoded, name = pictures(root, size), f"{size[0]}x{size[1]}"
            cost, error = timed(HANDLOOM, "cache", root, "--size", name), pictures(root, size) - decoded
            cache_mb = sum(path.stat().st_size for path in folder.glob(f"cache/frames/*/{name}-*/*")) / 1e6
            loss = (
                f"{np.abs(error).mean():.1f} levels off on average, {10 * np.log10(255**2 / (error**2).mean()):.1f} dB"
            )
            print(f"From a cache at {name}: {cache_mb:.1f} MB, {loss}, built in {cost.cpu_s:.1f} cpu-s")
            compare(root, loaders, size)
