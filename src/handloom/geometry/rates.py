"""Rows at another rate. `step` is how many old rows a new one lasts."""

import numpy as np
from jaxtyping import Bool, Float, Int


def resampled_rows(length: int, step: float) -> Int[np.ndarray, " row"]:
    """The nearest ones, for a whole episode."""
    return np.minimum((np.arange(max(1, round(length / step))) * step + 0.499).astype(int), length - 1)


def action_rows(edges: Int[np.ndarray, " edge"]) -> Int[np.ndarray, " row"]:
    """The last old row within each new one, as its action is what leads to the next."""
    return np.maximum(edges[1:] - 1, edges[:-1])


def are_targets(action: Float[np.ndarray, "row value"], state: Float[np.ndarray, "row other"]) -> bool:
    """Whether actions are places to go to, which hold at any rate, and not steps, which do not."""
    if action.shape != state.shape:
        return False
    known = np.isfinite(action + state).all(1)
    action, state = action[known], state[known]
    follows = (action - state).std(0) < 0.7 * state.std(0)
    return bool(2 * follows.sum() >= (action.std(0) > 0).sum())


def throughout(
    valid: Bool[np.ndarray, "old part"], first: Int[np.ndarray, " row"], last: Int[np.ndarray, " row"]
) -> Bool[np.ndarray, "row part"]:
    """A bad row that is skipped still counts."""
    bad = np.concatenate([np.zeros((1, valid.shape[1]), int), (~valid).cumsum(0)])
    return bad[last + 1] == bad[first]
