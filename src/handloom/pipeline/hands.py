"""The stages that turn a video's motion into episodes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from handloom.episode import HEAD, Clip, Episode, Rejection, Span, nearest_valid, runs
from handloom.geometry.arms import LEFT, RIGHT, SIDES
from handloom.geometry.hand import AVERAGE, MIRROR, RELAXED_RAD, opening, vitra_angles
from handloom.geometry.poses import arm_values, from_xyz_wxyz, invert, moved_arms, pose, to_xyz_wxyz, transform
from handloom.lerobot import layout
from handloom.motion.actions import find_actions
from handloom.motion.result import Motion
from handloom.video.probe import Video

MAX_EPISODE_S = 590  # lerobot 0.3.3 rejects long episodes, whose float32 timestamps are too coarse
# An unseen right hand: low in front of the camera, palm down and pointing away.
_REST_M = np.array([0.15, 0.2, 0.3])
_REST_ROTATION = np.array([[0.0, 0, -1], [0, -1, 0], [-1, 0, 0]])
REST = np.array([pose(mirror[:, None] * _REST_ROTATION * mirror, _REST_M * mirror) for mirror in MIRROR])


def whole_episode(
    video: Video, motion: Motion, fps: int, canvas: tuple[int, int], cuts: str, source: str, content_id: str
) -> Episode:
    """All of a video at the dataset's rate, with a span for each action."""
    time_s = np.arange(max(1, int(video.duration_s * fps + 0.5))) / fps
    clip = Clip(video=video, frames=video.frames_at(time_s), lens=motion.lens, canvas=canvas)
    episode = Episode(source=source, content_id=content_id, fps=fps, start_row=0, clips={HEAD: clip}, columns={})
    return with_motion(episode, motion.at(time_s), cuts)


def with_motion(episode: Episode, rows: Motion, cuts: str | None) -> Episode:
    """With `cuts`, its spans become the actions."""
    joints = rows.joints_camera
    episode = replace(
        episode,
        columns={
            layout.STATE: arm_values(rows.camera_from_wrist, opening(joints)),
            layout.VALID_STATE: rows.valid,
            layout.VALID_CAMERA: rows.valid_camera[:, None],
            layout.CAMERA_POSE: to_xyz_wxyz(rows.world_from_camera),
            layout.JOINTS: transform(rows.world_from_camera[:, None], joints).reshape(len(rows), -1),
            layout.FINGER_ANGLES: rows.finger_angles.reshape(len(rows), -1),
            "broken": rows.broken,
        },
        origin={
            **episode.origin,
            "bone_lengths_m": rows.skeleton.bone_lengths_m.tolist(),
            "fov_deg": rows.lens.fov_deg,
            "distortion": rows.lens.distortion,
            "focal_source": rows.focal_source,
            "scale_source": rows.scale_source,
            "camera_moves": rows.camera_moves,
        },
    )
    if not cuts:
        return episode
    actions = find_actions(rows, episode.fps, cuts).tolist()
    return replace(episode, spans=tuple(episode.span(start, stop, SIDES[side]) for side, start, stop in actions))


def with_sources_spans(episode: Episode, told: Sequence[Span]) -> Episode:
    """In place of the actions that were found. Each goes to the hands that act in it, or else to those in view."""
    spans = []
    for span in told:
        seen = episode.columns[layout.VALID_STATE][span.start : span.stop]
        acting = {each.hand for each in episode.spans if each.start < span.stop and span.start < each.stop}
        for side in SIDES:
            if side in acting or (not acting and seen[:, SIDES.index(side)].any()):
                spans.append(replace(span, id=episode.span(span.start, span.stop, side).id, hand=side))
    return replace(episode, spans=tuple(spans))


def derive_columns(episode: Episode) -> Iterator[Episode]:
    """The action and the stored picture's intrinsics, once rate and size are settled."""
    columns, count = episode.columns, len(episode)
    following = np.minimum(np.arange(count) + 1, count - 1)
    valid, camera = columns[layout.VALID_STATE], columns[layout.VALID_CAMERA][:, 0]
    linked = camera & camera[following] & ~columns.get("broken", np.zeros(count, bool))[following]
    linked[-1] = False
    cameras = from_xyz_wxyz(columns[layout.CAMERA_POSE])
    derived = {
        # The next pose as this row's camera sees it, so that action minus state holds no head motion.
        layout.ACTION: moved_arms((invert(cameras) @ cameras[following])[:, None], columns[layout.STATE][following]),
        layout.VALID_ACTION: valid & valid[following] & linked[:, None],
    }
    yield from state_lens(replace(episode, columns={**columns, **derived}))


def state_lens(episode: Episode) -> Iterator[Episode]:
    """That of the stored picture."""
    clip = episode.clips[HEAD]
    lens, origin = clip.pinhole, {**episode.origin, "letterbox": clip.letterbox, "undistorted": clip.undistorts}
    intrinsics = np.tile([lens.fx, lens.fy, lens.cx, lens.cy], (len(episode), 1))
    yield replace(episode, columns={**episode.columns, layout.INTRINSICS: intrinsics}, origin=origin)


def split_at_losses(episode: Episode) -> Iterator[Episode | Rejection]:
    """Other trainers ignore masks, so rows without the camera or the acting hand are cut out. A cut ends an episode."""
    valid, camera = episode.columns[layout.VALID_STATE], episode.columns[layout.VALID_CAMERA][:, 0]
    broken = episode.columns["broken"]
    if not valid.any():
        remedy = 'Hands must be bare and in view; for another person\'s, set view = "third_person".'
        yield Rejection(source=episode.source, rule="no_hands", finding=f"shows no hands. {remedy}")
        return
    acting = np.zeros(valid.shape, bool)
    for span in episode.spans:
        acting[span.start : span.stop, SIDES.index(span.hand)] = True
    # A pause belongs to the hand that acted last in its shot, or else to the one that acts first.
    in_hand = np.ones(len(episode), bool)
    for start, stop in runs(np.ones(len(episode), bool), broken):
        if len(busy := start + np.flatnonzero(acting[start:stop].any(1))):
            last = busy[np.maximum(np.searchsorted(busy, np.arange(start, stop), side="right") - 1, 0)]
            in_hand[start:stop] = (valid[start:stop] & acting[last]).any(1)
    in_hand &= valid.any(1)
    for start, stop in runs(~camera):
        yield episode.reject("camera_lost", "the camera could not be followed.", start, stop)
    for start, stop in runs(camera & ~in_hand):
        yield episode.reject("hand_lost", "the acting hand was out of view or not recognised.", start, stop)
    for start, stop in runs(camera & in_hand, broken):
        yield episode.slice(start, stop)


def require_action(episode: Episode) -> Iterator[Episode | Rejection]:
    yield episode if episode.spans else episode.reject("no_action", "neither hand does anything.")


def limit_length(episode: Episode) -> Iterator[Episode]:
    limit = MAX_EPISODE_S * episode.fps
    while len(episode) > limit:
        edges = sorted(
            {edge for span in episode.spans for edge in (span.start, span.stop) if limit / 2 < edge <= limit}
        )
        # The last edge that cuts through none of the other hand's spans, if there is one.
        edge = min(edges[::-1], key=lambda row: any(s.start < row < s.stop for s in episode.spans), default=limit)
        yield episode.slice(0, edge)
        episode = episode.slice(edge, len(episode))
    yield episode


def split_spans(episode: Episode) -> Iterator[Episode | Rejection]:
    idle = np.ones(len(episode), bool)
    for span in episode.spans:
        idle[span.start : span.stop] = False
        yield replace(episode.slice(span.start, span.stop), origin={**episode.origin, "span_id": span.id})
    for start, stop in runs(idle):
        yield episode.reject("no_action", "neither hand does anything.", start, stop)


def stand_alone(episode: Episode) -> Iterator[Episode]:
    """Makes the first camera the world, and gives invalid rows harmless values."""
    columns, count = dict(episode.columns), len(episode)
    cameras = from_xyz_wxyz(columns[layout.CAMERA_POSE])
    first_from_world = invert(cameras[0])
    joints = transform(first_from_world, columns[layout.JOINTS].reshape(count, 2, 21, 3))
    state, action, angles = (
        columns[name].reshape(count, 2, -1).copy() for name in (layout.STATE, layout.ACTION, layout.FINGER_ANGLES)
    )
    for side in (LEFT, RIGHT):
        rest, rest_joints = (
            to_xyz_wxyz(REST[[side]])[0],
            transform(REST[side], AVERAGE.joints(RELAXED_RAD[None], side)[0]),
        )
        if columns[layout.VALID_STATE][:, side].any():
            nearest = nearest_valid(columns[layout.VALID_STATE][:, side])
            for values in (state, joints, angles):
                values[:, side] = values[nearest, side]
        else:
            state[:, side], joints[:, side] = [*rest, opening(rest_joints[None])[0]], rest_joints
            angles[:, side] = vitra_angles(RELAXED_RAD[None]).ravel()
        state[:, side, :7] = to_xyz_wxyz(from_xyz_wxyz(state[:, side, :7]))
        # Start on the rest pose's side of the sphere, so that like poses have like numbers in every episode.
        state[:, side, 3:7] *= -1 if state[0, side, 3:7] @ rest[3:] < 0 else 1
    action = np.where(columns[layout.VALID_ACTION][..., None], action, state)
    action[..., 3:7] *= np.where((action[..., 3:7] * state[..., 3:7]).sum(2, keepdims=True) < 0, -1, 1)
    changed = {layout.STATE: state, layout.ACTION: action, layout.JOINTS: joints, layout.FINGER_ANGLES: angles}
    columns |= {name: values.reshape(count, -1) for name, values in changed.items()}
    yield replace(episode, columns=columns | {layout.CAMERA_POSE: to_xyz_wxyz(first_from_world @ cameras)})
