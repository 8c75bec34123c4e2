"""Which sample comes at each position of an endless stream. It has no state, so any position can be the first."""

import hashlib
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

SHUFFLED_RUN = 64  # of turns, or two ranks that share two sources would each get one


def shuffled(number: int, count: int, key: object) -> int:
    """Its place in a permutation of `range(count)` that is never held in memory: a Feistel network."""
    bits = max(1, ((count - 1).bit_length() + 1) // 2)
    while True:
        left, right = divmod(number, 1 << bits)
        for turn in range(4):
            noise = hashlib.blake2b(f"{key} {turn} {right}".encode(), digest_size=8).digest()
            left, right = right, left ^ int.from_bytes(noise) % (1 << bits)
        if (number := left << bits | right) < count:
            return number


class Order:
    """Sources take turns in exact proportion to their weights. Each shows all its samples before it repeats."""

    def __init__(self, weights: Sequence[float], counts: Sequence[int], seed: int) -> None:
        exact = [Fraction(weight) for weight in weights]
        self.shares_of_rest = [weight / (sum(exact[place:]) or 1) for place, weight in enumerate(exact)]
        self.counts, self.seed = counts, seed

    def _turns(self, total: int) -> np.ndarray:
        """How many of the first so many each source has."""
        turns = []
        for share in self.shares_of_rest:
            turns.append(int(total * share))
            total -= turns[-1]
        return np.array(turns)

    def __getitem__(self, position: int) -> tuple[int, int]:
        """A source's number, and that of a sample in it."""
        run, within = divmod(position, SHUFFLED_RUN)
        before, after = self._turns(run * SHUFFLED_RUN), self._turns((run + 1) * SHUFFLED_RUN)
        sources = np.random.default_rng([self.seed, run]).permutation(np.arange(len(before)).repeat(after - before))
        source = int(sources[within])
        epoch, number = divmod(int(before[source] + (sources[:within] == source).sum()), self.counts[source])
        return source, shuffled(number, self.counts[source], (self.seed, source, epoch))
