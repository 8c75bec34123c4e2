"""A toy with random weights, saved as Wan2.2 is by `diffusers`."""

import torch
from diffusers import AutoencoderKLWan, WanTransformer3DModel
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import PreTrainedTokenizerFast, UMT5Config, UMT5EncoderModel

CHANNELS, TEXT = 4, 16
SMALL = {"preset": "paper", "action_width": 16, "action_ffn": 16, "canvas": (64, 32), "chunks": 2, "chunk": 8}


def transformer():
    sizes = {"num_attention_heads": 2, "attention_head_dim": 20, "text_dim": TEXT, "freq_dim": 16, "ffn_dim": 24}
    model = WanTransformer3DModel(in_channels=CHANNELS, out_channels=CHANNELS, num_layers=2, **sizes)
    for parameter in model.parameters():  # the norms start as ones, which would hide two that were swapped
        parameter.data += 0.1 * torch.randn_like(parameter)
    return model.eval()


def save_wan(folder):
    torch.manual_seed(0)
    transformer().save_pretrained(folder / "transformer", max_shard_size="50KB")
    shape = {"base_dim": 4, "z_dim": CHANNELS, "dim_mult": [1, 2, 4, 4], "num_res_blocks": 1, "is_residual": True}
    patches = {"in_channels": 12, "out_channels": 12, "patch_size": 2, "scale_factor_spatial": 16}
    moments = {"latents_mean": [0.1, -0.2, 0.3, 0], "latents_std": [0.5, 1, 2, 0.7]}
    AutoencoderKLWan(**shape, **patches, **moments).save_pretrained(folder / "vae")
    words = ["<pad>", "</s>", "<unk>", "red", "green", "blue", "block", "the"]
    config = UMT5Config(vocab_size=len(words), d_model=TEXT, d_kv=4, d_ff=16, num_layers=1, num_heads=2)
    UMT5EncoderModel(config).save_pretrained(folder / "text_encoder")
    tokenizer = Tokenizer(models.WordLevel({word: number for number, word in enumerate(words)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.TemplateProcessing(single="$A </s>", special_tokens=[("</s>", 1)])
    special = {"pad_token": "<pad>", "eos_token": "</s>"}
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, **special).save_pretrained(folder / "tokenizer")
