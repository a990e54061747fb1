#!/usr/bin/env python3
"""Chats with a small language model, and prints each answer as it is made.

It answers each line of its input. The first run converts the model to ONNX with 4-bit weights.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from transformers import AutoTokenizer, TextStreamer

import tandem

CAPACITY = 2048
# The model gives scores for every token of a call, so a long prompt goes in parts to save memory.
PROMPT_PART = 128


def find_or_convert(model: str) -> Path:
    if Path(model, "model.onnx").exists():
        return Path(model)
    folder = Path.home() / ".cache" / "tandem-examples" / model
    if not folder.exists():
        print(f"converting {model} into {folder}", file=sys.stderr)
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-m", model]
            builder += ["-p", "int4", "-e", "cpu", "-o", f"{scratch}/out", "-c", f"{scratch}/cache"]
            builder += ["--extra_options", "hf_token=false"]
            subprocess.run(builder, check=True, stdin=subprocess.DEVNULL, stdout=sys.stderr)
            Path(scratch, "out").rename(folder)
    return folder


class Conversation:
    """The tokens that the model has read, with their key-value cache."""

    def __init__(self, model: tandem.Model) -> None:
        self.context = model.context(capacity=CAPACITY)
        self.tokens: list[int] = []

    def predict(self, tokens: list[int]) -> int:
        """The likeliest token after these. Only those that the cache lacks are computed."""
        known = 0
        while (
            known < min(len(self.tokens), len(tokens) - 1) and self.tokens[known] == tokens[known]
        ):
            known += 1
        self.context.truncate(known)
        for start in range(known, len(tokens), PROMPT_PART):
            part = tokens[start : start + PROMPT_PART]
            end = start + len(part)
            offered = {
                "input_ids": np.array([part]),
                "attention_mask": np.ones((1, end), np.int64),
                "position_ids": np.arange(start, end)[None],
            }
            logits = self.context(**{port.name: offered[port.name] for port in self.context.inputs})
        self.tokens = tokens
        return int(logits[0, -1].argmax())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--model",
        default="HuggingFaceTB/SmolLM2-135M-Instruct",
        help="its id on Hugging Face, or a folder with model.onnx and the tokenizer",
    )
    parser.add_argument("--devices", default="cpu")
    parser.add_argument("--max-tokens", type=int, default=256, help="of one answer")
    arguments = parser.parse_args()

    folder = find_or_convert(arguments.model)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    conversation = Conversation(tandem.load(folder / "model.onnx", devices=arguments.devices))
    streamer = TextStreamer(tokenizer)
    messages = []
    print("Write a message, or press Ctrl-D to stop.", file=sys.stderr)
    for line in sys.stdin:
        messages.append({"role": "user", "content": line.strip()})
        prompt = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_dict=True
        )["input_ids"]
        answer: list[int] = []
        while len(answer) < arguments.max_tokens:
            token = conversation.predict(prompt + answer)
            if token == tokenizer.eos_token_id:
                break
            answer.append(token)
            streamer.put(np.array([token]))
        streamer.end()
        messages.append({"role": "assistant", "content": tokenizer.decode(answer)})


if __name__ == "__main__":
    try:
        main()
    except (tandem.Error, subprocess.CalledProcessError) as error:
        sys.exit(f"chat: {error}")
