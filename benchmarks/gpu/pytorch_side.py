"""PyTorch's side of the GPU benchmark. It runs in worker processes, which keep their graphs."""

import json
import statistics
import time
from collections.abc import Callable
from copy import deepcopy
from dataclasses import asdict
from functools import cache

import numpy as np
import torch
from torch import nn

from benchmarks.gpu.bounds import count_work
from benchmarks.gpu.case import Case
from benchmarks.networks import NETWORKS, export

DTYPES = {"f32": torch.float32, "f16": torch.float16}

Network = Callable[[torch.Tensor], torch.Tensor]


def on_gpu(case: Case, x: torch.Tensor, layout: torch.memory_format) -> torch.Tensor:
    x = x.to("cuda", non_blocking=True)
    return x.to(DTYPES[case.precision], memory_format=layout) if x.is_floating_point() else x


class CapturedRun:
    """Upload, network and download as one CUDA graph, from pinned memory to pinned float32."""

    def __init__(self, case: Case, network: Network, layout: torch.memory_format) -> None:
        self.case, self.network, self.layout = case, network, layout
        self.input = NETWORKS[case.network].sample(case.batch).pin_memory()
        self.output = torch.empty(np.load(case.file("_expected.npy")).shape).pin_memory()
        self.stream = torch.cuda.Stream()
        with torch.cuda.stream(self.stream):
            for _ in range(2):
                self.enqueue()
        self.stream.synchronize()
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            self.enqueue()

    @torch.no_grad()
    def enqueue(self) -> None:
        x = on_gpu(self.case, self.input, self.layout)
        self.output.copy_(self.network(x).float(), non_blocking=True)

    def series(self, seconds: float) -> list[float]:
        times: list[float] = []
        end = time.perf_counter() + seconds
        with torch.cuda.stream(self.stream):
            while (start := time.perf_counter()) < end or not times:
                self.graph.replay()
                self.stream.synchronize()
                times.append(time.perf_counter() - start)
        return times

    def median_ms(self, seconds: float) -> float:
        self.series(seconds / 2)  # It wakes the GPU.
        return 1000 * statistics.median(self.series(seconds))


# What the process keeps from one of the following calls to the next.
models: dict[Case, dict[torch.memory_format, Network]] = {}
runs: dict[tuple[Case, str], CapturedRun] = {}


@cache
def created(network: str) -> nn.Module:
    return NETWORKS[network].create()


def count_modules(network: str) -> int:
    return len(list(created(network).modules()))


def load(case: Case, exports: bool) -> None:
    """With `exports`, it writes the network, its work, and its output in double precision."""
    torch.backends.cudnn.benchmark = False
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    network = NETWORKS[case.network]
    model, sample = deepcopy(created(case.network)).cuda(), network.sample(case.batch).cuda()
    layouts = [torch.contiguous_format] + [torch.channels_last] * (len(network.shape) == 3)
    dtype = DTYPES[case.precision]
    models[case] = {
        layout: deepcopy(model).to(dtype).to(memory_format=layout) for layout in layouts
    }
    # This loads the libraries. With the case's own shapes, cuDNN would keep the algorithms that it
    # picks here without a search, and so the export does without it.
    for layout, eager in models[case].items():
        eager(on_gpu(case, network.sample(case.batch + 1), layout))
    if not exports:
        return
    with torch.backends.cudnn.flags(enabled=False):
        export(model, sample, case.file(".onnx"))
    exact, x = model.double(), sample.double() if sample.is_floating_point() else sample
    np.save(case.file("_expected.npy"), exact(x).cpu().numpy())
    case.file("_work.json").write_text(json.dumps(asdict(count_work(exact, x))))
    torch.cuda.empty_cache()


def search_algorithms(case: Case) -> None:
    """cuDNN times each of them, but spends nearly all the while on the host."""
    torch.backends.cudnn.benchmark = True
    for layout, eager in models[case].items():
        eager(on_gpu(case, NETWORKS[case.network].sample(case.batch), layout))
    torch.cuda.synchronize()


def capture_faster_layout(case: Case) -> None:
    """It needs the GPU to itself."""
    captured = [CapturedRun(case, model, layout) for layout, model in models.pop(case).items()]
    runs[case, "pytorch"] = min(captured, key=lambda run: run.median_ms(0.01))


def capture_compiled(case: Case) -> None:
    eager = runs[case, "pytorch"]
    torch.compiler.reset()
    compiled = torch.compile(eager.network, fullgraph=True, dynamic=False)
    runs[case, "compiled"] = CapturedRun(case, compiled, eager.layout)


def median_ms(case: Case, side: str, seconds: float) -> float:
    return runs[case, side].median_ms(seconds)


def error(case: Case, side: str) -> float:
    return case.error(runs[case, side].output.numpy())
