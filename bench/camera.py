"""The camera's path and lens, against 7-Scenes and rendered scenes."""

import tempfile
from pathlib import Path

import numpy as np

import handloom
from handloom.demo.scene import DemoScene
from handloom.geometry.lens import Lens
from handloom.geometry.poses import nearest_rotation

COLMAP_FOCAL_PX = 523.7


def path_error_m(world_from_camera: np.ndarray, data: Path) -> float:
    """The root mean square, after the best similarity alignment."""
    truth = np.loadtxt(data / "7scenes/cam_to_world.txt").reshape(-1, 4, 4)
    ours, theirs = (poses[:, :3, 3] - poses[:, :3, 3].mean(0) for poses in (world_from_camera, truth))
    ours = ours @ nearest_rotation(theirs.T @ ours).T
    ours *= (ours * theirs).sum() / (ours**2).sum()
    return float(np.sqrt(((ours - theirs) ** 2).sum(1).mean()))


def run(data: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        found = np.load(handloom.track(data / "7scenes/kitchen.mp4", scratch).tracked[0].path)
        focal_error = found["intrinsics"][0, 0] / COLMAP_FOCAL_PX - 1
        error_mm = 1e3 * path_error_m(found["world_from_camera"], data)
        print(f"  7-Scenes: path error {error_mm:.1f} mm, focal {focal_error:+.1%}, scale {found['scale_source']}")
        for fov_deg in (60, 75, 90, 105, 120):
            scene, path = DemoScene(lens=Lens.from_fov(640, 360, fov_deg)), Path(scratch) / "scene.mp4"
            scene.film(path)
            found = np.load(handloom.track(path, scratch).tracked[0].path)
            print(f"  rendered at {fov_deg} degrees: focal {found['intrinsics'][0, 0] / scene.lens.fx - 1:+.1%}")
