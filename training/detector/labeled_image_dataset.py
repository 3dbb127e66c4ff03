"""Images that come with a blindness map, such as those of the CUHK blur set, as samples for the detector."""

from pathlib import Path
from typing import cast

import cv2
import numpy as np
from tqdm import tqdm

from repair_racing.core.errors import UserError
from repair_racing.core.frames import HEIGHT, WIDTH, Frame, convert_to_frame
from repair_racing.corruptions.random_corruptions import jitter_color
from repair_racing.corruptions.synthesis import SceneSample
from repair_racing.datasets.labeled_images import split_labeled_images
from repair_racing.training.detector.sample import IGNORED, DetectorSample

MAX_IMAGES = 8000  # evenly spaced over the directory: 0.6 GB of small images, 5.5 GB of large ones
PASTE_PROBABILITY = 0.25


class LabeledImageDataset:
    """The training split of a labeled directory. Large images are kept at three times the frame size, for cropping."""

    def __init__(self, directory: Path, test_list: Path | None) -> None:
        training, _ = split_labeled_images(directory, test_list)
        if not training:
            raise UserError(f"every image in {directory} is a test image; add more, or shorten the test list")
        self._images = []
        for labeled in tqdm(training[:: 1 + (len(training) - 1) // MAX_IMAGES], "reading", leave=False, delay=1):
            image, target = labeled.read()
            size = (3 * WIDTH, 3 * HEIGHT) if image.shape[1] >= 2 * WIDTH else (WIDTH, HEIGHT)
            resized = [cv2.resize(array, size, interpolation=cv2.INTER_AREA) for array in (image, target)]
            self._images.append((labeled.corruption_type, np.dstack(resized)))

    def __len__(self) -> int:
        return len(self._images)

    def _sample_crop(self, rng: np.random.Generator) -> tuple[str, Frame, Frame]:
        """Return a corruption type, a frame and its map."""
        corruption_type, stacked = self._images[rng.integers(len(self))]
        if len(stacked) > HEIGHT:
            fractions = (rng.uniform(0.36, 1) * rng.uniform(0.9, 1.2, 2)).clip(max=1)
            height, width = (fractions * stacked.shape[:2]).astype(int)
            top, left = rng.integers((len(stacked) - height + 1, stacked.shape[1] - width + 1))
            stacked = cv2.flip(stacked[top : top + height, left : left + width], int(rng.integers(-1, 2)))
            stacked = cv2.resize(stacked, (WIDTH, HEIGHT), interpolation=cv2.INTER_AREA)
        frame = jitter_color(convert_to_frame(cast(Frame, stacked[..., :3])), rng)
        return corruption_type, frame, stacked[..., 3].copy()

    def generate_sample(self, rng: np.random.Generator) -> DetectorSample:
        corruption_type, frame, target = self._sample_crop(rng)
        if corruption_type == "defocus" and rng.random() < PASTE_PROBABILITY:
            other_type, other_frame, other_target = self._sample_crop(rng)
            if other_type == corruption_type:  # paste the sharp region of one image over the other
                sharp_mask = (other_target == 0).view(np.uint8)
                cv2.copyTo(other_frame, sharp_mask, frame)
                cv2.copyTo(other_target, sharp_mask, target)
        amount = np.divide(target, 255, dtype=np.float32)
        sample = DetectorSample(SceneSample(frame, np.ones_like(amount)), rng)
        if corruption_type != "clear":
            sample.add_corruption(corruption_type, frame, amount=amount)
            sample.ignore_labels("blindness")
        sample.labels |= {"no_road": IGNORED, "shifted": IGNORED}  # photographs have neither a road nor a domain
        return sample
