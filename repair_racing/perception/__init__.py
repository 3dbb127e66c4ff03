"""Detection and repair of corrupted frames."""

from repair_racing.perception.detection_result import DetectionResult
from repair_racing.perception.detection_stage import DetectionStage, GateConfig
from repair_racing.perception.detector import BlindnessMaps
from repair_racing.perception.repair_stage import RepairStage

__all__ = ["BlindnessMaps", "DetectionResult", "DetectionStage", "GateConfig", "RepairStage"]
