"""The one way in which a benchmark's speeds become a headline figure."""

from collections.abc import Iterable
from statistics import geometric_mean
from typing import NamedTuple


class Speed(NamedTuple):
    kind: str
    network: str
    times_the_peer: float


def headline(speeds: Iterable[Speed]) -> str:
    """Each kind of network counts once, and the worst case stands beside the mean."""
    speeds = list(speeds)
    kinds = {speed.kind for speed in speeds}
    mean = geometric_mean(
        geometric_mean(s.times_the_peer for s in speeds if s.kind == kind) for kind in kinds
    )
    worst = min(speeds, key=lambda speed: speed.times_the_peer)
    return f"{mean:.2f}x; worst {worst.times_the_peer:.2f}x, on {worst.network}"
