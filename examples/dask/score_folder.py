#!/usr/bin/env python3
"""Classifies a folder of pictures on a Dask cluster, and writes one CSV row for each.

Every worker needs tandem-runtime, and the model and the pictures under the same paths.
"""

import argparse
import csv
import sys
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from dask.distributed import Client, as_completed

import tandem

PICTURES_IN_A_TASK = 64


def score(files: list[Path], model: tandem.Model) -> list[list[object]]:
    """Has no side effect, so Dask may run it again when a worker dies."""
    rows: dict[Path, list[object]] = {}
    requests: dict[Path, Future[Any]] = {}
    for file in files:
        try:
            picture = model.read_picture(file)
        except tandem.Error as error:
            rows[file] = [file.name, "", "", "", str(error)]
        else:
            requests[file] = model.submit(picture)
    for file, request in requests.items():
        scores = request.result().ravel()
        best = int(scores.argmax())
        rows[file] = [file.name, best, model.labels[best] if model.labels else "", scores[best], ""]
    return [rows[file] for file in files]


def score_all(client: Client, files: list[Path], model: tandem.Model) -> list[list[object]]:
    starts = range(0, len(files), PICTURES_IN_A_TASK)
    shares = [files[start : start + PICTURES_IN_A_TASK] for start in starts]
    # The model travels as a description of a few hundred bytes, and each worker loads it once.
    tasks = {client.submit(score, share, model, pure=False): i for i, share in enumerate(shares)}
    results = {}
    for task, rows in as_completed(tasks, with_results=True):
        results[tasks.pop(task)] = rows
        print(f"{len(results)} of {len(shares)} tasks", file=sys.stderr, flush=True)
    return [row for index in range(len(shares)) for row in results[index]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a model file, or a built-in network")
    parser.add_argument("folder", type=Path)
    parser.add_argument("output", type=Path, help="the CSV file to write")
    parser.add_argument("--weights", type=Path, help="for a built-in network")
    parser.add_argument("--scheduler", help="its address; without it, one worker starts here")
    arguments = parser.parse_args()

    files = tandem.pictures_in(arguments.folder.absolute())
    model = tandem.load(arguments.model, weights=arguments.weights, goal="throughput")
    # One worker a machine is enough: Tandem uses all of its cores and devices.
    local = {"n_workers": 1, "host": "127.0.0.1", "dashboard_address": None}
    with Client(arguments.scheduler) if arguments.scheduler else Client(**local) as client:
        rows = score_all(client, files, model)
    with arguments.output.open("w", newline="", encoding="utf-8", errors="surrogateescape") as out:
        csv.writer(out).writerows([["file", "class", "label", "score", "error"], *rows])


if __name__ == "__main__":
    try:
        main()
    except tandem.Error as error:
        sys.exit(f"score_folder: {error}")
