"""Looking into a model's file without reading its weights."""

import contextlib
import mmap
from collections.abc import Iterator
from pathlib import Path

Content = bytes | mmap.mmap


@contextlib.contextmanager
def mapped(source: Path | bytes) -> Iterator[Content]:
    if isinstance(source, bytes):
        yield source
    elif source.stat().st_size == 0:  # An empty file cannot be mapped.
        yield b""
    else:
        with source.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
            yield content
