#!/usr/bin/env python3
"""Writes Fashion-MNIST's 10,000 test pictures as PGM files, with a list for `tandem validate`."""

import argparse
import gzip
from pathlib import Path

PIXELS = 28 * 28


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    arguments = parser.parse_args()
    try:
        pixels = gzip.decompress((arguments.data / "t10k-images-idx3-ubyte.gz").read_bytes())[16:]
        classes = gzip.decompress((arguments.data / "t10k-labels-idx1-ubyte.gz").read_bytes())[8:]
    except FileNotFoundError as error:
        raise SystemExit(f"{error.filename} is missing: install dataset-fashion-mnist") from None

    arguments.folder.mkdir(parents=True, exist_ok=True)
    with (arguments.folder / "list.txt").open("w") as listing:
        for index, label in enumerate(classes):
            name = f"{index:04}.pgm"
            picture = pixels[index * PIXELS : (index + 1) * PIXELS]
            (arguments.folder / name).write_bytes(b"P5 28 28 255\n" + picture)
            listing.write(f"{name} {label}\n")


if __name__ == "__main__":
    main()
