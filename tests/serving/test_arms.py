"""The world-action model as a policy: its units, its memory, and what clients may send."""

from dataclasses import replace

import numpy as np
import pytest

import handloom
from handloom.errors import HandloomError
from handloom.geometry.poses import arm_poses
from handloom.lerobot.layout import ACTION, STATE
from handloom.loading.canvas import CanvasWindow
from handloom.loading.mixfile import VIEWS, Mix
from handloom.serving.arms import ALOHA, SWAM, ServedArms
from handloom.serving.wam import Body
from handloom.training.wam import describe
from tests.datasets import make_dataset
from tests.serving.test_server import against, ask, joined

PICTURES = dict(zip(VIEWS, np.random.default_rng(0).integers(256, size=(3, 48, 64, 3), dtype=np.uint8), strict=True))
POSES = np.array([-0.25, 0.5, 0.15, 0.7071, 0, 0.7071, 0, 1, 0.25, 0.5, 0.15, 0, -0.7071, 0, 0.7071, 1])
USUAL = {"images": PICTURES, "state": POSES, "prompt": "Put the red block on the plate."}
STACKED = USUAL | {"images": {view: each[None] for view, each in PICTURES.items()}}


@pytest.fixture(scope="module")
def served(world_run):
    return ServedArms(handloom.WorldPolicy(world_run))


@pytest.mark.parametrize("relative", [False, True])
@pytest.mark.parametrize("is_posed", [False, True])
def test_serving_undoes_what_the_window_did(demonstrations, tmp_path, is_posed, relative):
    mix = Mix.open(demonstrations if is_posed else make_dataset(tmp_path / "data"))
    mix = replace(mix, sources=[replace(mix.sources[0], relative=relative)])
    mixture = handloom.Mixture(mix, CanvasWindow(chunks=2, steps=6, size=(32, 32)))
    body, tried = Body(describe(mix.sources[0]) | {"statistics": mixture.statistics[0]}), 0
    for position in range(30):
        item, (source, row) = mixture[position], mixture.place(position)
        if item["action_mask"].all() and item["action"].abs().max() < 2:
            start, state = source.numbers(STATE, np.array([row, row + 6])).astype(float)
            flipped = state * np.tile([1, 1, 1, -1, -1, -1, -1, 1], 2) if is_posed else state
            assert body.seen(flipped, start) == pytest.approx(item["state"][1], abs=0.01)
            found, true = (
                body.commands(item["action"][6:].double().numpy(), state),
                source.numbers(ACTION, slice(row + 6, row + 12)),
            )
            assert (arm_poses(found) if is_posed else found) == pytest.approx(
                arm_poses(true) if is_posed else true, abs=1e-4
            )
            tried += 1
    assert tried > 5


def test_a_policy_sees_the_canvas_that_it_was_trained_on(served, demonstrations):
    mixture = handloom.Mixture(demonstrations, CanvasWindow(size=served.policy.settings.canvas))
    source, row = mixture.place(0)
    frame = handloom.Dataset(demonstrations)[row]
    pictures = {
        view: (255 * frame[key]).round().byte().permute(1, 2, 0)[None].numpy()
        for view, key in source.listing.views.items()
    }
    assert np.array_equal(served.policy.canvas(pictures)[0, 0], mixture[0]["video"][0])


def test_it_remembers_only_a_client_that_sends_each_chunks_frames(served):
    def remembered(*observations):
        session, counts = served.session(), []
        for each in observations:
            session(each)
            counts.append(session.args[0].dream.memory[0].keys.shape[1])
        return counts

    window = served.policy.settings.chunks
    assert remembered(*[STACKED] * (window + 1)) == [*range(1, window + 1), 1]
    assert remembered(USUAL, USUAL, STACKED | {"prompt": "Stop."}) == [1, 1, 1]


def test_each_clients_names_give_the_same_actions_with_unit_quaternions(served):
    aloha = USUAL | {"images": {ALOHA[view]: each.transpose(2, 0, 1) for view, each in PICTURES.items()}}
    swam = {f"observation/{SWAM[view]}": each for view, each in PICTURES.items()}
    lerobot = {f"observation.images.{view}": each for view, each in PICTURES.items()}

    async def talk(url):
        first, second = await joined(url), await joined(url)
        actions = [await ask(client, **STACKED) for client in (first, first, second, second)]
        assert actions[:2] == actions[2:] and actions[0] != actions[1]
        for each in (aloha, swam | {"observation/eef_state": POSES}, lerobot | {STATE: POSES}):
            assert await ask(await joined(url), **each | {"prompt": USUAL["prompt"]}) == actions[0]
        quaternions = np.reshape(actions[0], (-1, 2, 8))[..., 3:7]
        assert np.linalg.norm(quaternions, axis=2) == pytest.approx(1, abs=1e-6)
        assert ((quaternions[0] * POSES.reshape(2, 8)[:, 3:7]).sum(1) > 0).all()

    against(served, talk)


@pytest.mark.parametrize(
    ("wrong", "said"),
    [
        ({"state": POSES[:14]}, "16 numbers"),
        ({"state": 0 * POSES}, "unit quaternion"),
        ({"state": np.nan * POSES}, "NaN"),
        ({"prompt": None}, "should be a text"),
        ({"images": {"head": PICTURES["head"]}}, "has no left_wrist"),
        ({"images": {view: np.array([each] * 5) for view, each in PICTURES.items()}}, "has 5 frames"),
        ({"images": {view: each / 255 for view, each in PICTURES.items()}}, "uint8"),
    ],
)
def test_a_wrong_observation_is_named(served, wrong, said):
    with pytest.raises(HandloomError, match=said):
        served.session()(USUAL | wrong)
