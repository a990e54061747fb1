"""One side of benchmarks.gpu.tokens: a Llama in PyTorch in f16, with a static cache.

A layer is compiled once, and all the layers of a token are replayed as one CUDA graph.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.random_llama import EPSILON, HEAD_SIZE, LLAMAS, POSITIONS, Llama

TIMED_TOKENS = 64
DEVICE = "cuda"


def random_tensor(*shape: int) -> Tensor:
    tensor: Tensor = torch.randn(shape, device=DEVICE, dtype=torch.float16) / shape[-1] ** 0.5
    return tensor


def normalised(x: Tensor, scale: Tensor) -> Tensor:
    wide = x.float()
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + EPSILON)).half() * scale


class Decoder:
    def __init__(self, llama: Llama, *, fuses_attention: bool) -> None:
        self.llama = llama
        self.fuses_attention = fuses_attention
        width, hidden = llama.width, llama.hidden
        all_heads = width + 2 * llama.key_heads * HEAD_SIZE
        shapes = [(width,), (all_heads, width), (width, width)]
        shapes += [(width,), (hidden, width), (hidden, width), (width, hidden)]
        self.layers = [[random_tensor(*shape) for shape in shapes] for _ in range(llama.layers)]
        self.embeddings = random_tensor(llama.words, width)
        self.scale = random_tensor(width)
        self.angles = random_tensor(POSITIONS, 2, HEAD_SIZE // 2)

    def layer(
        self, given: list[Tensor], weights: list[Tensor], cache: list[Tensor]
    ) -> list[Tensor]:
        """Leaves the last residual sum to the next layer, which fuses it with its normalisation."""
        x, added, position, angles, mask = given
        first_scale, projections, mixing, second_scale, gate, up, down = weights
        heads, key_heads = self.llama.heads, self.llama.key_heads
        x = x + added
        y = functional.linear(normalised(x, first_scale), projections).view(-1, HEAD_SIZE)
        a, b = y[: heads + key_heads].chunk(2, -1)
        turned = torch.cat([a * angles[0] - b * angles[1], a * angles[1] + b * angles[0]], -1)
        keys, values = cache
        keys[:, position] = turned[heads:, None]
        values[:, position] = y[heads + key_heads :, None]
        # The heads of a group are the queries of one, so that no key is repeated.
        queries = turned[:heads].view(key_heads, -1, HEAD_SIZE)
        if self.fuses_attention:
            y = functional.scaled_dot_product_attention(
                queries[None], keys[None], values[None], mask[None, None, None]
            )
        else:
            y = (queries @ keys.mT * HEAD_SIZE**-0.5 + mask).softmax(-1) @ values
        x = x + functional.linear(y.reshape(1, -1), mixing)
        y = normalised(x, second_scale)
        y = functional.silu(functional.linear(y, gate)) * functional.linear(y, up)
        return [x, functional.linear(y, down), position, angles, mask]

    def start(self, token: Tensor, position: Tensor, capacity: int) -> list[Tensor]:
        x = self.embeddings[token]
        is_ahead = torch.arange(capacity, device=DEVICE) > position
        mask = torch.where(is_ahead, -torch.inf, 0).half()
        return [x, torch.zeros_like(x), position, self.angles[position][0], mask]

    def finish(self, x: Tensor, added: Tensor) -> Tensor:
        return functional.linear(normalised(x + added, self.scale), self.embeddings).argmax(-1)

    def timer(self, length: int, mode: dict[str, str | int | bool]) -> Callable[[], float]:
        """Gives a function that times the tokens after so many."""
        start, layer, finish = (
            torch.compile(part, fullgraph=True, dynamic=False, options=mode)
            for part in (self.start, self.layer, self.finish)
        )
        capacity = length + TIMED_TOKENS
        shape = (self.llama.key_heads, capacity, HEAD_SIZE)
        caches = [[random_tensor(*shape), random_tensor(*shape)] for _ in self.layers]
        token, position = (torch.zeros(1, dtype=torch.int64, device=DEVICE) for _ in range(2))

        def step() -> None:
            state = start(token, position, capacity)
            for weights, cache in zip(self.layers, caches, strict=True):
                state = layer(state, weights, cache)
            token.copy_(finish(state[0], state[1]))
            position.add_(1)

        for _ in range(2):
            step()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            step()

        def time_tokens(_kept_alive: object = caches) -> float:
            position.fill_(length)
            times = []
            for _ in range(TIMED_TOKENS):
                begin = time.perf_counter()
                graph.replay()
                token.item()
                times.append(time.perf_counter() - begin)
            return statistics.median(times) * 1e3

        return time_tokens


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", choices=LLAMAS)
    parser.add_argument("form", choices=["sdpa", "products", "tuned"])
    parser.add_argument("lengths", nargs="+", type=int)
    options = parser.parse_args()
    decoder = Decoder(LLAMAS[options.sizes], fuses_attention=options.form == "sdpa")
    # This also turns the products with one row into kernels that fuse with their neighbours.
    mode: dict[str, str | int | bool] = {"coordinate_descent_tuning": options.form == "tuned"}
    with torch.no_grad():
        timers = {length: decoder.timer(length, mode) for length in options.lengths}
        print("ready", flush=True)
        for line in sys.stdin:
            print(timers[int(line)](), flush=True)


if __name__ == "__main__":
    main()
