"""The result of detection on one frame. It holds plain values only, because it is published on a topic."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DetectionResult:
    corrupted: bool  # whether the gate is open
    probabilities: dict[str, float]  # by corruption type
    score: float = 0.0  # probability that this frame is corrupted in any way
    blindness: float = 0.0  # unrecoverable fraction of the image, 0 to 1; 0 while the gate is closed
    blind: bool = False  # whether the frame shows no usable scene
    repeats: int = 0  # number of consecutive preceding frames with identical gray levels
    stale_count: int = 0  # number of frames since the camera last showed a new view of the road
    duplicate: bool = False  # whether the lower half repeats that of an earlier frame, exactly or as part of a loop
    reference_distance: float | None = None  # 1 at the gate's threshold; None without a reference
    repaired: bool = False  # set by the repair stage
    repair_error: str = ""  # set by the repair stage if the repairer failed on this frame
