"""`repair-racing train METHOD`."""

import importlib
import pkgutil
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from repair_racing.cli.commands import PROGRAM, select_subcommand

if TYPE_CHECKING:
    from repair_racing.training.config import TrainingConfig


class Method(NamedTuple):
    """Both names are relative to `repair_racing.training`. Only `module` imports torch."""

    summary: str
    module: str = "steering.loop"  # has `train(config) -> Path`
    config_class: str | None = None  # None for a row of ROBUST_CONFIGS


METHODS = {
    "plain": Method("a controller, by imitation on clean frames", "steering.plain", "steering.config:PlainConfig"),
    "generalised": Method(
        "a controller that steers alike on clean and corrupted frames",
        "steering.generalized",
        "steering.config:GeneralizedConfig",
    ),
    "robust": Method("a controller that steers through corruption, by the shipped recipe"),
    "minmax": Method("a controller, by gradient-free adversarial training"),
    "unperturbed": Method("its baseline, on clean frames"),
    "augmentation": Method("its baseline with every perturbation at once"),
    "advbn": Method("its baseline with adversarial batch norm"),
    "maxup": Method("its baseline with the hardest of four perturbations"),
    "augmix": Method("its baseline with mixed chains of perturbations"),
    "cyclegan": Method(
        "a CycleGAN repairer, paired with the controller loss or unpaired",
        "repair.cyclegan",
        "repair.config:CycleGanConfig",
    ),
    "pix2pix": Method(
        "a pix2pix repairer, with or without the controller loss", "repair.pix2pix", "repair.config:Pix2PixConfig"
    ),
    "supervised": Method(
        "a repairer with no discriminator, as a warm start", "repair.supervised", "repair.config:SupervisedConfig"
    ),
    "vae": Method("a variational autoencoder as a repairer", "repair.vae", "repair.config:VaeConfig"),
    "detector": Method(
        "the blindness detector and its gate", "detector.loop", "detector.config:DetectorTrainingConfig"
    ),
}


def get_config_class(method: str) -> type["TrainingConfig"]:
    if name := METHODS[method].config_class:
        config_class: type[TrainingConfig] = pkgutil.resolve_name(f"repair_racing.training.{name}")
        return config_class

    from repair_racing.training.steering.config import ROBUST_CONFIGS

    return ROBUST_CONFIGS[method]


def parse_config(method: str, arguments: Sequence[str]) -> tuple["TrainingConfig", bool]:
    """Return the method's configuration, and whether `--json` is set."""
    from repair_racing.cli.options import JSON_FIELD, create_field, parse_options

    config_class = get_config_class(method)
    fields = config_class.model_fields | {"json": JSON_FIELD}
    if config_class.PAPER_PRESET:
        fields["preset"] = create_field(Literal["paper"], None, "the published networks, loss weights and epochs")
    values = parse_options(fields, arguments, f"{PROGRAM} train {method}", METHODS[method].summary)
    as_json = values.pop("json", False)
    if values.pop("preset", None):
        values = config_class.PAPER_PRESET | ({"epochs": None} if "steps" in values else {}) | values
    return config_class(**values), as_json


def dispatch(arguments: Sequence[str]) -> int:
    summaries = {name: method.summary for name, method in METHODS.items()}
    method = select_subcommand(f"{PROGRAM} train", "method", summaries, arguments)
    config, as_json = parse_config(method, arguments[1:])

    from repair_racing.cli.options import CommandOutput, print_output

    path = importlib.import_module(f"repair_racing.training.{METHODS[method].module}").train(config)
    metadata = _read_metadata(path)
    lines = [f"wrote {path}", *(f"  {key.replace('_', ' ')}: {value}" for key, value in sorted(metadata.items()))]
    return print_output(CommandOutput({"model": str(path), **metadata}, "\n".join(lines)), as_json)


def _read_metadata(path: Path) -> dict[str, str]:
    """The model's metadata, without embedded data."""
    import onnx

    return {entry.key: entry.value for entry in onnx.load(path).metadata_props if len(entry.value) < 2000}
