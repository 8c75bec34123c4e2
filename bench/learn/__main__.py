import os
import sys
import time

from bench.commands import scratch
from bench.learn import vla, wam

MODELS = {"vla": vla, "wam": wam}

for name in sys.argv[1:] or MODELS:
    if name not in MODELS:
        sys.exit(f"No model {name}. There are: {', '.join(MODELS)}.")
    print(f"\n{MODELS[name].__doc__}", flush=True)
    start_s = time.perf_counter()
    with scratch() as folder:
        # So small a model gains more from runs side by side than from threads.
        os.environ |= {"HANDLOOM_CACHE": str(folder / "cache"), "OMP_NUM_THREADS": "1", "OPENCV_FOR_THREADS_NUM": "1"}
        MODELS[name].learn(folder)
    print(f"{(time.perf_counter() - start_s) / 60:.0f} minutes on {os.cpu_count()} cores")
