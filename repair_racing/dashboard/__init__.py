"""The live page and the video."""
