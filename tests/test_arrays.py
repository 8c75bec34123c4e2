import subprocess
import sys

# A collection that lets another thread run in the middle of a parse, as one that closes a file does.
PROGRAM = """
import gc, time, numpy as np
from concurrent.futures import ThreadPoolExecutor
from handloom.arrays import load_npy, open_npz

np.save("a.npy", np.arange(3)), np.savez("a.npz", a=np.arange(3))

def read(depth):
    if depth:
        return read(depth - 1)
    with open_npz("a.npz") as file:
        first = file["a"]
    return int((first + load_npy("a.npy")).sum())

gc.callbacks.append(lambda *_: time.sleep(1e-4))
gc.set_threshold(3, 1000, 1000)
with ThreadPoolExecutor(4) as threads:
    print(sum(threads.map(read, [0, 5, 11] * 200)))
"""


def test_threads_can_read_arrays_side_by_side(tmp_path):
    assert subprocess.check_output([sys.executable, "-c", PROGRAM], cwd=tmp_path, text=True) == "3600\n"
