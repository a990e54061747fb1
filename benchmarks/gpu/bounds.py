"""The least time that a network could take on the GPU, from rates that are measured on it."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

REPEATS = 10


@dataclass(frozen=True)
class Work:
    operations: int  # Of the direct algorithms, so Winograd's can beat the bound.
    weights: int
    transferred_bytes: int


def count_work(model: nn.Module, sample: torch.Tensor) -> Work:
    """Leaves out embedding tables, of which a run reads only some rows."""
    with FlopCounterMode(display=False) as counter:
        output = model(sample)
    layers = [layer for layer in model.modules() if not isinstance(layer, nn.Embedding)]
    weights = sum(p.numel() for layer in layers for p in layer.parameters(recurse=False))
    transferred = sum((x.float() if x.is_floating_point() else x).nbytes for x in (sample, output))
    return Work(counter.get_total_flops(), weights, transferred)


def rate(amount: int, action: Callable[[], object]) -> float:
    """Per millisecond."""
    action()
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(REPEATS):
        action()
    torch.cuda.synchronize()
    return REPEATS * amount / (1000 * (time.perf_counter() - start))


@cache
def rates(dtype: torch.dtype) -> tuple[float, float, float]:
    """Of operations, of bytes through the GPU's memory, and of bytes from the host."""
    torch.backends.cuda.matmul.allow_tf32 = False
    side = 8192
    matrix = torch.randn(side, side, device="cuda", dtype=dtype)
    copy, pinned = torch.empty_like(matrix), matrix.cpu().pin_memory()
    return (
        rate(2 * side**3, lambda: matrix @ matrix),
        rate(2 * matrix.nbytes, lambda: copy.copy_(matrix)),
        rate(matrix.nbytes, lambda: copy.copy_(pinned, non_blocking=True)),
    )


def bound_ms(work: Work, dtype: torch.dtype) -> float:
    """The transfers, and then the longer of the arithmetic and of reading the weights once."""
    arithmetic, memory, bus = rates(dtype)
    compute = max(work.operations / arithmetic, work.weights * dtype.itemsize / memory)
    return work.transferred_bytes / bus + compute
