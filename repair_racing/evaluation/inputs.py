"""The models, tracks and references that an evaluation's jobs read, and the stages that are built from them."""

import hashlib
import threading
import uuid
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from repair_racing.control import Controller
from repair_racing.core.errors import UserError
from repair_racing.core.frames import Frame
from repair_racing.core.plugins import is_callable_name
from repair_racing.evaluation.config import EvaluationConfig
from repair_racing.inference import Runtime
from repair_racing.perception import DetectionResult
from repair_racing.perception.reference import Reference, ReferenceSource, load_reference
from repair_racing.pipeline import PerceptionPipeline

T = TypeVar("T")

MAX_CACHED_OBJECTS = 16  # pipelines and simulators, of up to 40 MB each


class RepairedStream(NamedTuple):
    images: list[Frame]  # the controller's input
    detections: list[DetectionResult]


@dataclass(frozen=True)
class Inputs:
    """Names are as the user gave them. On a Dask worker, `locations` and `models` point at local copies."""

    models: Path | None
    gate: bool
    references: Mapping[str, Reference | None]  # by controller; equal references are one object
    repairs: Sequence[str]
    corruptions: Sequence[str] = ()
    tracks: Sequence[str] = ()
    locations: Mapping[str, str] = field(default_factory=dict)
    evaluation_id: uuid.UUID = field(default_factory=uuid.uuid4)

    @property
    def callable_names(self) -> list[str]:
        return list(filter(is_callable_name, (*self.references, *self.repairs, *self.corruptions)))

    def resolve_name(self, name: str) -> str:
        return self.locations.get(name, name)

    def get_cached(self, key: tuple[Hashable, ...], create: Callable[[], T]) -> T:
        """Return the object that an earlier job of this evaluation created in this thread, or a new one.

        An object whose `key` names a user's callable is never reused, since the callable may have no `reset`.
        """
        if any(map(is_callable_name, key)):
            return create()
        slot: list[T] = _get_cache_slot(self.evaluation_id, threading.get_ident(), key)
        if not slot:
            slot.append(create())
        return slot[0]

    def load_controller(self, name: str) -> Controller:
        return self.get_cached(
            ("controller", name), lambda: Controller(self.resolve_name(name), self.models, Runtime())
        )

    def repair_stream(
        self, repair: str, reference: Reference | None, frames: Sequence[Frame] | NDArray[np.uint8]
    ) -> RepairedStream:
        """Reset the detection and repair stages, and run `frames` through them in order."""
        pipeline = self.get_cached(
            ("perception", repair, hash_reference(reference)),
            lambda: PerceptionPipeline(self.resolve_name(repair), self.models, self.gate, reference=reference),
        )
        pipeline.reset()
        stream = RepairedStream([], [])
        for frame in frames:
            image, detection, _ = pipeline.step(frame)
            raise_callable_error(detection.repair_error, repair)
            stream.images.append(image)
            stream.detections.append(detection)
        return stream

    def describe_references(self) -> dict[str, str | None]:
        return {name: reference.describe() if reference else None for name, reference in self.references.items()}


def load_inputs(
    config: EvaluationConfig,
    reference: ReferenceSource,
    controllers: Sequence[str],
    repairs: Sequence[str],
    corruptions: Sequence[str] = (),
    tracks: Sequence[str] = (),
) -> Inputs:
    """Load each controller's reference, and the controller itself, so that an invalid name fails before any job."""
    if reference == "auto":  # each pilot may have its own training tubs
        unique: dict[str, Reference | None] = {}
        loaded = {name: load_reference(reference, config.models, name) for name in controllers}
        references = {name: unique.setdefault(hash_reference(value), value) for name, value in loaded.items()}
    else:
        references = dict.fromkeys(controllers, load_reference(reference))
    inputs = Inputs(config.models, config.gate, references, repairs, corruptions, tracks)
    for name in controllers:
        inputs.load_controller(name)
    return inputs


def raise_callable_error(error: str, *names: str) -> None:
    """On a car, a callable that fails is a stop. An evaluation ends instead, since its figures would be wrong."""
    if error and any(is_callable_name(name) and name in error for name in names):
        raise UserError(error)


def hash_reference(reference: Reference | None) -> str:
    return hash_contents([np.ascontiguousarray(reference.frames).data] if reference else [])


def hash_contents(contents: Iterable[bytes | memoryview]) -> str:
    return hashlib.sha256(b"".join(hashlib.sha256(content).digest() for content in contents)).hexdigest()


@lru_cache(MAX_CACHED_OBJECTS)
def _get_cache_slot(*key: Hashable) -> list[Any]:
    return []
