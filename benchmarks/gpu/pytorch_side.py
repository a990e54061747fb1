"""PyTorch's side of the GPU benchmark. Each network has a process, which keeps its graphs."""

import json
import statistics
import time
from collections.abc import Callable
from copy import deepcopy
from dataclasses import asdict

import numpy as np
import torch

from benchmarks.gpu.bounds import count_work
from benchmarks.gpu.case import Case, Figures
from benchmarks.networks import NETWORKS

DTYPES = {"f32": torch.float32, "f16": torch.float16}

Network = Callable[[torch.Tensor], torch.Tensor]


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
        x = self.input.to("cuda", non_blocking=True)
        if x.is_floating_point():
            x = x.to(DTYPES[self.case.precision], memory_format=self.layout)
        self.output.copy_(self.network(x).float(), non_blocking=True)

    def measure(self) -> Figures:
        """The first half of the runs warms the GPU up."""
        times = []
        end = time.perf_counter() + 2 * self.case.seconds
        with torch.cuda.stream(self.stream):
            while (start := time.perf_counter()) < end:
                self.graph.replay()
                self.stream.synchronize()
                times.append(time.perf_counter() - start)
        median_ms = 1000 * statistics.median(times[len(times) // 2 :])
        return {"median_ms": median_ms, "error": self.case.error(self.output.numpy())}


# What the process keeps from one of the following calls to the next.
models: dict[torch.memory_format, Network] = {}
runs: dict[str, CapturedRun] = {}


def load(case: Case) -> None:
    """Also writes the network's work, and its output in double precision."""
    runs.clear()
    torch.compiler.reset()
    torch.backends.cudnn.benchmark = False
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    network = NETWORKS[case.network]
    model, sample = network.create().cuda(), network.sample(case.batch).cuda()
    layouts = [torch.contiguous_format] + [torch.channels_last] * (len(network.shape) == 3)
    dtype = DTYPES[case.precision]
    for layout in layouts:
        models[layout] = deepcopy(model).to(dtype).to(memory_format=layout)
    # In any other precision, cuDNN would keep the algorithms that it picks here without a search.
    exact, x = model.double(), sample.double() if sample.is_floating_point() else sample
    np.save(case.file("_expected.npy"), exact(x).cpu().numpy())
    case.file("_work.json").write_text(json.dumps(asdict(count_work(exact, x))))


def measure_eager(case: Case) -> Figures:
    """It needs the GPU to itself, also for cuDNN's search."""
    torch.backends.cudnn.benchmark = True
    captured = [CapturedRun(case, model, layout) for layout, model in models.items()]
    timed = [(run.measure(), run) for run in captured]
    figures, runs["eager"] = min(timed, key=lambda pair: pair[0]["median_ms"])
    return figures


def compile_faster_layout(case: Case) -> None:
    compiled = torch.compile(runs["eager"].network, fullgraph=True, dynamic=False)
    runs["compiled"] = CapturedRun(case, compiled, runs["eager"].layout)


def measure_compiled(_: Case) -> Figures:
    return runs["compiled"].measure()
