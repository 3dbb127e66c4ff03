"""DeepBlindness's protocol for the CUHK blur set: fuse the maps, threshold them, and score each image."""

import math
from itertools import product
from pathlib import Path
from typing import Any, cast

import cv2
import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from repair_racing.core.errors import UserError
from repair_racing.core.frames import HEIGHT, WIDTH, Frame, Map, convert_to_frame
from repair_racing.datasets.labeled_images import split_labeled_images
from repair_racing.evaluation.detection.config import CuhkConfig
from repair_racing.evaluation.records import describe_run
from repair_racing.inference import Runtime
from repair_racing.perception import DetectionStage
from repair_racing.perception.detector import Detector
from repair_racing.perception.reference import load_reference

MASK_WEIGHT, ALPHA = 0.1, 0.455  # Eq. 9 and Eq. 10
BLUR_TYPES = ("motion", "defocus")
ZOOMS = (1, 5 / 3, 2.5)  # downscaling a photograph to the frame size hides slight blur

Mask = NDArray[np.bool_]


def fuse_maps(detector: Detector, frame: Frame) -> Map:
    probabilities, planes = detector(frame).probabilities, detector.compute_planes(frame)
    return sum((probabilities[name] * planes[name] for name in BLUR_TYPES), MASK_WEIGHT * planes["motion_mask"])


def fuse_tiled_maps(detector: Detector, image: Frame, zoom: float, size: tuple[int, int]) -> Map:
    """Return the fused map of overlapping tiles of `image` at `zoom` times the frame size, resized to `size`."""
    height, width, tile_count = round(HEIGHT * zoom), round(WIDTH * zoom), math.ceil(zoom)
    zoomed = cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)
    total, overlap_count = np.zeros((2, height, width), np.float32)
    offsets = (np.linspace(0, limit, tile_count).astype(int) for limit in (height - HEIGHT, width - WIDTH))
    for top, left in product(*offsets):
        tile = np.s_[top : top + HEIGHT, left : left + WIDTH]
        total[tile] += fuse_maps(detector, convert_to_frame(zoomed[tile]))
        overlap_count[tile] += 1
    return cast(Map, cv2.resize(total / overlap_count, size))


def binarize_map(fused: Map) -> Mask:
    """The threshold is relative, so it marks pixels in every image and cannot tell whether one is blurred."""
    return np.asarray(fused > ALPHA * fused.max() + (1 - ALPHA) * fused.min())


def score_mask(predicted: Mask, expected: Mask) -> dict[str, float]:
    def divide_or_one(numerator: int, denominator: int) -> float:
        return numerator / denominator if denominator else 1.0

    masks = (predicted & expected, ~predicted & ~expected, predicted ^ expected)
    true_positives, true_negatives, errors = (int(np.count_nonzero(mask)) for mask in masks)
    return {
        "accuracy": divide_or_one(true_positives + true_negatives, expected.size),
        "miou": sum(divide_or_one(count, count + errors) for count in (true_positives, true_negatives)) / 2,
        "f_measure": divide_or_one(2 * true_positives, 2 * true_positives + errors),
    }


def evaluate_cuhk(directory: Path, config: CuhkConfig) -> dict[str, Any]:
    """Return means over the blurred test images, each scored at the size of its ground truth."""
    _, test = split_labeled_images(directory, config.test_list)
    test = [labeled for labeled in test if labeled.corruption_type in BLUR_TYPES]
    if not test:
        raise UserError(f"no motion or defocus image is among the test images in {directory}; add some")
    stage = DetectionStage(config.models, Runtime(), reference=load_reference(config.reference, config.models))
    rows = []
    for labeled in tqdm(test, "scoring", leave=False, delay=1):
        image, expected = labeled.read()
        zooms = [zoom for zoom in ZOOMS if zoom * WIDTH <= max(*image.shape, WIDTH)]
        fused = np.mean([fuse_tiled_maps(stage.detector, image, zoom, expected.shape[::-1]) for zoom in zooms], 0)
        stage.reset()
        detection, _ = stage.step(convert_to_frame(image))
        is_type_correct = max(BLUR_TYPES, key=detection.probabilities.__getitem__) == labeled.corruption_type
        scores = score_mask(binarize_map(fused), expected > 127)
        rows.append(scores | {"type_accuracy": float(is_type_correct), "flagged": float(detection.corrupted)})
    return {
        **describe_run(config),
        "pictures": {name: sum(labeled.corruption_type == name for labeled in test) for name in BLUR_TYPES},
        **{name: float(np.mean([row[name] for row in rows])) for name in rows[0]},
        "accuracy_variance": float(np.var([row["accuracy"] for row in rows])),
    }
