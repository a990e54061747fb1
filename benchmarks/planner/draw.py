"""Draws the README's pictures: one block of GoogLeNet over two core groups, and a run's timeline.

Needs Graphviz and matplotlib. FOLDER holds plan.dot and trace.json, from

    tandem plan googlenet FLAGS --dot plan.dot
    tandem bench googlenet FLAGS --trace trace.json

Without pins the groups would share each layer, so FLAGS is

    --core-group a=0 --core-group b=1 --pin '*=a' --pin 'inception*/3x3*=b'
"""

import argparse
import json
import re
import subprocess
from pathlib import Path

from matplotlib.figure import Figure

IMAGES = Path(__file__).resolve().parents[2] / "docs/images"
BLOCK = "inception_4c/"
COLOURS = ["#a9d8f3", "#f5d08a"]


def draw_block(dot: str) -> None:
    lines = dot.splitlines()
    kept = {line.split()[0] for line in lines if BLOCK in line or "inception_4b/output" in line}
    block = [line for line in lines if set(re.findall(r"\bn\d+\b", line)) <= kept]
    command = ["dot", "-Tsvg", "-Grankdir=LR", "-Granksep=0.25", "-o", str(IMAGES / "plan.svg")]
    subprocess.run(command, input="\n".join(block).replace(BLOCK, ""), text=True, check=True)


def draw_timeline(trace: str) -> None:
    events = json.loads(trace)["traceEvents"]
    rows = {event["tid"]: event["args"]["name"] for event in events if event["ph"] == "M"}
    steps = [event for event in events if event["ph"] == "X" and event["args"]["request"] == 2]
    figure = Figure(figsize=(10, 1.6), layout="constrained")
    axes = figure.subplots()
    for step in steps:
        start, length = (step["ts"] - steps[0]["ts"]) / 1000, step["dur"] / 1000
        colour = COLOURS[(step["tid"] - 1) % len(COLOURS)]
        axes.barh(step["tid"], length, left=start, color=colour, edgecolor="#444", linewidth=0.4)
    axes.set_yticks(list(rows), [f"core group {name}" for name in rows.values()])
    axes.invert_yaxis()
    axes.set_xlabel("milliseconds; each box is a step of GoogLeNet")
    figure.savefig(IMAGES / "trace.png", dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    IMAGES.mkdir(exist_ok=True)
    draw_block((folder / "plan.dot").read_text())
    draw_timeline((folder / "trace.json").read_text())


if __name__ == "__main__":
    main()
