"""Compares products with 4-bit weights in Tandem and in ONNX Runtime, for speed or for accuracy."""

import argparse
import statistics
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks.cpu.decoders import empty_cache, milliseconds, open_session, token_inputs

RUNTIMES = ["tandem", "onnxruntime"]
BLOCK = 32
WINDOW = 256


class Decoder(NamedTuple):
    name: str
    width: int
    keys_and_values: int
    hidden: int
    layers: int


# Each has more weights than a cache holds. The Llama has 16 layers, of which these are a part.
DECODERS = [Decoder("SmolLM2-135M", 576, 384, 1536, 30), Decoder("Llama 1B", 2048, 1024, 8192, 4)]


def write_products(decoder: Decoder, accuracy_level: int, file: Path) -> int:
    """Writes the decoder's layers without attention and norms, and gives the number of weights."""
    random = np.random.default_rng(0)
    nodes: list[onnx.NodeProto] = []
    stored: list[onnx.TensorProto] = []
    counts = []

    def add(op: str, *inputs: str, **attributes: int) -> str:
        domain = "com.microsoft" if attributes else ""
        name = f"v{len(nodes)}"
        nodes.append(helper.make_node(op, inputs, [name], None, None, domain, None, **attributes))
        return name

    def constant(content: np.ndarray) -> str:
        name = f"c{len(stored)}"
        stored.append(numpy_helper.from_array(content, name))
        return name

    def product(x: str, depth: int, columns: int) -> str:
        counts.append(depth * columns)
        numbers = random.integers(0, 256, (columns, depth // BLOCK, BLOCK // 2), np.uint8)
        scales = random.uniform(-0.1, 0.1, numbers.shape[:2]) / np.sqrt(depth)
        operands = [x, constant(numbers), constant(scales.astype(np.float32))]
        sizes = {"K": depth, "N": columns, "block_size": BLOCK}
        return add("MatMulNBits", *operands, bits=4, accuracy_level=accuracy_level, **sizes)

    x, width = "x", decoder.width
    bounds = [constant(np.array([number])) for number in (0, width, 1)]
    for _ in range(decoder.layers):
        queries = add("Slice", product(x, width, width + decoder.keys_and_values), *bounds)
        x = add("Add", x, product(queries, width, width))
        gate = product(x, width, decoder.hidden)
        gated = add(
            "Mul", add("Mul", gate, add("Sigmoid", gate)), product(x, width, decoder.hidden)
        )
        x = add("Add", x, product(gated, decoder.hidden, width))
    ports = [
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["rows", width])]
        for name in ("x", x)
    ]
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(nodes, "products", ports[0], ports[1], stored)
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), file)
    return sum(counts)


def time_products(decoder: Decoder, accuracy_level: int, threads: int, file: Path) -> None:
    weights = write_products(decoder, accuracy_level, file)
    rows = {1: 25, 128: 2}  # With the number of runs in a round.
    times: dict[tuple[str, int], list[float]] = {}
    for runtime in RUNTIMES * 2:
        # One session at a time, since the idle threads of each spin for a while.
        session = open_session(runtime, file, threads)
        for count, runs in rows.items():
            feed = {"x": np.random.default_rng(0).normal(size=(count, decoder.width)).astype("f")}
            session.run(feed)
            taken = [milliseconds(session.run, feed) for _ in range(runs)]
            times.setdefault((runtime, count), []).extend(taken)
        del session
    for count in rows:
        ours, theirs = (statistics.median(times[runtime, count]) for runtime in RUNTIMES)
        print(
            f"| {decoder.name} | {'8-bit' if accuracy_level == 4 else 'float32'} | {count} "
            f"| {ours:.3g} | {theirs:.3g} | {theirs / ours:.2f}x "
            f"| {2 * count * weights / ours / 1e6:.0f} |",
            flush=True,
        )


def perplexity(runtime: str, folder: Path, text: str, threads: int) -> float:
    from tokenizers import Tokenizer

    tokens = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids
    session = open_session(runtime, folder / "model.onnx", threads)
    losses = []
    for first in range(0, len(tokens) - WINDOW, WINDOW):
        given = token_inputs(tokens[first : first + WINDOW], 0)
        feed = {name: given.get(name, empty_cache(folder)) for name in session.inputs}
        logits = session.run(feed)["logits"][0]
        logits = logits - logits.max(axis=1, keepdims=True)
        chosen = logits[np.arange(WINDOW), tokens[first + 1 : first + WINDOW + 1]]
        losses.append(np.log(np.exp(logits).sum(axis=1)) - chosen)
    return float(np.exp(np.mean(losses)))


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python3 -m benchmarks.cpu.block_weights", description=__doc__
    )
    parser.add_argument("--perplexity", nargs=2, type=Path, metavar=("FOLDER", "TEXT"))
    parser.add_argument("--accuracy-levels", nargs="+", type=int, default=[4, 0])
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    if options.perplexity:
        folder, text = options.perplexity
        for runtime in RUNTIMES:
            print(
                f"{runtime}: {perplexity(runtime, folder, text.read_text(), options.threads):.3f}"
            )
        return
    print("| Shapes | Input | Rows | Tandem, ms | ONNX Runtime, ms | Speed | GOP/s |")
    print("|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        for level in options.accuracy_levels:
            for i, decoder in enumerate(DECODERS):
                time_products(decoder, level, options.threads, Path(scratch) / f"{level}-{i}.onnx")


if __name__ == "__main__":
    main()
