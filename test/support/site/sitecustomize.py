"""On the PYTHONPATH of a car under test, this gives each of its processes the fake hardware."""

import os
import sys

from support import fake_hardware

hardware = fake_hardware.Hardware(os.environ["FAKE_CAR"])
hardware.patch_bus(setattr)
hardware.patch_clock(setattr)
if any("camera" in argument for argument in sys.orig_argv[:4]):
    hardware.patch_camera(setattr)
