import importlib
import os
import sys
from pathlib import Path

PARTS = (
    "motion",
    "camera",
    "cuts",
    "objects",
    "speed",
    "scale",
    "tools",
    "episodes",
    "flaws",
    "filters",
    "scores",
    "streams",
    "loading",
    "opening",
    "cluster",
    "kills",
    "clips",
    "vla",
    "wam",
    "serving",
    "report",
    "floors",
)

if not os.environ.get("HANDLOOM_TEST_DATA"):
    sys.exit("Set HANDLOOM_TEST_DATA to the folder of recordings. docs/benchmarks.md says what it holds.")
for part in sys.argv[1:] or PARTS:
    if part not in PARTS:
        sys.exit(f"No benchmark {part}. There are: {', '.join(PARTS)}.")
    module = importlib.import_module(f"bench.{part}")
    print(f"\n{module.__doc__}", flush=True)
    module.run(Path(os.environ["HANDLOOM_TEST_DATA"]).resolve())
