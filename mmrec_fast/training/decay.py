"""The short search for the ID tables' decay: a walk along a ladder, downwards first."""

from collections.abc import Sequence

_RUNG = 1.6
_MOST_TRIALS = 7


def next_decay(tried: Sequence[tuple[float, float]]) -> float | None:
    """Given each decay so far with its validation figure, the next to try. None ends the search,
    once the best has a worse one on either side."""
    best = max(tried, key=lambda trial: trial[1])[0]
    decays = [decay for decay, _ in tried]
    if len(tried) >= _MOST_TRIALS or min(decays) < best < max(decays):
        return None
    return float(f"{best / _RUNG if best == min(decays) else best * _RUNG:.3g}")
