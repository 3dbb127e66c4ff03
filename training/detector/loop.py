"""The detector's training loop, and the calibration of its outputs on validation frames."""

import logging
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from repair_racing.perception.detector import CORRUPTION_TYPES, MAPPED_TYPES, get_maps_path
from repair_racing.training.data.loading import load_samples
from repair_racing.training.detector.config import DetectorTrainingConfig
from repair_racing.training.detector.labeled_image_dataset import LabeledImageDataset
from repair_racing.training.detector.losses import compute_cross_entropy, compute_distance_loss, compute_map_losses
from repair_racing.training.detector.model_file import load_detector, save_classifier, save_maps
from repair_racing.training.detector.replay_buffer import ReplayBuffer
from repair_racing.training.detector.sample import LABELS, DetectorSample
from repair_racing.training.detector.sample_generator import GROUP_SIZE, Batch, SampleGenerator, collate_samples
from repair_racing.training.detector.scene_sets import load_scene_sets
from repair_racing.training.muon import Muon
from repair_racing.training.networks.detector import LOGITS, NETWORKS, Classification, DetectorNetwork
from repair_racing.training.trainer import Trainer

CORRUPTED, BLINDNESS, NO_ROAD, SHIFTED = map(LABELS.index, ("corrupted", "blindness", "no_road", "shifted"))
BUFFERED_BATCH_COUNT = 40
FROZEN_NORM_PROGRESS = 0.7
MAX_VALIDATION_GROUPS = 500

log = logging.getLogger(__name__)


class BatchSampler:
    """Mixes generated groups with labeled images."""

    def __init__(
        self,
        config: DetectorTrainingConfig,
        generator: SampleGenerator,
        labeled_images: LabeledImageDataset | None,
        map_size: tuple[int, int] | None,
    ) -> None:
        self._config, self._generator, self._labeled_images = config, generator, labeled_images
        self._map_size = map_size
        self.group_size = min(GROUP_SIZE, config.batch)

    def generate_samples(self, rng: np.random.Generator, group_count: int) -> list[DetectorSample]:
        samples = []
        for _ in range(group_count):
            if self._labeled_images and rng.random() < self._config.labelled_share:
                samples += [self._labeled_images.generate_sample(rng) for _ in range(self.group_size)]
            else:
                samples += self._generator.generate_group(rng, self.group_size)
        return samples

    def sample_batch(self, rng: np.random.Generator) -> Batch:
        """Return the new third of a batch."""
        group_count = math.ceil(self._config.batch / 3 / self.group_size)
        return collate_samples(self.generate_samples(rng, group_count), self._map_size)


def _load_batches(trainer: Trainer, sampler: BatchSampler) -> Iterator[list[Tensor]]:
    """This is a generator, so it starts at the step that the trainer resumes from."""
    for batch in load_samples(trainer, sampler.sample_batch, range(trainer.step, trainer.total_steps)):
        yield [trainer.to_tensor(array) for array in batch]


def train_network(
    trainer: Trainer, network: DetectorNetwork, sampler: BatchSampler, config: DetectorTrainingConfig
) -> None:
    optimizer = Muon(network.parameters(), config.learning_rate)
    buffer = ReplayBuffer(BUFFERED_BATCH_COUNT * config.batch)
    batches = _load_batches(trainer, sampler)
    for rng in trainer.iterate_steps(optimizer, half=True):
        # Batch statistics over a few domains are noisy, so the weights finally adapt to the running statistics.
        network.train(trainer.progress < FROZEN_NORM_PROGRESS)
        new = next(batches)
        frames, labels, planes = buffer.extend_batch(new, config.batch, rng)
        terms: dict[str, Tensor] = {}
        if config.part == "maps":
            predicted_planes = network.compute_planes(frames)
        elif config.part == "verdict":
            classification = network.classify(frames)
        else:
            is_mapped = (labels[:, : len(MAPPED_TYPES)] == 1).any(1)
            map_indices = (~is_mapped).argsort(stable=True)[: config.batch // (1 if config.labelled else 2)]
            (classification, predicted_planes), planes = network(frames, map_indices), planes[map_indices]
        if config.part != "verdict":
            map_loss, mask_loss = compute_map_losses(predicted_planes, planes)
            terms |= {"map": config.map_weight * map_loss, "mask": config.mask_weight * mask_loss}
        if config.part != "maps":
            errors = compute_cross_entropy(classification.logits.float(), labels[:, : len(LOGITS)])
            terms |= _compute_classifier_losses(errors, config)
            terms["distance"] = _compute_group_loss(classification, new[1], sampler.group_size)
        trainer.step_optimizer(optimizer, terms)
        if config.part != "maps":
            buffer.update_priorities(errors[:, :BLINDNESS].sum(1) + errors[:, NO_ROAD])


def _compute_classifier_losses(errors: Tensor, config: DetectorTrainingConfig) -> dict[str, Tensor]:
    means = errors.mean(0)
    return {
        "gate": 2 * means[CORRUPTED],
        "type": config.type_weight * means[: len(CORRUPTION_TYPES)].mean(),
        "blindness": 2 * means[BLINDNESS],
        "no_road": 2.5 * means[NO_ROAD],
    }


def _compute_group_loss(classification: Classification, new_labels: Tensor, group_size: int) -> Tensor:
    """Only the new samples, which lead the batch, are in whole groups."""
    embeddings = classification.embedding[: len(new_labels)].float().unflatten(0, (-1, group_size))
    return compute_distance_loss(embeddings, new_labels[:, SHIFTED].unflatten(0, (-1, group_size)))


def calibrate_network(
    trainer: Trainer, network: DetectorNetwork, samples: Sequence[DetectorSample], false_alarms: float
) -> float:
    """Fit Platt scaling, regularized toward the identity for the sake of rare types, and return the gate threshold."""
    batch = collate_samples(samples, None)
    frames, labels = trainer.to_tensor(batch.frames), trainer.to_tensor(batch.labels)
    with torch.no_grad():
        logits = torch.cat([network.eval().classify(chunk).logits for chunk in frames.split(32)])
    scale, shift = (torch.full_like(network.scale, value, requires_grad=True) for value in (1.0, 0.0))
    optimizer = torch.optim.LBFGS([scale, shift], max_iter=60, line_search_fn="strong_wolfe")

    def compute_loss() -> Tensor:
        optimizer.zero_grad()
        loss = compute_cross_entropy(logits * scale + shift, labels[:, : len(LOGITS)]).sum()
        loss = loss + (10 * (scale - 1) ** 2 + shift**2).sum()
        loss.backward()
        return loss

    optimizer.step(compute_loss)
    network.scale.copy_(scale.detach())
    network.shift.copy_(shift.detach())

    clean_scores = network.calibrate_logits(logits)[labels[:, CORRUPTED] == 0, CORRUPTED].sigmoid().tolist() or [0.0]
    threshold = float(np.clip(np.quantile(clean_scores, 1 - false_alarms), 0.5, 0.98))
    flagged_fraction = np.mean(np.array(clean_scores) >= threshold)
    log.info("the gate opens at %.2f, on %.1f%% of clean validation frames", threshold, 100 * flagged_fraction)
    return threshold


def train(config: DetectorTrainingConfig) -> Path:
    trainer = Trainer(config)
    network = NETWORKS[config.network]()
    if config.init:
        network, has_scene_outputs = load_detector(config.init)
        if config.part == "maps" and not has_scene_outputs:
            log.info("init=%s has format 1, so its classifier is trained too", config.init)
            config = config.replace(part="both")
    labeled_images = LabeledImageDataset(config.labelled, config.test_list) if config.labelled else None
    training_scenes, validation_scenes = load_scene_sets(config, trainer.worker_count)
    trainer.set_epoch_size(training_scenes.count_frames())
    trainer.register_network("detector", network)
    generator = SampleGenerator(training_scenes, config.variety, config.part)
    map_size = None if config.part == "verdict" else network.map_size
    train_network(trainer, network, BatchSampler(config, generator, labeled_images, map_size), config)

    metadata = {
        "command": f"repair-racing train detector {config.format_options()}".strip(),
        "data": training_scenes.description + (f"; {len(labeled_images)} labeled images" if labeled_images else ""),
        "steps": str(trainer.step),
        "corruptions": " ".join(CORRUPTION_TYPES),
    }
    check_frames = validation_scenes.groups[0].frames[:3]
    if config.trains_maps_only:
        save_maps(network, config.target, check_frames, metadata)
    else:
        validation = BatchSampler(
            config, SampleGenerator(validation_scenes, config.variety, "verdict"), labeled_images, None
        )
        group_count = int(np.clip(trainer.step * config.batch // 200, 3, MAX_VALIDATION_GROUPS))
        samples = validation.generate_samples(np.random.default_rng(config.seed), group_count)
        threshold = calibrate_network(trainer, network, samples, config.false_alarms)
        if config.part != "verdict" or config.init:
            save_maps(network, get_maps_path(config.target), check_frames, metadata)
        save_classifier(network, config.target, threshold, check_frames, metadata)
    trainer.remove_checkpoint()
    return config.target
