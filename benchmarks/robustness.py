#!/usr/bin/env python3
"""Measures what isolating a plugin costs, and how time and memory grow with a model's size."""

import argparse
import json
import statistics
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

TANDEM = Path(__file__).resolve().parents[1] / "build/bin/tandem"


def bench(*arguments: object) -> dict[str, float]:
    command = [TANDEM, "bench", "--devices=cpu", "--json", "--quiet", *arguments]
    return dict(json.loads(subprocess.check_output(list(map(str, command)))))


def report_isolation(threads: int, rounds: int) -> None:
    common = ["mobilenet_v1", "--threads", threads, "--seconds", 0.4]
    pairs = [
        [bench(*common, *extra)["median_ms"] for extra in ([], ["--isolate=cpu"])]
        for _ in range(rounds)
    ]
    plain = statistics.median(inside for inside, _ in pairs)
    cost = statistics.median(apart - inside for inside, apart in pairs)
    added = f"{1000 * cost:+.0f} us, {cost / plain:+.1%}"
    print(f"MobileNetV1, threads {threads}: {plain:.2f} ms; isolated {added}")


def residual_network(
    folder: Path, batch: int = 1, side: int = 112, layers: int = 30, outputs: int = 1
) -> Path:
    random = np.random.default_rng(0)
    nodes, weights = [], []
    for i in range(layers // 3):
        weights.append(
            numpy_helper.from_array(
                random.normal(0, 1e-3, (32, 32, 3, 3)).astype(np.float32), f"w{i}"
            )
        )
        nodes += [
            helper.make_node("Conv", [f"x{i}", f"w{i}"], [f"c{i}"], pads=[1] * 4),
            helper.make_node("Add", [f"x{i}", f"c{i}"], [f"s{i}"]),
            helper.make_node("Relu", [f"s{i}"], [f"x{i + 1}"]),
        ]
    first, *last = (
        helper.make_tensor_value_info(f"x{i}", onnx.TensorProto.FLOAT, [batch, 32, side, side])
        for i in (0, *range(layers // 3, layers // 3 - outputs, -1))
    )
    graph = helper.make_graph(nodes, "residual", [first], last, weights)
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), folder / "model.onnx"
    )
    return folder / "model.onnx"


def medians_of_three(model: Path) -> dict[str, float]:
    reports = [bench(model, "--seconds=0.5") for _ in range(3)]
    keys = ("median_ms", "load_ms", "peak_rss_mib")
    return {key: statistics.median(report[key] for report in reports) for key in keys}


def report_growth(folder: Path) -> None:
    idle = bench(residual_network(folder, side=1, layers=3), "--runs=1")["peak_rss_mib"]
    cases = {
        "Batch 4 to 40": ({"batch": 4}, {"batch": 40}),
        "Area 224x224 to 708x708": ({"side": 224}, {"side": 708}),
        "Layers 1,500 to 15,000": ({"side": 14, "layers": 1500}, {"side": 14, "layers": 15000}),
        "Outputs 500 to 5,000": tuple(
            {"side": 2, "layers": 3 * n, "outputs": n} for n in (500, 5000)
        ),
    }
    print("| Ten times the size | Run | Load | Memory over an idle process |\n|---|---|---|---|")
    for title, sizes in cases.items():
        small, large = (medians_of_three(residual_network(folder, **size)) for size in sizes)
        ratios = [large[key] / small[key] for key in ("median_ms", "load_ms")]
        ratios.append((large["peak_rss_mib"] - idle) / (small["peak_rss_mib"] - idle))
        print(f"| {title} |", " | ".join(f"{ratio:.1f}x" for ratio in ratios), "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=11, help="of the isolated and the plain run")
    rounds = parser.parse_args().rounds
    for threads in (1, 2):
        report_isolation(threads, rounds)
    with tempfile.TemporaryDirectory() as folder:
        report_growth(Path(folder))


if __name__ == "__main__":
    main()
