"""Writes a Llama with random 4-bit weights, as onnxruntime-genai's builder would, and as GGUF."""

import argparse
import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

BLOCK = 32
HEAD_SIZE = 64
POSITIONS = 4096
EPSILON = 1e-5


class Llama(NamedTuple):
    layers: int
    heads: int
    key_heads: int
    hidden: int
    words: int

    @property
    def width(self) -> int:
        return self.heads * HEAD_SIZE


# The sizes of SmolLM2-135M and of Llama 3.2 1B. Both use their embeddings for the logits too.
LLAMAS = {"smollm2": Llama(30, 9, 3, 1536, 49152), "llama-1b": Llama(16, 32, 8, 8192, 128256)}


def random_blocks(random: np.random.Generator, columns: int, depth: int) -> tuple[Any, Any]:
    """The numbers and scales of a matrix that keeps the size of what it multiplies."""
    numbers = np.frombuffer(random.bytes(columns * depth // 2), np.uint8)
    scales = random.uniform(-0.3, 0.3, (columns, depth // BLOCK)) / np.sqrt(depth)
    return numbers.reshape(columns, depth // BLOCK, BLOCK // 2), scales.astype(np.float32)


class GraphWriter:
    def __init__(self, accuracy_level: int) -> None:
        self.accuracy_level = accuracy_level
        self.random = np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.stored: list[onnx.TensorProto] = []

    def add(self, op: str, *inputs: str, outputs: list[str] | None = None, **given: Any) -> str:  # noqa: ANN401
        name = f"{op}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, outputs or [name], name, **given))
        return outputs[0] if outputs else name

    def constant(self, content: np.ndarray) -> str:
        self.stored.append(numpy_helper.from_array(content, f"constant_{len(self.stored)}"))
        return str(self.stored[-1].name)

    def weights(self, depth: int, columns: int) -> list[str]:
        return [self.constant(part) for part in random_blocks(self.random, columns, depth)]

    def product(self, x: str, depth: int, columns: int, weights: list[str] | None = None) -> str:
        sizes = {"K": depth, "N": columns, "bits": 4, "block_size": BLOCK}
        settings: dict[str, Any] = sizes | {"accuracy_level": self.accuracy_level}
        operands = weights or self.weights(depth, columns)
        return self.add("MatMulNBits", x, *operands, domain="com.microsoft", **settings)

    def normalised(self, x: str, added: str | None, width: int) -> tuple[str, str]:
        """Also gives the sum of the two."""
        scale = self.constant(self.random.uniform(0.5, 1.5, width).astype(np.float32))
        if added is None:
            return self.add("SimplifiedLayerNormalization", x, scale, epsilon=EPSILON), x
        names = [f"normalised_{len(self.nodes)}", "", "", f"sum_{len(self.nodes)}"]
        op = "SkipSimplifiedLayerNormalization"
        self.add(op, x, added, scale, outputs=names, domain="com.microsoft", epsilon=EPSILON)
        return names[0], names[3]


def write_layers(llama: Llama, g: GraphWriter) -> None:
    one = g.constant(np.array([1]))
    count = g.add("ReduceSum", "attention_mask", one, keepdims=0)
    last = g.add("Cast", g.add("Sub", count, one), to=TensorProto.INT32)
    length = g.add("Gather", g.add("Shape", "attention_mask"), g.constant(np.array(1)))
    total = g.add("Cast", length, to=TensorProto.INT32)
    angles = np.outer(np.arange(POSITIONS), 1e4 ** -np.linspace(0, 1, HEAD_SIZE // 2, False))
    tables = [g.constant(turn(angles).astype(np.float32)) for turn in (np.cos, np.sin)]
    width, microsoft = llama.width, "com.microsoft"
    embeddings = g.weights(width, llama.words)
    rows = g.add("Reshape", embeddings[0], g.constant(np.array([llama.words, width // 2])))
    operands = [rows, "input_ids", embeddings[1]]
    x = g.add("GatherBlockQuantized", *operands, domain=microsoft, bits=4, block_size=BLOCK)
    added = None
    for i in range(llama.layers):
        y, x = g.normalised(x, added, width)
        y = g.product(y, width, width + 2 * llama.key_heads * HEAD_SIZE)
        y = g.add(
            "GroupQueryAttention",
            *[y, "", "", f"past_key_values.{i}.key", f"past_key_values.{i}.value"],
            *[last, total, *tables],
            outputs=[f"attended_{i}", f"present.{i}.key", f"present.{i}.value"],
            domain=microsoft,
            num_heads=llama.heads,
            kv_num_heads=llama.key_heads,
            do_rotary=1,
        )
        y, x = g.normalised(x, g.product(y, width, width), width)
        gate = g.product(y, width, llama.hidden)
        gate = g.add("Mul", gate, g.add("Sigmoid", gate))
        added = g.product(
            g.add("Mul", gate, g.product(y, width, llama.hidden)), llama.hidden, width
        )
    g.product(g.normalised(x, added, width)[0], width, llama.words, embeddings)
    g.nodes[-1].output[0] = "logits"


def write_onnx(llama: Llama, folder: Path, accuracy_level: int) -> None:
    g = GraphWriter(accuracy_level)
    write_layers(llama, g)
    port = helper.make_tensor_value_info
    caches = [f"{i}.{kind}" for i in range(llama.layers) for kind in ("key", "value")]

    def cache_ports(prefix: str, length: str) -> list[onnx.ValueInfoProto]:
        shape: list[int | str] = ["batch", llama.key_heads, length, HEAD_SIZE]
        return [port(f"{prefix}.{cache}", TensorProto.FLOAT, shape) for cache in caches]

    inputs = [
        port("input_ids", TensorProto.INT64, ["batch", "new"]),
        port("attention_mask", TensorProto.INT64, ["batch", "total"]),
        *cache_ports("past_key_values", "past"),
    ]
    logits = port("logits", TensorProto.FLOAT, ["batch", "new", llama.words])
    outputs = [logits, *cache_ports("present", "total")]
    graph = helper.make_graph(g.nodes, "llama", inputs, outputs, g.stored)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.onnx.data").unlink(missing_ok=True)
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location="model.onnx.data")
    decoder = {
        "filename": "model.onnx",
        "head_size": HEAD_SIZE,
        "hidden_size": llama.width,
        "num_attention_heads": llama.heads,
        "num_hidden_layers": llama.layers,
        "num_key_value_heads": llama.key_heads,
    }
    about = {"type": "llama", "context_length": POSITIONS, "vocab_size": llama.words}
    tokens = {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 2}
    config = {"model": about | tokens | {"decoder": decoder}, "search": {}}
    (folder / "genai_config.json").write_text(json.dumps(config))


def write_gguf(llama: Llama, file: Path) -> None:
    """With other random weights of the same sizes, all in Q4_0, and no tokeniser."""
    import gguf

    writer = gguf.GGUFWriter(file, "llama")
    writer.add_context_length(POSITIONS)
    writer.add_embedding_length(llama.width)
    writer.add_block_count(llama.layers)
    writer.add_feed_forward_length(llama.hidden)
    writer.add_head_count(llama.heads)
    writer.add_head_count_kv(llama.key_heads)
    writer.add_layer_norm_rms_eps(EPSILON)
    writer.add_vocab_size(llama.words)
    writer.add_tokenizer_model("none")
    random = np.random.default_rng(0)
    width, keys = llama.width, llama.key_heads * HEAD_SIZE
    matrices = {"token_embd": (llama.words, width)}
    norms = ["output_norm"]
    for i in range(llama.layers):
        rows = {"attn_q": width, "attn_k": keys, "attn_v": keys, "attn_output": width}
        rows |= {"ffn_gate": llama.hidden, "ffn_up": llama.hidden}
        matrices |= {f"blk.{i}.{name}": (count, width) for name, count in rows.items()}
        matrices[f"blk.{i}.ffn_down"] = (width, llama.hidden)
        norms += [f"blk.{i}.attn_norm", f"blk.{i}.ffn_norm"]
    for name in norms:
        writer.add_tensor(f"{name}.weight", np.ones(width, np.float32))
    for name, (columns, depth) in matrices.items():
        numbers, scales = random_blocks(random, columns, depth)
        blocks = np.concatenate([scales.astype(np.float16)[..., None].view(np.uint8), numbers], 2)
        kind = gguf.GGMLQuantizationType.Q4_0
        writer.add_tensor(f"{name}.weight", blocks.reshape(columns, -1), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python3 -m benchmarks.random_llama", description=__doc__)
    parser.add_argument("sizes", choices=LLAMAS)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--gguf", type=Path, help="also write this file, for llama.cpp")
    parser.add_argument("--accuracy-level", type=int, default=4, help="0 computes in float32")
    options = parser.parse_args()
    write_onnx(LLAMAS[options.sizes], options.folder, options.accuracy_level)
    if options.gguf:
        write_gguf(LLAMAS[options.sizes], options.gguf)


if __name__ == "__main__":
    main()
