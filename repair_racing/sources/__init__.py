"""Frame sources: recordings, the Donkey simulator and cameras."""

from repair_racing.sources.recordings.format_detection import open_recording
from repair_racing.sources.recordings.recording import Record, Recording
from repair_racing.sources.recordings.tub_writer import TubWriter

__all__ = ["Record", "Recording", "TubWriter", "open_recording"]
