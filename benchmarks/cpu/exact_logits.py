"""Compares a float32 Llama's logits in Tandem and in ONNX Runtime with those of float64."""

import argparse
import json
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from benchmarks.cpu.decoders import as_past, empty_cache, open_session, token_inputs


def exact_logits(folder: Path, tokens: list[int]) -> np.ndarray:
    sizes = json.loads((folder / "genai_config.json").read_text())["model"]["decoder"]
    heads, key_heads = sizes["num_attention_heads"], sizes["num_key_value_heads"]
    graph = onnx.load(folder / "model.onnx").graph
    stored = {tensor.name: tensor for tensor in graph.initializer}
    values = {"input_ids": np.array(tokens)}

    def read(name: str) -> np.ndarray:
        return values[name] if name in values else numpy_helper.to_array(stored[name]).astype("d")

    def attend(projected: np.ndarray, cosines: np.ndarray, sines: np.ndarray) -> np.ndarray:
        y = projected.reshape(len(tokens), heads + 2 * key_heads, -1).swapaxes(0, 1)
        a, b = np.split(y[: heads + key_heads], 2, axis=-1)
        cosines, sines = cosines[: len(tokens)], sines[: len(tokens)]
        turned = np.concatenate([a * cosines - b * sines, a * sines + b * cosines], axis=-1)
        keys, weighed = (x.repeat(heads // key_heads, 0) for x in (turned[heads:], y[-key_heads:]))
        weights = turned[:heads] @ keys.swapaxes(1, 2) / np.sqrt(y.shape[-1])
        weights = np.tril(np.exp(weights - weights.max(axis=-1, keepdims=True)))
        averages: np.ndarray = weights / weights.sum(axis=-1, keepdims=True) @ weighed
        return averages.swapaxes(0, 1).reshape(len(tokens), -1)

    for node in graph.node:
        op, names = node.op_type, node.input
        if "attn_mask" in node.name or op == "Constant":
            continue
        if op.endswith("LayerNormalization"):
            x = values[node.output[-1]] = sum(map(read, names[1:-1]), read(names[0]))
            epsilon = next(item.f for item in node.attribute if item.name == "epsilon")
            y = x / np.sqrt((x * x).mean(axis=-1, keepdims=True) + epsilon) * read(names[-1])
        elif op == "GroupQueryAttention":
            y = attend(read(names[0]), read(names[7]), read(names[8]))
        else:
            y = {
                "Gather": lambda table, rows: table[rows],
                "Transpose": np.transpose,
                "MatMul": np.matmul,
                "Mul": np.multiply,
                "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
            }[op](*map(read, names))  # type: ignore[operator]
        values[node.output[0]] = y
    return values["logits"]


def logits_in(runtime: str, folder: Path, tokens: list[int]) -> dict[str, np.ndarray]:
    session, empty = open_session(runtime, folder / "model.onnx", 1), empty_cache(folder)

    def feed(part: list[int], past: int, state: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        given = state | token_inputs(part, past)
        return as_past(session.run({name: given.get(name, empty) for name in session.inputs}))

    state: dict[str, np.ndarray] = {}
    rows = [(state := feed([token], i, state))["logits"][0, 0] for i, token in enumerate(tokens)]
    whole = feed(tokens, 0, {})["logits"][0]
    return {f"{runtime}, as a prompt": whole, f"{runtime}, token by token": np.array(rows)}


def main() -> None:
    from tokenizers import Tokenizer

    parser = argparse.ArgumentParser(
        prog="python3 -m benchmarks.cpu.exact_logits", description=__doc__
    )
    parser.add_argument("folder", type=Path, help="from onnxruntime-genai's builder, in fp32")
    parser.add_argument("text", type=Path)
    parser.add_argument("--tokens", type=int, default=32)
    options = parser.parse_args()
    tokenizer = Tokenizer.from_file(str(options.folder / "tokenizer.json"))
    tokens = tokenizer.encode(options.text.read_text()).ids[: options.tokens]
    results = {"float64": exact_logits(options.folder, tokens)}
    for runtime in ("onnxruntime", "tandem"):
        results |= logits_in(runtime, options.folder, tokens)
    print(f"The largest logit is {np.abs(results['float64']).max():.1f}. The largest differences:")
    print("| |", *(f"{name} |" for name in results))
    print("|---" * (len(results) + 1) + "|")
    for name, logits in results.items():
        print(f"| {name} |", *(f"{np.abs(logits - x).max():.1e} |" for x in results.values()))


if __name__ == "__main__":
    main()
