"""HDR to SDR as a 3D table, because PyAV's FFmpeg has no `zscale`."""

from pathlib import Path

import numpy as np
from jaxtyping import Float

from handloom.files import atomic, user_cache

PQ, HLG = 16, 18  # transfer codes of ITU-T H.273
WHITE_NITS = 203  # diffuse white, ITU-R BT.2408
LUMA_2020 = np.array([0.2627, 0.6780, 0.0593])
BT709_FROM_BT2020 = np.array([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]])
KNEE = 0.5
TABLE_SIDE = 33


def sdr_from_hdr(signal: Float[np.ndarray, "colour 3"], transfer: int) -> Float[np.ndarray, "colour 3"]:
    if transfer == PQ:
        root = signal ** (1 / 78.84375)
        nits = 1e4 * (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578125)
    else:
        scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
        nits = 1000 * scene * (scene @ LUMA_2020)[:, None] ** 0.2
    light = np.maximum(nits / WHITE_NITS @ BT709_FROM_BT2020.T, 0)
    # Mid-tones stay as they are. All three channels roll off by one factor, so that highlights keep their hue.
    peak = np.maximum(light.max(1, keepdims=True), KNEE)
    excess = (peak - KNEE) / (1 - KNEE)
    return (light / peak * (KNEE + (1 - KNEE) * excess / (1 + excess))) ** (1 / 2.4)


def table_file(transfer: int) -> Path:
    path = user_cache() / f"tonemap-{transfer}-v1.cube"
    if not path.exists():
        signal = np.indices((TABLE_SIDE,) * 3).reshape(3, -1)[::-1].T / (TABLE_SIDE - 1)  # red runs fastest
        with atomic(path) as scratch:
            np.savetxt(scratch, sdr_from_hdr(signal, transfer), "%.5f", header=f"LUT_3D_SIZE {TABLE_SIDE}", comments="")
    return path
