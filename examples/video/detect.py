"""Runs a TFLite detector over a video file, and writes a copy with the boxes drawn in.

    python detect.py ssd_mobilenet_v1.tflite street.mp4 boxes.mp4

It needs the package opencv-python-headless, to decode, draw and encode.
"""

import argparse
import sys

import cv2

import tandem

GREEN = (0, 255, 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a detector that gives boxes, classes, scores and a count")
    parser.add_argument("video")
    parser.add_argument("output")
    parser.add_argument("--threshold", type=float, default=0.5)
    arguments = parser.parse_args()

    video = cv2.VideoCapture(arguments.video)
    has_frame, frame = video.read()
    if not has_frame:
        sys.exit(f"{arguments.video} is not a video that OpenCV can read")
    height, width, _ = frame.shape
    codec, rate = cv2.VideoWriter.fourcc(*"mp4v"), video.get(cv2.CAP_PROP_FPS)
    output = cv2.VideoWriter(arguments.output, codec, rate, (width, height))
    if not output.isOpened():
        sys.exit(f"{arguments.output} cannot be written")

    frames = tandem.Frames("bgr", width, height, fit="letterbox")
    detector = tandem.load(arguments.model, frames=frames)
    mapping = detector.frame_mapping
    assert mapping is not None
    number = 0
    while has_frame:
        boxes, classes, scores, count = detector(frame)
        for row in range(int(count[0])):
            if scores[0, row] < arguments.threshold:
                continue
            # The detector lists top, left, bottom and right.
            corners = mapping.to_frame(boxes[0, row, [1, 0, 3, 2]], fractions=True)
            left, top, right, bottom = corners.round().astype(int).tolist()
            kind = int(classes[0, row])
            label = detector.labels[kind] if detector.labels else str(kind)
            cv2.rectangle(frame, (left, top), (right, bottom), GREEN, 2)
            cv2.putText(frame, label, (left + 4, top + 24), cv2.FONT_HERSHEY_SIMPLEX, 0.8, GREEN, 2)
            print(number, left, top, right, bottom, label)
        output.write(frame)
        has_frame, frame = video.read()
        number += 1
    output.release()


if __name__ == "__main__":
    main()
