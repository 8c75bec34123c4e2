"""Samples of three cameras in random order, against lerobot 0.6.1 on files that it wrote with its defaults."""

import re
import subprocess
import sys
from pathlib import Path

from bench.commands import PEERS, scratch, timed
from bench.samples import WINDOWS
from bench.tools import SOURCE, lerobot

PEER = PEERS / "lerobot-0.6.1/bin/python"


def run(data: Path) -> None:
    has_codec = not subprocess.run([PEER, "-c", "import torchcodec.decoders"], capture_output=True).returncode
    print("" if has_codec else "Its faster decoder, torchcodec, needs FFmpeg's libraries on this machine.")
    loaders = {"ours": sys.executable, "pyav": PEER} | ({"torchcodec": PEER} if has_codec else {})
    with scratch() as folder:
        lerobot("record", folder / "data", data / SOURCE, 600, 1)
        script, costs_ms = Path(__file__).with_name("samples.py"), {}
        for name, python in loaders.items():
            output = timed("env", "HF_HUB_OFFLINE=1", f"HANDLOOM_CACHE={folder}", python, script, name, folder / "data")
            costs_ms[name] = [float(each) for each in re.findall(r"^ms (.*)", output.output, re.MULTILINE)]
    for window, (ours_ms, *peers_ms) in zip(WINDOWS, zip(*costs_ms.values(), strict=True), strict=True):
        print(
            f"{window:16}ours {ours_ms:6.1f} ms, lerobot's best {min(peers_ms):6.1f} ms: {min(peers_ms) / ours_ms:.2f}x"
        )
