"""The world-action model against `diffusers`, against a dense mask, and against itself."""

import json
import shutil

import cv2
import numpy as np
import pytest
import torch
from diffusers import WanPipeline, WanTransformer3DModel

from handloom.errors import HandloomError
from handloom.models.wam import backbone
from handloom.models.wam.layers import Group
from handloom.models.wam.model import Wam, chance, shifted, with_mask
from handloom.models.wam.sampler import Dream, speed_up
from handloom.models.wam.settings import VALUES, WamSettings
from handloom.models.wam.wan import video_stream
from tests.wan import CHANNELS, TEXT

CHUNKS, STEPS, CPU = 3, 8, torch.device("cpu")


@pytest.fixture
def model(wan):
    torch.manual_seed(0)
    shape = {"action_width": 16, "action_ffn": 16, "canvas": (96, 64), "chunks": CHUNKS, "chunk": STEPS}
    return Wam(WamSettings(backbone=str(wan), **shape), video_stream(str(wan)))


@pytest.fixture
def batch(model):
    drawn = [chance(model.settings, CHANNELS, np.random.default_rng(row)) for row in range(2)]
    given = {"latents": torch.randn(2, 1 + 2 * CHUNKS, CHANNELS, 4, 6), "video_mask": torch.ones(2, 25, dtype=bool)}
    for role, rows in (("state", CHUNKS), ("action", CHUNKS * STEPS)):
        given |= {role: torch.randn(2, rows, VALUES), f"{role}_mask": torch.ones(2, rows, VALUES, dtype=bool)}
    return (
        given | torch.utils.data.default_collate(drawn) | backbone.padded([torch.randn(5, TEXT), torch.randn(16, TEXT)])
    )


def guessed(model, batch):
    return model.guess(batch, batch["video_noise"], with_mask(batch["action_noise"], torch.tensor(True)))


@pytest.mark.parametrize("lengths", [(5, 16), (1, 512)])
def test_with_full_attention_the_video_stream_is_diffusers_wan(wan, model, lengths):
    theirs, text = (
        WanTransformer3DModel.from_pretrained(wan / "transformer"),
        backbone.padded([torch.randn(n, TEXT) for n in lengths]),
    )
    assert model.video.state_dict().keys() == theirs.state_dict().keys()
    latents, levels = torch.randn(2, 3, CHANNELS, 4, 6), torch.rand(2, 3)
    whole_text = torch.nn.functional.pad(text["tokens"], (0, 0, 0, 512 - max(lengths)))
    expected = theirs(latents.transpose(1, 2), 1000 * levels.repeat_interleave(6, 1), whole_text).sample
    ours, _ = model.video(latents, levels, torch.arange(3), [Group(0, 3, 0)], text["tokens"], text["lengths"])
    torch.testing.assert_close(ours, expected.transpose(1, 2), atol=1e-4, rtol=1e-4)


def test_teacher_forcing_is_wan_on_the_papers_whole_sequence_under_its_mask(wan, model, batch):
    """With the last clean chunk and the noisy first frame, which we leave out."""
    theirs, chunk = WanTransformer3DModel.from_pretrained(wan / "transformer"), (torch.arange(14) % 7 + 1) // 2
    noisy = torch.arange(14) >= 7
    visible = ((chunk[:, None] == chunk) & (noisy[:, None] == noisy)) | ((chunk[:, None] > chunk) & ~noisy)
    mask = visible.repeat_interleave(6, 0).repeat_interleave(6, 1)
    for block in theirs.blocks:
        block.attn1.register_forward_pre_hook(lambda _, given: (*given[:2], mask, given[3]))
    theirs.rope.register_forward_hook(lambda _, given, turns: [each[:, :42].repeat(1, 2, 1, 1) for each in turns])
    latents = torch.cat([batch["latents"], batch["latents"][:, :1], batch["video_noise"].flatten(1, 2)], 1)
    levels = torch.cat([torch.zeros(2, 8), batch["levels"].repeat_interleave(2, 1)], 1)
    text = torch.nn.functional.pad(batch["tokens"], (0, 0, 0, 512 - 16))
    expected = theirs(latents.transpose(1, 2), 1000 * levels.repeat_interleave(6, 1), text).sample[:, :, 8:]
    torch.testing.assert_close(guessed(model, batch)[0].flatten(1, 2), expected.transpose(1, 2), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("chunk", range(CHUNKS))
def test_no_token_sees_the_future_and_video_sees_no_action(model, batch, chunk):
    names, own = ("latents", "video_noise", "action_noise", "state", "tokens"), [n == chunk for n in range(CHUNKS)]
    inputs = [batch[name].requires_grad_() for name in names]

    def reads(output):
        found = torch.autograd.grad(output[0, chunk].square().sum(), inputs, retain_graph=True, materialize_grads=True)
        assert not any(each[1].any() for each in found)
        return [each[0].flatten(1).any(1).tolist() for each in found]

    video, actions = map(reads, guessed(model, batch))
    before = [frame <= 2 * chunk for frame in range(7)]
    assert (video[:4], actions[:4]) == ([before, own, [False] * CHUNKS, [False] * CHUNKS], [before, own, own, own])
    assert all(video[4][:5])
    assert not any("attn2" in name or "text" in name for name in model.action.state_dict())


def test_inference_over_the_memory_equals_the_uncached_pass(model, batch):
    (video, actions), text, memory = guessed(model, batch), (batch["tokens"][:1], batch["lengths"][:1]), []
    for chunk, frames in enumerate(batch["latents"][:1, :5].split([1, 2, 2], 1)):
        memory = model.remember(frames, *text, memory)
        given = [with_mask(batch[name][:1, chunk], torch.tensor(True)) for name in ("action_noise", "state")]
        found = model.denoise(batch["video_noise"][:1, chunk], *given, batch["levels"][0, chunk], *text, memory)
        torch.testing.assert_close(found, (video[:1, chunk], actions[:1, chunk]), atol=1e-4, rtol=1e-4)


def test_what_is_invalid_counts_in_no_loss_and_video_alone_skips_the_action_stream(model, batch):
    batch["action_mask"][0, 10:], batch["action_mask"][0, :, 8:], batch["action_mask"][1] = False, False, False
    batch["state_mask"][0, :, 8:], batch["video_mask"][0, 17:] = False, False
    losses, rows = model(batch)[0], []
    spoilt = {role: torch.where(batch[f"{role}_mask"], batch[role], torch.nan) for role in ("state", "action")}
    spoilt["latents"] = batch["latents"].clone()
    spoilt["latents"][0, 5:] += 9
    model.action.register_forward_hook(lambda _, given, out: rows.append(len(out)))
    torch.testing.assert_close(model(batch | spoilt | {"acts": torch.tensor([0])})[0], losses)
    alone = model({name: each for name, each in batch.items() if name != "action"})[0]
    assert (rows, alone[1].item(), bool(alone[0] < losses[0])) == ([1], pytest.approx(losses[1].item()), True)


def test_the_loss_is_flow_matching_with_weights_that_average_one(model, batch, monkeypatch):
    clean = batch["latents"][:, 1:].view_as(batch["video_noise"]), batch["action"].view_as(batch["action_noise"])
    velocities = batch["video_noise"] - clean[0], batch["action_noise"] - clean[1]
    monkeypatch.setattr(model, "guess", lambda *_: (velocities[0] + 1, velocities[1] + 2))
    levels = shifted((torch.arange(300) + 0.5) / 300, 5).view(-1, 2, CHUNKS)
    assert np.mean([model(batch | {"levels": each})[0].mean() for each in levels]) == pytest.approx(1 + 4, rel=0.01)


@pytest.mark.parametrize(("predicts", "skipped"), [("velocity", (3, 4, 5, 7, 8, 9, 11, 12)), ("sample", ())])
def test_the_sampler_reaches_what_a_perfect_model_knows_and_guides_only_video(model, monkeypatch, predicts, skipped):
    model.settings, levels = model.settings.model_copy(update={"predicts": predicts, "skipped_steps": skipped}), []

    def perfect(video, actions, state, level, *rest):
        levels.append(float(level))
        clean = (
            torch.stack([torch.full_like(video[0], 2), torch.full_like(video[0], 1)]),
            torch.full((1, STEPS, VALUES), 3),
        )
        return (
            clean if predicts == "sample" else ((video - clean[0]) / level, (actions[..., :VALUES] - clean[1]) / level)
        )

    monkeypatch.setattr(model, "denoise", perfect)
    yes = torch.ones(VALUES, dtype=bool)
    video, actions = Dream(model, None, None, 5).next_chunk(torch.zeros(1, VALUES), yes, yes, np.random.default_rng(0))
    assert (video.numpy(), actions.numpy()) == (pytest.approx(1 + 5 * (2 - 1), abs=1e-3), pytest.approx(3, abs=1e-3))
    assert levels == pytest.approx([shifted(1 - n / 16, 5) for n in range(16) if n not in skipped], abs=5e-3)


def test_wans_encoders_give_what_its_pipeline_does_also_piece_by_piece(wan):
    ours, video = backbone.encoders(str(wan), CPU), torch.randint(256, (1, 17, 3, 32, 64), dtype=torch.uint8)
    raw, carried = ours.vae.encode(video.transpose(1, 2) / 127.5 - 1).latent_dist.mode(), []
    latents = torch.cat([ours.encode(piece, carried) for piece in video.split([1, 8, 8], 1)], 1)
    torch.testing.assert_close(latents[:, :, 2], (raw[:, 2] - 0.3) / 2)
    torch.testing.assert_close(ours.decode(latents), ours.vae.decode(raw).sample.transpose(1, 2), atol=1e-4, rtol=1e-4)
    prompts, (tokenizer, encoder) = [" the  red block ", ""], ours._reader
    pipeline = WanPipeline(tokenizer=tokenizer, text_encoder=encoder, vae=ours.vae, scheduler=None)
    torch.testing.assert_close(
        backbone.padded(ours.read(prompts))["tokens"], pipeline._get_t5_prompt_embeds(prompts)[:, :4]
    )


def test_the_tiny_autoencoder_reconstructs(scene_video):
    bgr = cv2.resize(cv2.VideoCapture(str(scene_video)).read()[1], (96, 64), interpolation=cv2.INTER_AREA)
    coder, video = backbone.encoders("tiny", CPU), torch.from_numpy(bgr[..., ::-1].copy()).permute(2, 0, 1)[None, None]
    latents = coder.encode(video, [])
    assert cv2.PSNR(video.numpy().astype("f"), (127.5 * (1 + coder.decode(latents))).numpy(), 255) > 24
    assert (latents.numel() < video.numel() / 8, 0.3 < latents.std() < 2) == (True, True)


def test_weights_of_another_kind_are_refused(wan, tmp_path):
    config = shutil.copytree(wan, tmp_path / "wan") / "transformer/config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"num_layers": 1}))
    with pytest.raises(HandloomError, match=r"such as blocks\.1\."):
        video_stream(str(tmp_path / "wan"))


@pytest.mark.peers
def test_compiled_in_bfloat16_it_trains_and_samples_as_the_plain_path_does(model, batch):
    def gradient():
        return torch.cat([each.flatten() for each in torch.autograd.grad(model(batch)[0].sum(), model.parameters())])

    def sampled():
        dream, yes = Dream(model, batch["tokens"], batch["lengths"], 2), torch.ones(VALUES, dtype=bool)
        dream.see(batch["latents"][:1, :1])
        return torch.cat(
            [e.flatten() for e in dream.next_chunk(batch["state"][:1, 0], yes, yes, np.random.default_rng(0))]
        )

    plain = gradient(), sampled()
    for block in model.blocks():
        block.compile()
    with torch.autocast("cpu", torch.bfloat16):
        fast = gradient()
    speed_up(model)
    for found, expected in zip((fast, sampled()), plain, strict=True):
        assert (found - expected).norm() < 0.05 * expected.norm()
