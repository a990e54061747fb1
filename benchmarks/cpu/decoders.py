"""Times a language model and Whisper in Tandem, ONNX Runtime and llama.cpp, taking turns.

Each turn is a process of its own, so that its peak memory is that of one runtime.
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

PROMPT_PART = 128
TIMED_TOKENS = 24
# About as many as 30 seconds of speech have. The time does not depend on which they are.
WHISPER_TOKENS = 100

Tensors = dict[str, Any]


class Session(NamedTuple):
    inputs: list[str]
    run: Callable[[Tensors], Tensors]


class Stream(NamedTuple):
    feed: Callable[[list[int]], object]
    reset: Callable[[], object]


def open_session(runtime: str, file: Path, threads: int) -> Session:
    if runtime == "tandem":
        import tandem

        model = tandem.load(file, devices="cpu", threads=threads)
        return Session([port.name for port in model.inputs], model.run)
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    names = [port.name for port in session.get_outputs()]
    return Session(
        [port.name for port in session.get_inputs()],
        lambda feed: dict(zip(names, session.run(None, feed), strict=True)),
    )


def as_past(outputs: Tensors) -> Tensors:
    return {name.replace("present", "past_key_values"): x for name, x in outputs.items()}


def token_inputs(tokens: list[int], past: int) -> Tensors:
    end = past + len(tokens)
    return {
        "input_ids": np.array([tokens]),
        "attention_mask": np.ones((1, end), np.int64),
        "position_ids": np.arange(past, end)[None],
    }


def empty_cache(folder: Path) -> Any:  # noqa: ANN401
    if (folder / "genai_config.json").exists():
        sizes = json.loads((folder / "genai_config.json").read_text())["model"]["decoder"]
        return np.zeros((1, sizes["num_key_value_heads"], 0, sizes["head_size"]), np.float32)
    sizes = json.loads((folder / "config.json").read_text())
    head_size = sizes["hidden_size"] // sizes["num_attention_heads"]
    return np.zeros((1, sizes["num_key_value_heads"], 0, head_size), np.float32)


def plain_loop(runtime: str, folder: Path, threads: int) -> Stream:
    """Feeds each call's outputs back."""
    session = open_session(runtime, folder / "model.onnx", threads)
    empty = empty_cache(folder)
    state: Tensors = {}

    def feed(tokens: list[int]) -> object:
        given = state | token_inputs(tokens, state.get("past_key_values.0.key", empty).shape[2])
        state.update(
            as_past(session.run({name: given.get(name, empty) for name in session.inputs}))
        )
        return state.pop("logits")[0, -1].argmax()

    return Stream(feed, state.clear)


def tandem_context(folder: Path, threads: int, capacity: int) -> Stream:
    import tandem

    model = tandem.load(folder / "model.onnx", devices="cpu", threads=threads)
    context = model.context(capacity=capacity)

    def feed(tokens: list[int]) -> object:
        given = token_inputs(tokens, context.length)
        return context(*(given[port.name] for port in context.inputs))[0, -1].argmax()

    return Stream(feed, context.reset)


def genai_generator(folder: Path, threads: int, capacity: int) -> Stream:
    import onnxruntime_genai as genai

    config = genai.Config(str(folder))
    session = {"session_options": {"intra_op_num_threads": threads}}
    config.overlay(json.dumps({"model": {"decoder": session}}))
    model = genai.Model(config)
    parameters = genai.GeneratorParams(model)
    parameters.set_search_options(max_length=capacity)
    generator = genai.Generator(model, parameters)
    return Stream(generator.append_tokens, lambda: generator.rewind_to(0))


def llama_cpp(file: Path, threads: int, capacity: int, *, flash: bool) -> Stream:
    from llama_cpp import Llama

    model = Llama(
        str(file),
        n_ctx=capacity,
        n_batch=PROMPT_PART,
        n_threads=threads,
        n_threads_batch=threads,
        flash_attn=flash,
        verbose=False,
    )
    return Stream(model.eval, model.reset)


def milliseconds(call: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    call(*arguments)
    return (time.perf_counter() - start) * 1e3


def peak_megabytes() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def time_language_model(runtime: str, options: argparse.Namespace) -> dict[str, float]:
    capacity = max(options.lengths) + PROMPT_PART
    if runtime == "tandem-context":
        stream = tandem_context(options.folder, options.threads, capacity)
    elif runtime == "onnxruntime-genai":
        stream = genai_generator(options.folder, options.threads, capacity)
    elif runtime.startswith("llama.cpp"):
        stream = llama_cpp(options.gguf, options.threads, capacity, flash=runtime.endswith("flash"))
    else:
        stream = plain_loop(runtime, options.folder, options.threads)
    part = list(range(100, 100 + PROMPT_PART))
    for warm_up in (part, part[:2], part[:1]):
        stream.feed(warm_up)
    figures = {}
    for length in options.lengths:
        stream.reset()
        parts = [milliseconds(stream.feed, part) for _ in range(length // PROMPT_PART)]
        tokens = [milliseconds(stream.feed, [token]) for token in part[:TIMED_TOKENS]]
        figures[f"Prompt of {length}, ms"] = sum(parts)
        figures[f"Token after {length}, ms"] = statistics.median(tokens)
    return figures


def time_whisper(runtime: str, options: argparse.Namespace) -> dict[str, float]:
    sizes = json.loads((options.folder / "config.json").read_text())
    heads = sizes["decoder_attention_heads"]
    empty = np.zeros((1, heads, 0, sizes["d_model"] // heads), np.float32)
    features = np.random.default_rng(0).uniform(-1, 1, (1, sizes["num_mel_bins"], 3000))
    encoder = open_session(runtime, options.folder / "encoder_model.onnx", options.threads)
    decoder = open_session(runtime, options.folder / "decoder_model_merged.onnx", options.threads)
    state: Tensors = {}

    def encode() -> None:
        state.clear()
        heard = encoder.run({"input_features": features.astype(np.float32)})["last_hidden_state"]
        state.update(encoder_hidden_states=heard)

    def step(tokens: list[int]) -> object:
        has_cache = "logits" in state
        state.update(input_ids=np.array([tokens]), use_cache_branch=np.array([has_cache]))
        outputs = as_past(decoder.run({name: state.get(name, empty) for name in decoder.inputs}))
        state.update({name: x for name, x in outputs.items() if x.size != 0})
        return state["logits"][0, -1].argmax()

    for count in (2, WHISPER_TOKENS):  # The first pass warms up.
        encoding = milliseconds(encode)
        first = milliseconds(step, [1, 2, 3, 4])
        tokens = [milliseconds(step, [100 + i]) for i in range(count)]
    return {
        "Encoder, ms": encoding,
        "First token, ms": first,
        "Later token, ms": statistics.median(tokens),
        "All, ms": encoding + first + sum(tokens),
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python3 -m benchmarks.cpu.decoders", description=__doc__)
    parser.add_argument(
        "folder", type=Path, help="from Optimum or from onnxruntime-genai's builder"
    )
    parser.add_argument("--gguf", type=Path, help="the same model, for llama.cpp")
    parser.add_argument("--runtimes", nargs="+", help="by default, all that can run the files")
    parser.add_argument("--lengths", nargs="+", type=int, default=[128, 2048])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3, help="the best of these counts")
    parser.add_argument("--turn", help=argparse.SUPPRESS)
    options = parser.parse_args()
    is_whisper = (options.folder / "encoder_model.onnx").exists()
    if options.turn:
        figures = (time_whisper if is_whisper else time_language_model)(options.turn, options)
        print(json.dumps(figures | {"Peak memory, MiB": peak_megabytes()}))
        return

    possible = {
        "tandem-context": not is_whisper,
        "tandem": True,
        "onnxruntime": True,
        "onnxruntime-genai": (options.folder / "genai_config.json").exists(),
        "llama.cpp": options.gguf is not None,
        "llama.cpp-flash": options.gguf is not None,
    }
    runtimes = options.runtimes or [name for name, can_run in possible.items() if can_run]
    turns: dict[str, list[dict[str, float]]] = {runtime: [] for runtime in runtimes}
    for runtime in runtimes * options.rounds:
        command = [
            sys.executable,
            "-m",
            "benchmarks.cpu.decoders",
            *sys.argv[1:],
            "--turn",
            runtime,
        ]
        turns[runtime].append(json.loads(subprocess.check_output(command)))
    columns = list(turns[runtimes[0]][0])
    print("| Runtime |", *(f"{column} |" for column in columns))
    print("|---" * (len(columns) + 1) + "|")
    for runtime, results in turns.items():
        print(f"| {runtime} |", *(f"{min(r[column] for r in results):.4g} |" for column in columns))


if __name__ == "__main__":
    main()
