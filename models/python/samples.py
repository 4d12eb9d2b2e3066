"""Saves the photos that calibrate and check ResNet in int8: samples.py FOLDER.

They come with scikit-image and scikit-learn.
"""

import shutil
import sys
from importlib.resources import files
from pathlib import Path

SKIMAGE = Path(str(files("skimage"))) / "data"
SKLEARN = Path(str(files("sklearn"))) / "datasets" / "images"
CALIBRATION = [
    SKIMAGE / name
    for name in [
        "astronaut.png",
        "brick.png",
        "camera.png",
        "coins.png",
        "grass.png",
        "hubble_deep_field.jpg",
        "ihc.png",
        "motorcycle_left.png",
    ]
]
HELD_OUT = [
    SKIMAGE / "chelsea.png",
    SKIMAGE / "clock_motion.png",
    SKIMAGE / "coffee.png",
    SKIMAGE / "gravel.png",
    SKIMAGE / "retina.jpg",
    SKIMAGE / "rocket.jpg",
    SKLEARN / "china.jpg",
    SKLEARN / "flower.jpg",
]


def save(folder: Path) -> None:
    for name, photos in {"calibration": CALIBRATION, "held-out": HELD_OUT}.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        for photo in photos:
            shutil.copy(photo, folder / name)


if __name__ == "__main__":
    save(Path(sys.argv[1]))
