"""The laws of the model, on random weights."""

import numpy as np
import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

from handloom.errors import HandloomError
from handloom.models import checkpoint
from handloom.models.vla.backbone import Backbone
from handloom.models.vla.model import Vla, chance
from handloom.models.vla.settings import VlaSettings
from handloom.serving.vla import speed_up
from handloom.training.trainer import collate

PROMPTS = ("Left hand: None. Right hand: Pick up the red cup", "Stir", "Pick up the cup and the red cup")
SMALL = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
VISION = SMALL | {"image_size": 32, "patch_size": 8}
TEXT = SMALL | {"vocab_size": 24, "num_key_value_heads": 2, "head_dim": 8, "pad_token_id": 0}
CONFIGS = {
    "paligemma": {"vision_config": VISION | {"projection_dim": 32, "vision_use_head": False}, "projection_dim": 32}
    | {
        "text_config": TEXT | {"model_type": "gemma2", "attn_logit_softcapping": 0.002},
        "image_token_index": 23,
        "hidden_size": 32,
    },
    "idefics3": {"vision_config": VISION, "text_config": TEXT | {"model_type": "llama"}, "pad_token_id": 0},
}


@pytest.fixture(scope="module", params=["tiny", *CONFIGS])
def backbone(request, tmp_path_factory):
    """The name of one of each kind, as a user's folder would hold it."""
    if request.param == "tiny":
        return "tiny"
    folder, config = (
        tmp_path_factory.mktemp("vlm"),
        transformers.AutoConfig.for_model(request.param, **CONFIGS[request.param]),
    )
    torch.manual_seed(0)
    transformers.AutoModelForImageTextToText.from_config(config).save_pretrained(folder)
    words = Tokenizer(
        models.WordLevel({w: n for n, w in enumerate(["?", "<bos>", *dict.fromkeys(PROMPTS[2].split())])}, "?")
    )
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, bos_token="<bos>").save_pretrained(folder)
    return str(folder)


def make(backbone="tiny", **settings):
    torch.manual_seed(0)
    model = Vla(VlaSettings(depth=2, width=32, heads=2, draws=3, **settings), *Backbone.pretrained(backbone))
    for parameter in model.expert.parameters():  # it starts silent, which would obey any law
        torch.nn.init.normal_(parameter, std=0.15)
    return model


def batch_for(model, prompts=PROMPTS):
    rng, side, items = np.random.default_rng(0), model.backbone.side_px, []
    for number, prompt in enumerate(prompts):
        mask = np.outer(np.arange(16) < 12 - number, np.arange(102) >= 51 * (number % 2))
        item = {"image": rng.integers(256, size=(3, side, side), dtype=np.uint8), "fov": rng.uniform(1, 2, 2)}
        item |= {"state": rng.normal(size=102), "action": rng.normal(size=(16, 102))}
        item = {
            name: torch.tensor(each).float() if name != "image" else torch.tensor(each) for name, each in item.items()
        }
        masks = {"state_mask": torch.tensor(mask[0]), "action_mask": torch.tensor(mask)}
        items.append(item | masks | chance(model.settings, rng) | {"tokens": model.text(prompt)})
    return collate(items)


def gradients(model, batch):
    model.zero_grad()
    model(batch)[0].sum().backward()
    return torch.cat([each.grad.flatten() for each in model.parameters() if each.grad is not None])


@pytest.mark.parametrize("causal", [True, False])
def test_later_steps_and_their_padding_cannot_change_earlier_ones(causal):
    model = make(causal=causal)
    batch, noise = batch_for(model, PROMPTS[:1]), torch.randn(2, 16, 102)
    cut = batch | {"action_mask": batch["action_mask"] & (torch.arange(16) < 5)[:, None]}
    whole, padded = model.sample(batch, noise, 2), model.sample(cut, noise, 2)
    assert torch.allclose(whole[:, :5], padded[:, :5], atol=1e-5) == causal


def test_masked_values_give_no_gradient_whatever_they_hold():
    model = make()
    batch = batch_for(model)
    spoilt = {name: torch.where(batch[f"{name}_mask"], batch[name], torch.nan) for name in ("state", "action")}
    spoilt["noise"] = torch.where(batch["action_mask"][:, None], batch["noise"], 1e6)
    assert torch.equal(gradients(model, batch), gradients(model, batch | spoilt))
    only_right = batch_for(model)
    only_right["action_mask"][..., :51] = False
    gradients(model, only_right)
    assert (model.expert.out.weight.grad.abs().sum(1) > 0).tolist() == [False] * 51 + [True] * 51


def test_wrist_and_fingers_weigh_the_same():
    model = Vla(VlaSettings(depth=1, width=8, heads=1), *Backbone.pretrained("tiny"))  # it answers zero
    batch = batch_for(model)
    batch["noise"][:] = 2.0 * (torch.arange(102) % 51 < 6)
    losses, weights = model(batch)
    assert (losses / weights).tolist() == pytest.approx([4 / 2] * 3)
    assert weights.tolist() == pytest.approx([2 * 12 / 16, 11 / 16, 2 * 10 / 16])


def test_a_sample_does_not_depend_on_its_batch_or_on_packing(backbone):
    model = make(backbone)
    batch = batch_for(model)
    padded, plain_gradients = model.cognition(batch), gradients(model, batch)
    alone = {name: each[1:2] for name, each in batch.items()} | {"tokens": model.text(PROMPTS[1])[None]}
    assert torch.allclose(model.cognition(alone), padded[1], atol=1e-5)
    assert not torch.allclose(model.cognition(batch | {"fov": batch["fov"] + 1}), padded, atol=1e-4)
    model.backbone.packs = True
    assert torch.allclose(model.cognition(batch), padded, atol=1e-5)
    assert torch.allclose(gradients(model, batch), plain_gradients, atol=1e-4 * plain_gradients.abs().max())
    assert all(each.grad is None for each in model.backbone.vision.parameters()) == (backbone != "tiny")


def test_picture_and_prompt_go_through_the_backbone_as_in_transformers(backbone):
    if backbone == "tiny":
        pytest.skip("it has no counterpart")
    model, stock, ours = (
        make(backbone),
        transformers.AutoModel.from_pretrained(backbone, attn_implementation="eager"),
        [],
    )
    model.backbone.language.norm.register_forward_hook(lambda module, inputs, output: ours.append(output))
    model.cognition(batch := batch_for(model, PROMPTS[2:]))
    patches = ours[0].shape[1] - 2 - batch["tokens"].shape[1]
    stock.config.image_token_id = 23
    tokens, pixels = torch.cat([torch.full((1, patches), 23), batch["tokens"]], 1), batch["image"] / 127.5 - 1
    is_prefix = model.backbone.kind == "paligemma"
    extras = {"pixel_values": pixels, "token_type_ids": 0 * tokens} if is_prefix else {"pixel_values": pixels[None]}
    assert torch.allclose(ours[0][:, :-2], stock(input_ids=tokens, **extras).last_hidden_state, atol=1e-4)


@pytest.mark.parametrize("predicts", ["noise", "actions"])
@pytest.mark.parametrize("guidance", [0, 1, 5])
def test_the_sampler_finds_what_a_perfect_denoiser_knows(monkeypatch, predicts, guidance):
    model = make(predicts=predicts)

    def perfect(noisy, mask, level, cognition, *state):
        action = torch.where((cognition == model.expert.no_cognition).all(1), 0.1, 0.3)[:, None, None].expand_as(noisy)
        signal = float(model.signal[int(level[0])])
        return action if predicts == "actions" else (noisy - signal**0.5 * action) / (1 - signal) ** 0.5

    monkeypatch.setattr(model.expert, "forward", perfect)
    drawn = model.sample(batch_for(model, PROMPTS[:1]), torch.randn(2, 16, 102), guidance)
    assert drawn[:, :12].numpy() == pytest.approx(0.1 + 0.2 * guidance, abs=1e-4)


def test_a_checkpoint_needs_nothing_but_itself(backbone, tmp_path):
    model = make(backbone)
    facts, attachments = model.facts()
    facts |= {"kind": "vla", "model": model.settings.model_dump(exclude={"backbone"})}
    checkpoint.save(path := tmp_path / "step-1.safetensors", model.state_dict() | attachments, facts)
    restored = Vla.restore(checkpoint.Checkpoint.open(tmp_path, "vla"))
    assert torch.equal(restored(batch_for(restored))[0], model(batch_for(model))[0])
    assert backbone == "tiny" or backbone.encode() not in path.read_bytes()
    torch.save(model.state_dict(), path)
    with pytest.raises(HandloomError, match="no checkpoint of handloom"):
        checkpoint.Checkpoint.open(tmp_path, "vla")


@pytest.mark.peers
def test_the_fast_paths_equal_the_plain_ones(backbone):
    """Among the peers' tests, as it needs a C++ compiler and minutes."""
    torch.compiler.reset()
    plain, fast = make(backbone, predicts="actions"), make(backbone, predicts="actions")
    batch, one, noise = batch_for(plain), batch_for(plain, PROMPTS[:1]), torch.randn(1, 16, 102)
    speed_up(fast)
    expected = plain.sample(one, noise, 2)
    assert (fast.sample(one, noise, 2) - expected).norm() < 0.05 * expected.norm()
    if plain.backbone.kind == "paligemma":
        expected, plain.backbone.packs = gradients(plain, batch), True
        for block in plain.blocks():
            block.compile()
        assert (gradients(plain, batch) - expected).norm() < 1e-4 * expected.norm()
