"""Images with their blindness maps, in the layout of the CUHK blur set: image/NAME.jpg beside gt/NAME.png.

A name starts with its corruption type. `synthesise` writes such a directory; `evaluate cuhk` and `train detector`
read one.
"""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, cast

import cv2
import numpy as np

from repair_racing.core.errors import UserError
from repair_racing.core.file_io import write_atomically
from repair_racing.core.frames import Frame
from repair_racing.corruptions.synthesis import SYNTHESIS_TYPES, SceneSample, synthesize_blindness
from repair_racing.sources.image_codec import decode_compressed
from repair_racing.sources.recordings.image_directory import IMAGE_SUFFIXES
from repair_racing.sources.recordings.recording import get_natural_sort_key, read_bytes

TYPE_BY_PREFIX = {"out_of_focus": "defocus", **{name: name for name in SYNTHESIS_TYPES}}
NAME_PATTERN = re.compile(rf"({'|'.join(TYPE_BY_PREFIX)})_?\d+")
LAYOUT = "image/NAME.jpg beside gt/NAME.png, each NAME a number after " + ", ".join(TYPE_BY_PREFIX)


class LabeledImage(NamedTuple):
    corruption_type: str
    image_path: Path
    map_path: Path

    def read(self) -> tuple[Frame, Frame]:
        """Return the image and its map, which is white where blind, each at its own size."""
        return _read_image(self.image_path), cast(Frame, cv2.cvtColor(_read_image(self.map_path), cv2.COLOR_RGB2GRAY))


def _read_image(path: Path) -> Frame:
    try:
        return decode_compressed(read_bytes(path))
    except UserError as error:
        raise UserError(f"{path}: {error}; copy it again, or remove it") from error


def split_labeled_images(directory: Path, test_list: Path | None) -> tuple[list[LabeledImage], list[LabeledImage]]:
    """Return the training images and the test images at any depth under `directory`."""
    images = []
    for path in sorted(directory.rglob("image*/*"), key=lambda path: get_natural_sort_key(path.name)):
        if path.suffix.lower() in IMAGE_SUFFIXES and (match := NAME_PATTERN.fullmatch(path.stem)):
            map_path = path.parent.with_name("gt") / f"{path.stem}.png"
            if not map_path.is_file():
                raise UserError(f"{map_path} is missing; every image needs its map")
            images.append(LabeledImage(TYPE_BY_PREFIX[match[1]], path, map_path))
    if not images:
        raise UserError(f"no labeled image under {directory}; it needs {LAYOUT}")
    test_names: set[str] = set()
    if test_list:
        text = read_bytes(test_list).decode("utf-8-sig", "replace")
        test_names.update(match[0] for match in NAME_PATTERN.finditer(text))
    else:
        for corruption_type in SYNTHESIS_TYPES:
            names = [image.image_path.stem for image in images if image.corruption_type == corruption_type]
            test_names.update(names[len(names) * 4 // 5 :])
    test = [image for image in images if image.image_path.stem in test_names]
    if not test:
        raise UserError(f"test_list={test_list} names no image under {directory}; give their names as UTF-8 text")
    return [image for image in images if image.image_path.stem not in test_names], test


def write_labeled_images(scenes: Iterable[SceneSample], directory: Path, seed: int, scale: float) -> Counter[str]:
    """Write each scene with each of the four types. All files are PNG, so that the codec does not reveal the type."""
    counts: Counter[str] = Counter()
    for index, scene in enumerate(scenes):
        rng = np.random.default_rng([seed, index])
        for corruption_type in SYNTHESIS_TYPES:
            frame, amount = synthesize_blindness(corruption_type, scene, rng, scale)
            images = {"gt": cv2.convertScaleAbs(amount, alpha=255), "image": cv2.cvtColor(frame, cv2.COLOR_RGB2BGR)}
            for subdirectory, image in images.items():
                with write_atomically(directory / subdirectory / f"{corruption_type}_{index:06}.png") as temporary_path:
                    temporary_path.write_bytes(cv2.imencode(".png", image)[1].tobytes())
            counts[corruption_type] += 1
    return counts
