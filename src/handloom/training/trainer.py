"""The training loop. A step depends only on its number, so it is the same after a resume and on any number of ranks."""

import math
import os
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing, nullcontext
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, default_collate
from torch.utils.tensorboard import SummaryWriter

from handloom.errors import HandloomError
from handloom.loading.mixture import Mixture
from handloom.models.checkpoint import Checkpoint
from handloom.progress import Progress
from handloom.training.half import HalfAdamW
from handloom.training.muon import Muon
from handloom.training.ranks import whole
from handloom.training.run import Run
from handloom.training.settings import Training

MAX_NAMED = 8
Item = dict[str, Any]


@dataclass(frozen=True)
class Samples(Dataset):
    """A mixture's windows, with what a model adds to each. An error in the data travels as a sample."""

    mixture: Mixture
    prepare: Callable[[Item, np.random.Generator], Item]

    def __getitem__(self, position: int) -> Item | HandloomError:
        try:
            return self.prepare(self.mixture[position], np.random.default_rng([self.mixture.seed, position, 2]))
        except HandloomError as error:  # a worker would wrap it in a traceback
            return error


def collate(items: list[Any]) -> Item | HandloomError:
    if errors := [item for item in items if isinstance(item, HandloomError)]:
        return errors[0]
    if "tokens" not in items[0]:
        return dict(default_collate(items))
    tokens = [item.pop("tokens") for item in items]
    padded = torch.nn.utils.rnn.pad_sequence(tokens, batch_first=True)
    return default_collate(items) | {"tokens": padded, "lengths": torch.tensor([len(each) for each in tokens])}


@dataclass(frozen=True, kw_only=True)
class Job:
    """The model maps a batch to each sample's summed loss and weight, and names its blocks and pretrained parts."""

    model: Any
    training: Training
    samples: Samples
    validation: Samples | None
    facts: Mapping[str, Any]  # for the checkpoints
    resumed: Checkpoint | None = None
    finish: Callable[[Item], Item] = dict  # a batch, on its device


@dataclass
class Trained:
    checkpoint: Path
    first_step: int
    step: int
    losses: list[float] = field(default_factory=list)  # of this call's steps
    validation: dict[int, float] = field(default_factory=dict)  # by step
    step_times_s: list[float] = field(default_factory=list)
    batch_size: int = 0
    sources: list[dict[str, Any]] = field(default_factory=list)  # as the checkpoint records them


def rate_share(training: Training, step: int) -> float:
    if step < training.warmup_steps:
        return (step + 1) / training.warmup_steps
    done = (step - training.warmup_steps) / max(training.steps - training.warmup_steps, 1)
    return 1.0 if training.schedule == "constant" else (1 + math.cos(math.pi * done)) / 2


class Trainer:
    def __init__(self, job: Job, run: Run) -> None:
        self.job, self.run, self.ranks, self.model, self.training = job, run, run.ranks, job.model, job.training
        training, on_cuda = job.training, run.ranks.device.type == "cuda"
        own, rest = divmod(training.batch_size, self.ranks.count)
        if rest:
            raise HandloomError(
                f"--batch-size is {training.batch_size}. Make it a multiple of {self.ranks.count} ranks."
            )
        self.micro_batch = max(size for size in range(1, training.micro_batch + 1) if own % size == 0)
        self.passes = own // self.micro_batch
        has_bf16 = on_cuda and torch.cuda.is_bf16_supported(including_emulation=False)
        self.bf16 = training.half_weights or (has_bf16 if training.bf16 is None else training.bf16)
        self.compiles = on_cuda if training.compile is None else training.compile
        for block in self.model.blocks() if self.compiles else ():
            block.compile()
            torch._dynamo.config.recompile_limit = 32  # two kinds of layer, with and without gradients, at any length
        self.ranks.shard(self.model.bfloat16() if training.half_weights else self.model, bf16=self.bf16)
        self.optimiser = self._optimiser(fused=self.ranks.device.type in ("cuda", "cpu"))
        if job.resumed:
            run.restore(job.resumed, self.model, self.optimiser)

    def _optimiser(self, fused: bool) -> torch.optim.Optimizer:
        training, pretrained = self.training, set(self.model.pretrained_parameters())
        groups = [
            {
                "params": [
                    each
                    for each in self.model.parameters()
                    if each.requires_grad and (each in pretrained) == is_backbone and (each.ndim > 1) == decays
                ],
                "is_backbone": is_backbone,
                "weight_decay": training.weight_decay * decays,
            }
            for is_backbone in (False, True)
            for decays in (False, True)
        ]
        groups = [each for each in groups if each["params"]]
        if training.half_weights:
            return HalfAdamW(groups, training.betas, compiles=self.compiles)
        if training.muon:
            matrices = (each for block in self.model.blocks() for each in block.parameters() if each.ndim == 2)
            return Muon(groups, matrices, betas=training.betas, fused=fused)
        return torch.optim.AdamW(groups, betas=training.betas, fused=fused)

    def _batches(self, samples: Samples, start: int, stop: int, workers: int) -> Generator[Item, None, None]:
        sampler = samples.mixture.sampler(start, stop, rank=self.ranks.rank, world_size=self.ranks.count)
        device = self.ranks.device
        options = {"collate_fn": collate, "num_workers": workers, "pin_memory": device.type == "cuda"}
        for batch in DataLoader(samples, self.micro_batch, sampler=sampler, **options):
            if isinstance(batch, HandloomError):
                raise batch
            tensors = {
                name: each.to(device, non_blocking=True) for name, each in batch.items() if torch.is_tensor(each)
            }
            yield self.job.finish(batch | tensors)

    def _workers(self) -> int:
        """On a processor, the model has better use for a few cores."""
        cores = (os.cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        usual = cores // 4 if self.ranks.device.type == "cpu" else cores - 1
        return min(max(usual, 0), 12) if self.training.workers is None else self.training.workers

    def _losses(self, batch: Item) -> tuple[torch.Tensor, torch.Tensor]:
        with torch.autocast(self.ranks.device.type, torch.bfloat16) if self.bf16 else nullcontext():
            return self.model({name: each for name, each in batch.items() if torch.is_tensor(each)})

    def _step(self, step: int, batches: Iterator[Item]) -> tuple[float, float]:
        """The loss, and the gradient's norm."""
        training, records, totals = self.training, [], torch.zeros(2, device=self.ranks.device)
        for batch in islice(batches, self.passes):
            losses, weights = self._losses(batch)
            (losses.mean() / self.passes).backward()
            totals += torch.stack([losses.detach().sum(), weights.sum()])
            records.append((losses.detach(), batch["source"], batch["episode_index"], batch["frame_index"]))
        for group in self.optimiser.param_groups:
            group["lr"] = rate_share(training, step) * (
                training.backbone_rate if group["is_backbone"] else training.rate
            )
            for parameter in group["params"] if group["is_backbone"] and step < training.frozen_steps else ():
                parameter.grad = None
        norm = whole(torch.nn.utils.clip_grad_norm_(self.model.parameters(), training.clip)).item()
        loss, weight = self.ranks.total(totals).tolist()
        if not math.isfinite(loss + norm):
            raise self._not_finite(step, [torch.cat(each).tolist() for each in zip(*records, strict=True)])
        self.optimiser.step()
        self.optimiser.zero_grad()
        return loss / max(weight, 1e-9), norm

    def _not_finite(self, step: int, columns: list[list[Any]]) -> HandloomError:
        samples = [row for own in self.ranks.gather(columns) for row in zip(*own, strict=True)]
        bad, sources = [row for row in samples if not math.isfinite(row[0])], self.job.samples.mixture.sources
        named = [
            f"{sources[row[1]].listing.name} episode {row[2]} frame {row[3]}" for row in (bad or samples)[:MAX_NAMED]
        ]
        more = f" and {rest} more" if (rest := len(bad or samples) - len(named)) else ""
        return HandloomError(
            f"Step {step + 1}: the {'loss' if bad else 'gradient'} is not finite, for {'; '.join(named)}{more}. "
            "The last checkpoint is sound. Look at these with `handloom check`, or lower the rates."
        )

    @torch.no_grad()
    def _validate(self, samples: Samples) -> float:
        count = max(min(self.training.validation_samples, len(samples.mixture)), self.ranks.count)
        totals = torch.zeros(2, device=self.ranks.device)
        for batch in self._batches(samples, 0, count, 0):
            totals += torch.stack([each.sum() for each in self._losses(batch)])
        loss, weight = self.ranks.total(totals).tolist()
        return float(loss / max(weight, 1e-9))

    def train(self, progress: Progress, say: Callable[[str], None]) -> Trained:
        job, training, leads = self.job, self.training, self.ranks.rank == 0
        first = job.resumed.facts["step"] if job.resumed else 0
        result = Trained(job.resumed.path if job.resumed else Path(), first, first, batch_size=training.batch_size)
        result.sources = job.facts["sources"]
        start, stop = (step * training.batch_size for step in (first, training.steps))
        with (
            closing(self._batches(job.samples, start, stop, self._workers())) as batches,
            SummaryWriter(self.run.folder / "logs", purge_step=first + 1) if leads else nullcontext() as log,
        ):
            for step in range(first, training.steps):
                start_s, (loss, norm) = time.perf_counter(), self._step(step, batches)
                result.step = done = step + 1
                result.losses.append(loss)
                result.step_times_s.append(time.perf_counter() - start_s)
                values = {"loss/train": loss, "gradient_norm": norm, "rate": training.rate * rate_share(training, step)}
                values["samples_per_s"] = training.batch_size / result.step_times_s[-1]
                if done % training.validate_every == 0 or done == training.steps:
                    line = f"Step {done:,}: loss {np.mean(result.losses[-training.validate_every :][-100:]):.4f}"
                    if job.validation and training.validation_samples:
                        values["loss/validation"] = result.validation[done] = self._validate(job.validation)
                        line += f", validation {result.validation[done]:.4f}"
                    say(line)
                if log:
                    for name, value in values.items():
                        log.add_scalar(name, value, done)
                if done % training.save_every == 0 or done == training.steps:
                    result.checkpoint = self.run.save(done, self.model, self.optimiser, job.facts, training.keep)
                progress("Training", done - first, training.steps - first)
        return result
