"""Times the way from a 1080p frame to a classifier's scores, against OpenCV with ONNX Runtime.

python -m benchmarks.frames [--threads 2] [NETWORK]

It needs opencv-python-headless, onnxruntime and Tandem's Python package.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import cv2
import numpy as np
import onnxruntime

import tandem

WIDTH, HEIGHT, SIDE = 1920, 1080, 224
MEAN, SCALE = 127.5, 1 / 127.5
ROUNDS, CALLS = 7, 20

Format = Literal["nv12", "yuyv", "bgr"]
SHAPES: dict[Format, tuple[int, ...]] = {
    "nv12": (HEIGHT * 3 // 2, WIDTH),
    "yuyv": (HEIGHT, WIDTH, 2),
    "bgr": (HEIGHT, WIDTH, 3),
}


def with_opencv(frame: np.ndarray, format: Format) -> np.ndarray:
    if format != "bgr":
        code = cv2.COLOR_YUV2BGR_NV12 if format == "nv12" else cv2.COLOR_YUV2BGR_YUYV
        frame = cv2.cvtColor(frame, code)
    return np.asarray(cv2.dnn.blobFromImage(frame, SCALE, (SIDE, SIDE), [MEAN] * 3, swapRB=True))


def median_milliseconds(calls: list[Callable[[], object]]) -> list[float]:
    """They take turns. Each pause lets the threads of the one before stop spinning."""
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(ROUNDS):
        for call, own in zip(calls, times, strict=True):
            time.sleep(0.1)
            for _ in range(CALLS):
                start = time.perf_counter()
                call()
                own.append(time.perf_counter() - start)
    return [statistics.median(own) * 1e3 for own in times]


def measure(file: Path, format: Format, threads: int) -> str:
    # In the middle of the range, so that no colour is clipped and the two must agree.
    frame = np.random.default_rng(0).integers(96, 160, SHAPES[format], np.uint8)
    frames = tandem.Frames(format, WIDTH, HEIGHT, mean=MEAN, scale=SCALE)
    framed = tandem.load(file, frames=frames, devices="cpu", threads=threads)
    plain = tandem.load(file, devices="cpu", threads=threads)
    picture = with_opencv(frame, format)

    def peer(spins: str) -> Callable[[], np.ndarray]:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.force_spinning_stop", spins)
        session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
        name = session.get_inputs()[0].name
        return lambda: np.asarray(session.run(None, {name: with_opencv(frame, format)})[0])

    # Threads that spin after a run are in the way of OpenCV's, so the peer gets the better setting.
    peers = [peer("0"), peer("1")]
    np.testing.assert_allclose(framed(frame), peers[0](), rtol=0.02, atol=1e-4)
    *theirs, own, alone = median_milliseconds(
        [*peers, lambda: framed(frame), lambda: plain(picture)]
    )
    return f"| {format} | {min(theirs):.2f} | {own:.2f} | {alone:.2f} | {min(theirs) / own:.2f}x |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("network", nargs="?", default="mobilenet_v1", help="a built-in one")
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    onnxruntime.disable_telemetry_events()
    cv2.setNumThreads(arguments.threads)
    print("| Frame | OpenCV and ONNX Runtime, ms | Tandem, ms | Of that, the network | Speed |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "network.onnx")
        export = [sys.executable, "-m", "tandem", "export", arguments.network, str(file)]
        subprocess.run(export, check=True, stdout=subprocess.DEVNULL)
        for format in SHAPES:
            print(measure(file, format, arguments.threads), flush=True)


if __name__ == "__main__":
    main()
