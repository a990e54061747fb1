#!/usr/bin/env python3
"""Prints the words of a WAV file, 30 seconds at a time. The first run converts Whisper to ONNX."""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray
from transformers import GenerationConfig, WhisperProcessor

import tandem


def find_or_convert(model: str) -> Path:
    if Path(model, "encoder_model.onnx").exists():
        return Path(model)
    folder = Path.home() / ".cache" / "tandem-examples" / model
    if not folder.exists():
        from optimum.exporters.onnx import main_export

        print(f"converting {model} into {folder}", file=sys.stderr)
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            task = "automatic-speech-recognition-with-past"
            main_export(model, Path(scratch, "out"), task=task, do_validation=False)
            Path(scratch, "out").rename(folder)
    return folder


def decode(
    decoder: tandem.Model, heard: NDArray[Any], prompt: list[int], settings: GenerationConfig
) -> list[int]:
    """The context keeps the keys and values of the sound, and of the tokens so far."""
    context = decoder.context()
    text: list[int] = []
    while len(prompt) + len(text) < settings.max_length:
        logits = context(
            input_ids=np.array([text[-1:] or prompt]),
            encoder_hidden_states=heard,
            use_cache_branch=np.array([bool(text)]),
        )[0, -1]
        logits[settings.suppress_tokens] = -np.inf
        token = int(logits.argmax())
        if token == settings.eos_token_id:
            break
        text.append(token)
    return text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sound", type=Path)
    parser.add_argument(
        "--model",
        default="openai/whisper-tiny",
        help="its id on Hugging Face, or a folder that Optimum exported",
    )
    parser.add_argument("--language", default="english", help="the one that is spoken")
    parser.add_argument("--devices", default="cpu")
    arguments = parser.parse_args()

    channels, rate = soundfile.read(arguments.sound, dtype="float32", always_2d=True)
    folder = find_or_convert(arguments.model)
    processor = WhisperProcessor.from_pretrained(folder)
    settings = GenerationConfig.from_pretrained(folder)
    encoder = tandem.load(folder / "encoder_model.onnx", devices=arguments.devices)
    decoder = tandem.load(folder / "decoder_model_merged.onnx", devices=arguments.devices)
    processor.tokenizer.set_prefix_tokens(language=arguments.language, task="transcribe")

    extractor = processor.feature_extractor
    sound = soxr.resample(channels.mean(axis=1), rate, extractor.sampling_rate)
    for start in range(0, len(sound), extractor.n_samples):
        window = sound[start : start + extractor.n_samples]
        features = extractor(window, sampling_rate=extractor.sampling_rate, return_tensors="np")
        heard = encoder(features.input_features)
        text = decode(decoder, heard, processor.tokenizer.prefix_tokens, settings)
        print(processor.tokenizer.decode(text, skip_special_tokens=True).strip(), flush=True)


if __name__ == "__main__":
    try:
        main()
    except (tandem.Error, soundfile.SoundFileError) as error:
        sys.exit(f"transcribe: {error}")
