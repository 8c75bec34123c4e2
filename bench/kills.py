"""Twenty kills of `curate` at random moments, each followed by the same command, on real clips."""

import os
import random
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

from bench.commands import HANDLOOM, scratch, timed
from tests.footage import contents

KILLS = 20


def run(data: Path) -> None:
    rng, kills, endings = random.Random(0), 0, []
    with scratch() as folder:
        command = [HANDLOOM, "curate", *sorted(data.glob("egodex/*.mp4")), "--objects", "none", "-o"]
        whole_s, out = timed(*command, folder / "unbroken").wall_s, folder / "out"
        while kills < KILLS or out.with_suffix(".work").exists():
            with subprocess.Popen(
                [*command, out], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True
            ) as process:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(rng.uniform(0, whole_s / 2) if kills < KILLS else None)
                if process.returncode is None:
                    (os.killpg if (kills := kills + 1) % 2 else os.kill)(process.pid, signal.SIGKILL)
                    continue
            endings.append(contents(out) == contents(folder / "unbroken"))
            for each in (out, out.with_suffix(".work")):
                shutil.rmtree(each)
    print(f"{kills} kills over {len(endings)} jobs, of which {sum(endings)} ended in the unbroken run's bytes")
