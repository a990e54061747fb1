"""Times programs that were written for ONNX Runtime, unchanged, on it and on Tandem's stand-in.

python -m benchmarks.programs [--rounds 5] [NAME]...

It needs the packages of tests/python/stand_ins/requirements.txt. Each program runs in a process of
its own, and a time is that of its whole call, with the work that it does outside the model.
"""

import argparse
import io
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
import wave
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.published.sources import ROOT, cached, download

Call = Callable[[], dict[str, Any]]
"""Gives the program's answer: texts, and lists of numbers."""

SENTENCES = [
    "The ferry leaves at seven.",
    "Two herons stood in the shallow water, waiting for the tide to turn.",
    "Please send the invoice before Friday",
    "A kettle, three cups and a tin of biscuits were all that the hut had to offer its guests.",
]
MINILM = "Xenova/all-MiniLM-L6-v2"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def minilm_folder() -> Path:
    def fill(folder: Path) -> None:
        for name in ("config", "tokenizer", "tokenizer_config", "special_tokens_map"):
            shutil.copy(download(MINILM, f"{name}.json"), folder)
        shutil.copy(download(MINILM, "onnx/model.onnx"), folder)

    return cached("minilm-folder", fill)


def rapidocr() -> Call:
    from PIL import Image, ImageDraw, ImageFont
    from rapidocr import RapidOCR

    page = Image.new("RGB", (1100, 260), "white")
    font = ImageFont.load_default(24)
    ImageDraw.Draw(page).multiline_text((20, 20), "\n".join(SENTENCES), "black", font, spacing=30)
    reader = RapidOCR()

    def call() -> dict[str, Any]:
        found = reader(np.asarray(page))
        return {"text": "\n".join(found.txts), "scores": list(found.scores)}

    return call


def magika() -> Call:
    from magika import Magika

    names = ("README.md", "test.sh", "pyproject.toml", "CMakePresets.json", "CMakeLists.txt")
    contents = [(ROOT / name).read_bytes() for name in names]
    detector = Magika()

    def call() -> dict[str, Any]:
        found = [detector.identify_bytes(content) for content in contents]
        return {
            "text": " ".join(str(result.output.label) for result in found),
            "scores": [result.score for result in found],
        }

    return call


def fastembed() -> Call:
    from fastembed import TextEmbedding

    model = TextEmbedding(
        "sentence-transformers/all-MiniLM-L6-v2", specific_model_path=str(minilm_folder())
    )
    return lambda: {"embeddings": list(model.embed(SENTENCES * 2))}


def speak() -> Callable[[], np.ndarray]:
    """Without noise, since each runtime draws random numbers of its own."""
    from piper import PiperVoice, SynthesisConfig

    files = [download("rhasspy/piper-voices", VOICE + ending) for ending in ("", ".json")]
    voice = PiperVoice.load(*files)
    settings = SynthesisConfig(noise_scale=0, noise_w_scale=0)

    def sound() -> np.ndarray:
        content = io.BytesIO()
        with wave.open(content, "wb") as file:
            voice.synthesize_wav(SENTENCES[1], file, settings)
        content.seek(0)
        with wave.open(content) as file:
            return np.frombuffer(file.readframes(file.getnframes()), np.int16) / 32768

    return sound


def piper_tts() -> Call:
    sound = speak()
    return lambda: {"sound": sound()}


def silero_vad() -> Call:
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    def record(folder: Path) -> None:
        sound = speak()()
        at_16_khz = np.interp(np.arange(0, len(sound), 22050 / 16000), np.arange(len(sound)), sound)
        np.save(folder / "sound.npy", np.tile(np.pad(at_16_khz, 8000), 2).astype(np.float32))

    sound = torch.from_numpy(np.load(cached("spoken-sentence", record) / "sound.npy"))
    model = load_silero_vad(onnx=True)
    return lambda: {"text": str(get_speech_timestamps(sound, model))}


def optimum() -> Call:
    from optimum.onnxruntime import ORTModelForFeatureExtraction
    from transformers import AutoTokenizer

    model = ORTModelForFeatureExtraction.from_pretrained(minilm_folder())
    tokenizer = AutoTokenizer.from_pretrained(minilm_folder())

    def call() -> dict[str, Any]:
        tokens = tokenizer(SENTENCES, padding=True, return_tensors="pt")
        return {"embeddings": model(**tokens).last_hidden_state[:, 0].numpy()}

    return call


PROGRAMS = {
    program.__name__.replace("_", "-"): program
    for program in (rapidocr, magika, fastembed, silero_vad, piper_tts, optimum)
}


def serve(name: str) -> None:
    """Makes one call for each line of standard input, and prints its time and its answer."""
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # The programs print too.
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    call = PROGRAMS[name]()
    for _ in sys.stdin:
        start = time.perf_counter()
        answer = call()
        reply = {"seconds": time.perf_counter() - start, "module": onnxruntime.__name__} | answer
        print(json.dumps(reply, default=lambda array: array.tolist()), file=replies, flush=True)


def start(name: str, on_tandem: bool) -> subprocess.Popen[str]:
    stand_in = ["-m", "tandem.onnxruntime"] if on_tandem else []
    command = [sys.executable, *stand_in, "-m", "benchmarks.programs", "--serve", name]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, cwd=ROOT)


def ask(process: subprocess.Popen[str]) -> dict[str, Any]:
    assert process.stdin and process.stdout
    print(file=process.stdin, flush=True)
    if not (line := process.stdout.readline()):
        raise RuntimeError(f"{process.args!r} has failed")
    return dict(json.loads(line))


def median_times(name: str, rounds: int) -> list[float]:
    """The two take turns. Each pause lets the other's threads stop spinning."""
    with start(name, False) as peer, start(name, True) as own:
        times: dict[subprocess.Popen[str], list[float]] = {peer: [], own: []}
        for _ in range(rounds):
            for process, seconds in times.items():
                time.sleep(0.1)
                seconds.append([ask(process)["seconds"] for _ in range(2)][-1])
        return [statistics.median(seconds) for seconds in times.values()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(PROGRAMS))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        return serve(arguments.serve)
    print("| Program | ONNX Runtime, ms | Tandem, ms | Speed |\n|---|---|---|---|")
    for name in arguments.names:
        peer, own = median_times(name, arguments.rounds)
        print(f"| {name} | {peer * 1e3:.1f} | {own * 1e3:.1f} | {peer / own:.2f}x |", flush=True)


if __name__ == "__main__":
    main()
