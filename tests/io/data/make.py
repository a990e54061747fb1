"""Writes the files in this folder with NumPy and Pillow, which share no code with Tandem."""

from pathlib import Path

import numpy as np
from PIL import Image

HERE = Path(__file__).parent
RED, GREEN, BLUE, YELLOW = (200, 30, 30), (30, 200, 30), (30, 30, 200), (220, 220, 40)


def quarters(values, dtype=np.uint8):
    """32 wide and 16 high, with one value in each quarter, in reading order."""
    corners = np.array([values[:2], values[2:]], dtype)
    return Image.fromarray(corners.repeat(8, axis=0).repeat(16, axis=1))


def write_pictures():
    colours = quarters([RED, GREEN, BLUE, YELLOW])
    jpeg = {"quality": 95, "subsampling": 0}
    colours.save(HERE / "UPPER.BMP")
    colours.save(HERE / "progressive.jpg", progressive=True, **jpeg)
    colours.convert("CMYK").save(HERE / "cmyk.jpg", **jpeg)
    colours.quantize(4).save(HERE / "palette.png")
    colours.save(HERE / "colour_key.png", transparency=GREEN)
    quarters([(*RED, 255), (*GREEN, 0), (0, 0, 0, 128), (*YELLOW, 255)]).save(HERE / "alpha.png")
    quarters([0, 80, 160, 255]).save(HERE / "grey.jpg", quality=95)
    quarters([0, 80 * 257, 160 * 257, 65535], np.uint16).save(HERE / "grey16.png")
    quarters([(0, 255), (80, 255), (160, 255), (7, 0)]).save(HERE / "grey_alpha.png")

    exif = Image.Exif()
    exif[0x0112] = 6
    colours.save(HERE / "turned.jpg", exif=exif, **jpeg)
    colours.save(HERE / "turned.png", exif=exif)


def write_resized():
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (23, 37, 3), np.uint8))
    noise.save(HERE / "noise.png")
    np.save(HERE / "stretched.npy", np.array([noise.resize((10, 30), Image.Resampling.BILINEAR)]))
    # As timm does for a size of 12 and a crop_pct of 0.875.
    cropped = noise.resize((20, 13), Image.Resampling.BICUBIC).crop((4, 0, 16, 12))
    np.save(HERE / "cropped.npy", np.array([cropped]))


def write_arrays():
    counting = np.arange(24).reshape(2, 3, 4)
    for name, array, version in [
        ("float32", counting.astype("<f4"), 1),
        ("float16_v2", counting.astype("<f2"), 2),
        ("float64_v3", counting.astype("<f8"), 3),
        ("big_endian_fortran", np.asfortranarray(counting.astype(">i4")), 1),
        ("scalar", np.array(2.5, ">f4"), 1),
        ("objects", np.array([None], object), 1),
    ]:
        with (HERE / f"{name}.npy").open("wb") as file:
            np.lib.format.write_array(file, array, (version, 0))


write_pictures()
write_resized()
write_arrays()
