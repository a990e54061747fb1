"""Times a language model and Whisper in Tandem, ONNX Runtime and llama.cpp, taking turns.

Each runtime has a process of its own, so that the peak memory is its alone.
"""

import argparse
import json
import re
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.side import Side

PROMPT_PART = 128
TIMED_TOKENS = 16
# About as many as 30 seconds of speech have. The time does not depend on which they are.
WHISPER_TOKENS = 100

Tensors = dict[str, Any]
Figures = dict[str, float]


class Session(NamedTuple):
    inputs: list[str]
    run: Callable[[Tensors], Tensors]


class Stream(NamedTuple):
    feed: Callable[[list[int]], object]
    rewind: Callable[[int], object]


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

    def rewind(length: int) -> None:
        state.update({name: cache[:, :, :length].copy() for name, cache in state.items()})

    return Stream(feed, rewind)


def tandem_context(folder: Path, threads: int, capacity: int) -> Stream:
    import tandem

    model = tandem.load(folder / "model.onnx", devices="cpu", threads=threads)
    context = model.context(capacity=capacity)

    def feed(tokens: list[int]) -> object:
        given = token_inputs(tokens, context.length)
        return context(*(given[port.name] for port in context.inputs))[0, -1].argmax()

    return Stream(feed, context.truncate)


def genai_generator(folder: Path, threads: int, capacity: int) -> Stream:
    import onnxruntime_genai as genai

    config = genai.Config(str(folder))
    session = {"session_options": {"intra_op_num_threads": threads}}
    config.overlay(json.dumps({"model": {"decoder": session}}))
    model = genai.Model(config)
    parameters = genai.GeneratorParams(model)
    parameters.set_search_options(max_length=capacity)
    generator = genai.Generator(model, parameters)
    return Stream(generator.append_tokens, generator.rewind_to)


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
    return Stream(model.eval, lambda length: setattr(model, "n_tokens", length))


def milliseconds(call: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    call(*arguments)
    return (time.perf_counter() - start) * 1e3


def peak_mebibytes() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def language_model_turn(runtime: str, options: argparse.Namespace) -> Callable[[], Figures]:
    """A turn times the last part of the prompt, and the tokens after it."""
    capacity = options.length + PROMPT_PART
    if runtime == "tandem-context":
        stream = tandem_context(options.folder, options.threads, capacity)
    elif runtime == "onnxruntime-genai":
        stream = genai_generator(options.folder, options.threads, capacity)
    elif runtime.startswith("llama.cpp"):
        stream = llama_cpp(options.gguf, options.threads, capacity, flash=runtime.endswith("flash"))
    else:
        stream = plain_loop(runtime, options.folder, options.threads)
    part = list(range(100, 100 + PROMPT_PART))
    for _ in range(options.length // PROMPT_PART):
        stream.feed(part)
    stream.feed(part[:1])

    def turn() -> Figures:
        stream.rewind(options.length - PROMPT_PART)
        prompt = milliseconds(stream.feed, part)
        tokens = [milliseconds(stream.feed, [token]) for token in part[:TIMED_TOKENS]]
        return {"Prompt's last part, ms": prompt, "Token, ms": statistics.median(tokens)}

    return turn


def whisper_turn(runtime: str, options: argparse.Namespace) -> Callable[[], Figures]:
    sizes = json.loads((options.folder / "config.json").read_text())
    heads = sizes["decoder_attention_heads"]
    empty = np.zeros((1, heads, 0, sizes["d_model"] // heads), np.float32)
    features = np.random.default_rng(0).uniform(-1, 1, (1, sizes["num_mel_bins"], 3000))
    library = runtime.removesuffix("-context")
    encoder = open_session(library, options.folder / "encoder_model.onnx", options.threads)
    file, context = options.folder / "decoder_model_merged.onnx", None
    if library == runtime:
        decoder = open_session(library, file, options.threads)
    else:
        import tandem

        context = tandem.load(file, devices="cpu", threads=options.threads).context()
        decoder = Session([port.name for port in context.inputs], context.run)
    state: Tensors = {}

    def encode() -> None:
        state.clear()
        if context is not None:
            context.reset()
        heard = encoder.run({"input_features": features.astype(np.float32)})["last_hidden_state"]
        state.update(encoder_hidden_states=heard)

    def step(tokens: list[int]) -> object:
        has_cache = "logits" in state
        state.update(input_ids=np.array([tokens]), use_cache_branch=np.array([has_cache]))
        outputs = as_past(decoder.run({name: state.get(name, empty) for name in decoder.inputs}))
        state.update({name: x for name, x in outputs.items() if x.size != 0})
        return state["logits"][0, -1].argmax()

    def turn(count: int = WHISPER_TOKENS) -> Figures:
        encoding = milliseconds(encode)
        first = milliseconds(step, [1, 2, 3, 4])
        tokens = [milliseconds(step, [100 + i]) for i in range(count)]
        return {
            "Encoder, ms": encoding,
            "First token, ms": first,
            "Later token, ms": statistics.median(tokens),
            "All, ms": encoding + first + sum(tokens),
        }

    turn(2)
    return turn


def is_whisper(folder: Path) -> bool:
    return (folder / "encoder_model.onnx").exists()


def serve(options: argparse.Namespace) -> None:
    interpreter = peak_mebibytes()
    prepare = whisper_turn if is_whisper(options.folder) else language_model_turn
    turn = prepare(options.serve, options)
    print("ready", flush=True)
    for _ in sys.stdin:
        print(json.dumps(turn() | {"Peak MiB": peak_mebibytes() - interpreter}), flush=True)


def start_sides(options: argparse.Namespace) -> dict[str, Side]:
    possible = {
        "tandem-context": True,
        "tandem": True,
        "onnxruntime": True,
        "onnxruntime-genai": (options.folder / "genai_config.json").exists(),
        "llama.cpp": options.gguf is not None,
        "llama.cpp-flash": options.gguf is not None,
    }
    command = [sys.executable, "-m", "benchmarks.cpu.decoders", *sys.argv[1:], "--serve"]
    sides = {}
    for runtime in options.runtimes or [name for name, can_run in possible.items() if can_run]:
        sides[runtime] = Side(*command, runtime)
        sides[runtime].answer()
    return sides


def take_turns(sides: dict[str, Side], rounds: int) -> None:
    turns: dict[str, list[Figures]] = {runtime: [] for runtime in sides}
    for runtime in list(sides) * rounds:
        turns[runtime].append(json.loads(sides[runtime].answer("go")))
        time.sleep(0.05)  # Its idle threads spin for a while.
    columns = list(turns[next(iter(sides))][0])
    print("| Runtime |", *(f"{column} |" for column in columns))
    print("|---" * (len(columns) + 1) + "|")
    for runtime, results in turns.items():
        medians = [statistics.median(result[column] for result in results) for column in columns]
        print(f"| {runtime} |", *(f"{median:.4g} |" for median in medians))
        sides[runtime].close()


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python3 -m benchmarks.cpu.decoders", description=__doc__)
    parser.add_argument(
        "folder", type=Path, help="from Optimum or from onnxruntime-genai's builder"
    )
    parser.add_argument("--gguf", type=Path, help="the same model, for llama.cpp")
    parser.add_argument("--runtimes", nargs="+", help="by default, all that can run the files")
    parser.add_argument("--length", type=int, default=128, help="of the prompt; a multiple of 128")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5, help="the median of these counts")
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    if options.serve:
        serve(options)
    else:
        take_turns(start_sides(options), options.rounds)


if __name__ == "__main__":
    main()
