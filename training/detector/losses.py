"""The detector's losses: DeepBlindness's own, and one that shapes the distance from a reference."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from repair_racing.training.detector.sample_generator import count_clean_frames
from repair_racing.training.networks.detector import convert_logits_to_maps

DISTANCE_SLOPE = 2.5  # logits per unit of log squared distance


def compute_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """Return the loss of each element, which is 0 where the label is ignored."""
    return binary_cross_entropy_with_logits(logits, labels.nan_to_num(), ~labels.isnan() * 1.0, reduction="none")


def compute_map_losses(planes: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Return the maps' L1 loss and the motion mask's balanced cross-entropy: Eq. 5 and Eq. 7 of the paper."""
    planes, is_labeled = planes.float(), ~targets[:, :-1].isnan()
    error = (convert_logits_to_maps(planes)[:, :-1] - targets[:, :-1].nan_to_num()).abs() * is_labeled
    mask = targets[:, -1]
    balance = torch.where(mask > 0, 1 - mask.mean(), mask.mean()) * 2
    return error.mean((2, 3)).sum(1).mean(), (balance * compute_cross_entropy(planes[:, -1], mask)).mean()


def compute_distance_loss(embeddings: Tensor, shifted: Tensor) -> Tensor:
    """Classify each frame by its distance from the mean of its group's other clean frames.

    `embeddings` is group x frame x dimension, and `shifted` is group x frame.
    """
    group_size = embeddings.shape[1]
    clean_count = count_clean_frames(group_size)
    clean = embeddings[:, :clean_count]
    centroids = (clean.sum(1, keepdim=True) - clean) / max(clean_count - 1, 1)  # leave one out
    offsets = embeddings - centroids.repeat(1, 3, 1)[:, :group_size]
    logits = DISTANCE_SLOPE * (offsets.square().mean(2) + 0.02).log()
    return (compute_cross_entropy(logits, shifted) * torch.where(shifted == 0, 2.5, 1.0)).mean()
