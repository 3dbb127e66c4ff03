"""The distance of a frame from the reference.

It combines three distances, each in units of the reference's own cross-validated spread:

- to the nearest reference frame in the detector's embedding, which is trained to ignore a venue's content;
- the Mahalanobis distance in its pooled activations, which also reveals corruptions that it was never trained on;
- to the nearest reference frame in brightness, contrast and color, to which domain randomization makes it invariant.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from repair_racing.core.frames import Frame
from repair_racing.perception.detector import EMBEDDING_SIZE

Vectors = NDArray[np.float32]

FOLD_COUNT = 12
SPREAD_PERCENTILE = 80  # low enough that a lighting condition within one fold does not inflate the spread
THRESHOLD = 2.05  # in spreads; selected on later parts of the training recordings
COLOR_FEATURE_COUNT = 4
CHROMA_GAIN = 3.0
SOURCE_PERCENTILE = 99.5


def compute_features(frame: Frame, detector_features: Vectors) -> Vectors:
    """Append the logarithms of brightness, contrast and two color ratios to `detector_features`."""
    means, deviations = cv2.meanStdDev(frame[::4])
    red, green, blue = (math.log(mean + 2) for mean in means.ravel().tolist())
    contrast = math.log(sum(deviations.ravel().tolist()) / 3 + 2)
    colors = ((red + green + blue) / 3, contrast, CHROMA_GAIN * (red - green), CHROMA_GAIN * (blue - green))
    return np.concatenate([detector_features, colors], dtype=np.float32)


class Subspace(NamedTuple):
    columns: slice
    weight: float
    shrinkage: float  # of the covariance, toward `prior_variance`
    prior_variance: float | None  # None for each feature's own variance
    uses_neighbors: bool  # otherwise the distance is to the mean
    min_spread: float  # a squared distance; a short or uniform reference underestimates it


SUBSPACES = (
    Subspace(slice(EMBEDDING_SIZE), 1.0, 1.0, 0.2, True, 6.0),
    Subspace(slice(EMBEDDING_SIZE, -COLOR_FEATURE_COUNT), 2.0, 0.1, None, False, 1.0),
    Subspace(slice(-COLOR_FEATURE_COUNT, None), 0.5, 0.2, 0.05, True, 0.25),
)


def _estimate_covariance(vectors: Vectors, shrinkage: float, prior_variance: float | None) -> NDArray[np.float64]:
    prior = np.full(vectors.shape[1], prior_variance or vectors.var(0) + 1e-6)
    covariance: NDArray[np.float64] = (1 - shrinkage) * np.cov(vectors, rowvar=False) + shrinkage * np.diag(prior)
    return covariance


class SquaredDistance:
    """The squared Mahalanobis distance within one subspace, of one feature vector or of many."""

    def __init__(self, subspace: Subspace, features: Vectors) -> None:
        self._columns = subspace.columns
        vectors = features[:, self._columns]
        covariance = _estimate_covariance(vectors, subspace.shrinkage, subspace.prior_variance)
        self._mean = vectors.mean(0)
        self._whitening = np.linalg.inv(np.linalg.cholesky(covariance)).T.astype(np.float32)
        self._neighbor_terms = None
        if subspace.uses_neighbors:
            neighbors = (vectors - self._mean) @ self._whitening
            self._neighbor_terms = np.ascontiguousarray(-2 * neighbors.T), np.square(neighbors).sum(1)

    def __call__(self, features: Vectors) -> Vectors:
        whitened = (features[..., self._columns] - self._mean) @ self._whitening
        squared: Vectors = (whitened * whitened).sum(-1)
        if self._neighbor_terms:
            directions, squared_norms = self._neighbor_terms
            squared = squared + (whitened @ directions + squared_norms).min(-1)
        return squared


def _cross_validate(fit: Callable[[Vectors], Callable[[Vectors], Vectors]], features: Vectors) -> Vectors:
    """Score each contiguous fold with a model of the others, since adjacent frames are nearly equal."""
    folds = np.array_split(np.arange(len(features)), FOLD_COUNT)
    size = features.shape[-1]
    return np.concatenate(
        [fit(np.delete(features, fold, 0).reshape(-1, size))(features[fold].reshape(-1, size)) for fold in folds]
    )


class DomainDiscriminant:
    """A shrunk linear discriminant: 0 at the reference's mean, and 1 where a frame is assigned to the target."""

    def __init__(self, features: Vectors, target_features: Vectors) -> None:
        def fit_projection(source: Vectors) -> Callable[[Vectors], Vectors]:
            mean, target_mean = source.mean(0), target_features.mean(0)
            covariance = _estimate_covariance(np.vstack([source - mean, target_features - target_mean]), 0.1, None)
            direction = np.linalg.solve(covariance, target_mean - mean)
            direction = (direction / (direction @ (target_mean - mean) + 1e-9)).astype(np.float32)
            return lambda vectors: (vectors - mean) @ direction  # 1 at the target's mean

        self._project = fit_projection(features.reshape(-1, features.shape[-1]))
        self._threshold = max(float(np.percentile(_cross_validate(fit_projection, features), SOURCE_PERCENTILE)), 0.5)

    def __call__(self, features: Vectors) -> float:
        return float(self._project(features)) / self._threshold


class ReferenceDistance:
    """Maps a frame's features to its distance, which is 1 at the gate's threshold.

    `features` is frame x variant x feature, in time order. Frames like `target_features` are at 1 or beyond.
    """

    def __init__(self, features: Vectors, target_features: Vectors | None = None) -> None:
        total_weight = sum(subspace.weight for subspace in SUBSPACES) * THRESHOLD**2
        self._terms = []
        for subspace in SUBSPACES:
            distances = _cross_validate(partial(SquaredDistance, subspace), features)
            spread = max(float(np.percentile(distances, SPREAD_PERCENTILE)), subspace.min_spread)
            distance = SquaredDistance(subspace, features.reshape(-1, features.shape[-1]))
            self._terms.append((subspace.weight / total_weight / spread, distance))
        self._discriminant = None if target_features is None else DomainDiscriminant(features, target_features)

    def __call__(self, features: Vectors) -> float:
        distance = math.sqrt(abs(sum(weight * float(term(features)) for weight, term in self._terms)))
        return max(distance, self._discriminant(features)) if self._discriminant else distance
