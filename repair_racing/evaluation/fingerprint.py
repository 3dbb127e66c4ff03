"""A hash of the installed package, which the run cache and the Dask workers compare."""

from pathlib import Path

from repair_racing.evaluation.inputs import hash_contents
from repair_racing.inference.model import SHIPPED_MODELS_DIRECTORY

PACKAGE_DIRECTORY = Path(__file__).parents[1]
LINKED_DIRECTORIES = ("config", "models", "training")  # symbolic links in a checkout, and copies once installed


def hash_package() -> str:
    """Return the hash of the source files that an evaluation can import, and of the shipped models."""
    sources = [
        path
        for path in sorted(PACKAGE_DIRECTORY.rglob("*.py"))
        if path.relative_to(PACKAGE_DIRECTORY).parts[0] not in LINKED_DIRECTORIES
    ]
    return hash_contents(path.read_bytes() for path in (*sources, *sorted(SHIPPED_MODELS_DIRECTORY.glob("*.onnx"))))
