"""Prompts as the backbone's tokens."""

import re
import zlib
from dataclasses import dataclass
from functools import cached_property

import torch
from tokenizers import Tokenizer

MAX_TOKENS = 192
HASHED_WORDS = 4096


@dataclass(frozen=True)
class Text:
    """Without a tokenizer, each word is hashed, so that fine-tuning can bring new ones."""

    tokenizer_json: str | None
    first_token: int | None = None

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        tokenizer = Tokenizer.from_str(self.tokenizer_json or "")
        tokenizer.no_padding()
        tokenizer.no_truncation()
        return tokenizer

    def __call__(self, prompt: str) -> torch.Tensor:
        if self.tokenizer_json is None:
            tokens = [zlib.crc32(word.encode()) % HASHED_WORDS for word in re.findall(r"\w+", prompt.casefold())]
        else:
            self._tokenizer.encode_special_tokens = True  # a caption's "<image>" stays text
            tokens = [] if self.first_token is None else [self.first_token]
            tokens += self._tokenizer.encode(f"{prompt}\n", add_special_tokens=False).ids
        return torch.tensor(tokens[:MAX_TOKENS], dtype=torch.long)
