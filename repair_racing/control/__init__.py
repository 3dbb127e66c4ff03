"""Steering, slowing and stopping."""

from repair_racing.control.control_stage import ControlStage
from repair_racing.control.controller import Controller
from repair_racing.control.safety import ControlResult, SafetyConfig, SafetyFilter

__all__ = ["ControlResult", "ControlStage", "Controller", "SafetyConfig", "SafetyFilter"]
