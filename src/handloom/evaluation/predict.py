"""`predict`: a picture and what the hands are to do in, their motion out, as numbers and as a video."""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, ValidationError

from handloom.config import explained
from handloom.errors import HandloomError
from handloom.evaluation.imagine import Imagined, imagine
from handloom.evaluation.videos import write_prediction
from handloom.files import Place, atomic
from handloom.geometry.arms import SIDES
from handloom.geometry.hand import AVERAGE, Skeleton
from handloom.geometry.lens import Lens
from handloom.geometry.poses import identity
from handloom.loading.handmap import HandMap, Pose
from handloom.loading.moment import Moment
from handloom.models.checkpoint import Checkpoint
from handloom.motion.track import track
from handloom.pipeline.settings import Settings
from handloom.serving.hands import POSE, Hands
from handloom.serving.vla import HandPolicy, Prediction
from handloom.sources.photos import read_picture
from handloom.video.images import Rgb
from handloom.video.probe import probe
from handloom.video.write import FromRgb, write

FORMAT_VERSION = 1
STILL_FRAMES = 30


class _HandState(BaseModel, extra="forbid", allow_inf_nan=False):
    pose: Pose  # of the tool
    joints: list[float]


class _State(BaseModel, extra="forbid", allow_inf_nan=False):
    left: _HandState | None = None
    right: _HandState | None = None
    camera_pose: Pose | None = None


@dataclass(frozen=True, kw_only=True)
class Predicted:
    actions: Path
    video: Path
    prediction: Prediction
    fov_deg: float
    focal_source: str


def _tracked(rgb: Rgb, fov_deg: float | None, captions: tuple[str | None, ...]) -> tuple[Moment, Skeleton, str]:
    """The tracker follows videos, so it is given one that stands still."""
    with tempfile.TemporaryDirectory() as scratch:
        write(video := Path(scratch) / "still.mp4", [FromRgb()(rgb)] * STILL_FRAMES, 30, crf=12)
        motion = track(probe(video), Settings.gather(None, {"fov": fov_deg}), Path(scratch))[STILL_FRAMES // 2 :][:1]
    now = Moment(
        lens=motion.lens,
        camera_from_wrist=motion.camera_from_wrist,
        fingers_rad=motion.finger_angles.reshape(1, 2, -1),
        valid=motion.valid,
        captions=captions,
    )
    return now, motion.skeleton, motion.focal_source


def _read_state(hand: HandMap, path: Path) -> Hands:
    try:
        state = _State.model_validate_json(path.read_text("utf-8-sig"))
    except ValidationError as error:
        raise explained(error, path, _HandState if len(error.errors()[0]["loc"]) > 1 else _State) from None
    values = np.full((2, POSE + len(hand.joints)), np.nan)
    for number, own in enumerate((state.left, state.right)):
        if own and len(own.joints) != len(hand.joints):
            raise HandloomError(f"{path}: {SIDES[number]} has {len(own.joints)} joints, but needs {len(hand.joints)}.")
        values[number] = [*own.pose, *own.joints] if own else np.nan
    return Hands(hand, values, np.array(state.camera_pose) if state.camera_pose else None)


def predict(run: Place, image: Place, out: Place = "prediction", **options: Any) -> Predicted | Imagined:
    """`options` are those of `predict_hands` for a VLA, and of `imagine` for a world-action model."""
    kind = Checkpoint.open(run).facts.get("kind")
    given = {name: each for name, each in options.items() if each not in (None, [], ())}
    for name in given.keys() & ({"left", "right", "fov", "samples"} if kind == "wam" else {"views", "chunks"}):
        raise HandloomError(f"{run}: is a run of {kind}, which has no use for {name}. Leave that out.")
    if kind == "wam" and not given.get("task", "").strip():
        raise HandloomError("Say what to do with --task.")
    return imagine(run, image, out, **given) if kind == "wam" else predict_hands(run, image, out, **given)


def predict_hands(
    run: Place,
    image: Place,
    out: Place,
    *,
    left: str | None = None,
    right: str | None = None,
    task: str | None = None,
    fov: float | None = None,
    state: Place | None = None,
    source: str | None = None,
    **sampling: Any,
) -> Predicted:
    """`task` goes to the right hand, or the left if only that is seen. `sampling` is that of `HandPolicy.predict`."""
    captions = tuple((text or "").strip() or None for text in (left, right))
    if any(captions) == bool(task and task.strip()):
        raise HandloomError("Say what to do with --left, --right or both, or else with --task.")
    (rgb, tagged_deg), policy = read_picture(path := Path(image).expanduser()), HandPolicy(run, source=source)
    if bool(policy.hand) != bool(state):
        raise HandloomError(
            f"{run}: is {'a' if policy.hand else 'no'} robot's. Give --state for a robot, and only then."
        )
    robot = _read_state(policy.hand, Path(state).expanduser()) if policy.hand and state else None
    fov_deg, focal_source = Settings.gather(None, {"fov": fov}).fov or (robot and robot.hand.fov) or tagged_deg, "given"
    if not robot:
        now, skeleton, focal_source = _tracked(rgb, fov_deg, captions)
    elif fov_deg:
        now, skeleton = robot.moment(Lens.from_fov(rgb.shape[1], rgb.shape[0], fov_deg), captions), AVERAGE
    else:
        raise HandloomError(f"{image}: does not state its lens. Give --fov.")
    if task:
        now = replace(now, captions=(task, None) if now.valid[0].tolist() == [True, False] else (None, task))
    for side, text, seen in zip(SIDES, now.captions, now.valid[0], strict=True):
        if text and not seen:
            found = f"only a {SIDES[int(now.valid[0].argmax())]} one" if now.valid.any() else "nor any other"
            raise HandloomError(f"{state or image}: shows no {side} hand, {found}. It must be whole, bare and in view.")
    now = replace(now, camera_from_wrist=np.where(now.valid[..., None, None], now.camera_from_wrist, identity(1)))
    prediction = policy.predict(rgb, now, **sampling)
    arrays: dict[str, Any] = vars(prediction) | {
        "joints_camera": prediction.joints_m(skeleton),
        "intrinsics": now.lens.matrix,
    }
    arrays |= {"fps": policy.fps, "format_version": FORMAT_VERSION}
    for arm in np.flatnonzero(prediction.acting).tolist():
        commands = np.split(robot.commands(prediction)[:, :, arm], [POSE], -1) if robot else ()
        arrays |= zip((f"{SIDES[arm]}_pose", f"{SIDES[arm]}_joints"), commands, strict=False)
    actions, video = (Path(out).expanduser() / f"{path.stem}-prediction{suffix}" for suffix in (".npz", ".mp4"))
    with atomic(actions) as scratch:
        np.savez(scratch, **arrays)
    write_prediction(video, rgb, now, prediction, skeleton)
    focal_source = "the picture's tags" if fov_deg is tagged_deg and tagged_deg else focal_source
    return Predicted(
        actions=actions, video=video, prediction=prediction, fov_deg=now.lens.fov_deg, focal_source=focal_source
    )
