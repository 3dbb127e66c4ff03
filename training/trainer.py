"""What every training loop shares: the device, the schedule, progress, checkpoints and resuming."""

import json
import logging
import math
import os
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn
from tqdm import tqdm

from repair_racing.core.errors import UserError
from repair_racing.core.file_io import write_atomically
from repair_racing.inference.model import Role, find_model
from repair_racing.training.config import EXECUTION_FIELDS, TrainingConfig
from repair_racing.training.data.frame_sets import FrameSet
from repair_racing.training.export import export_network, load_weights

CHECKPOINT_PERIOD_S = 30.0
MAX_DEFAULT_WORKERS = 15
GPU_LOSS_PERIOD = 20  # steps between reads of the losses, each of which waits for the GPU
Network = TypeVar("Network", bound=nn.Module)
log = logging.getLogger(__name__)


def compute_learning_rate_factor(progress: float) -> float:
    """Warm up over the first 2%, hold until 40%, then decay linearly to 0."""
    return min(0.05 + progress / 0.02, 1.0, (1 - progress) / 0.6)


def find_initial_model(config: TrainingConfig) -> Path | None:
    if config.init is None:
        return None
    path = find_model(config.init)
    if path is None or not path.is_file():
        raise UserError(f"init={str(config.init)!r} is not a model; give a shipped name or an .onnx file")
    return path


class Trainer:
    """One run. Create it first, since it seeds torch; then register the networks and loop over `iterate_steps`."""

    def __init__(self, config: TrainingConfig) -> None:
        config.check_target()
        self.config = config
        self.checkpoint = config.out / "checkpoints" / f"{config.name}.safetensors"
        self.checkpoint.parent.mkdir(parents=True, exist_ok=True)
        self.device = _select_device(config.device)
        self.step = 0
        self.total_steps = config.steps
        self.elapsed_s = 0.0
        self.losses: dict[str, float] = {}  # running means
        self._networks = nn.ModuleDict()
        free_core_count = (config.threads or len(os.sched_getaffinity(0))) - 1
        default_workers = min(
            free_core_count, 1 + free_core_count // 4 if self.device.type == "cpu" else MAX_DEFAULT_WORKERS
        )
        self.worker_count = default_workers if config.workers is None else config.workers
        if config.threads:
            torch.set_num_threads(config.threads)
        torch.set_flush_denormal(True)
        torch.manual_seed(config.seed)

    def set_epoch_size(self, example_count: int) -> None:
        """Convert `config.epochs` to steps."""
        if self.config.epochs:
            self.total_steps = math.ceil(self.config.epochs * example_count / self.config.batch)

    def initialize_model(self, network: Network) -> Network:
        """Register the network that the run exports, with the weights that `config.init` names."""
        if path := find_initial_model(self.config):
            load_weights(network, path)
        return self.register_network("model", network)

    def register_network(self, name: str, network: Network) -> Network:
        """Move a network to the device, and include it in the checkpoints."""
        self._networks[name] = network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        return network

    def to_tensor(self, array: NDArray[Any]) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    def to_pixels(self, frames: NDArray[np.uint8]) -> Tensor:
        """Convert frames to floats, inside `iterate_steps`. bfloat16 represents every level exactly."""
        return self.to_tensor(frames).to(torch.bfloat16 if torch.is_autocast_enabled("cpu") else torch.float32)

    @property
    def progress(self) -> float:
        """From 0 to 1, by steps or by the time limit, whichever is larger."""
        minutes = self.config.minutes
        return max(self.step / self.total_steps, self.elapsed_s / (60 * minutes) if minutes else 0.0)

    def iterate_steps(
        self,
        *optimizers: torch.optim.Optimizer,
        schedule: Callable[[float], float] = compute_learning_rate_factor,
        half: bool = False,
    ) -> Iterator[np.random.Generator]:
        """Yield each step's random generator, from the checkpoint on if there is one.

        With `half`, a step computes in bfloat16 on a CPU that has instructions for it.
        """
        half = half and self.device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
        self._resume_checkpoint(optimizers)
        peak_rates = [(group, group["lr"]) for optimizer in optimizers for group in optimizer.param_groups]
        saved_s, start_time = self.elapsed_s, time.monotonic() - self.elapsed_s
        layout = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
        with tqdm(desc=self.config.name, total=1.0, initial=self.progress, bar_format=layout, mininterval=2) as bar:
            while self.progress < 1:
                for group, peak_rate in peak_rates:
                    group["lr"] = peak_rate * schedule(self.progress)
                with torch.autocast("cpu", enabled=half, cache_enabled=False):
                    yield np.random.default_rng([self.config.seed, self.step])
                self.step += 1
                self.elapsed_s = time.monotonic() - start_time
                bar.set_postfix({"step": self.step, **self.losses}, refresh=False)
                bar.update(min(self.progress, 1) - bar.n)
                if self.elapsed_s - saved_s > CHECKPOINT_PERIOD_S or self.progress >= 1:
                    self._save_checkpoint(optimizers)
                    saved_s = self.elapsed_s

    def step_optimizer(self, optimizer: torch.optim.Optimizer, terms: Mapping[str, Tensor]) -> None:
        """Take one step on the sum of the named loss terms."""
        if not terms:
            raise UserError("every loss has a weight of 0; give one of them a weight")
        values = torch.stack(list(terms.values()))
        if self.device.type == "cpu" or self.step % GPU_LOSS_PERIOD == 0:
            for name, value in zip(terms, values.tolist(), strict=True):
                if not math.isfinite(value):
                    raise UserError(
                        f"the {name} loss is {value} at step {self.step}; lower --learning-rate and pass --overwrite"
                    )
                self.losses[name] = 0.98 * self.losses.get(name, value) + 0.02 * value
        optimizer.zero_grad()
        with torch.autocast("cpu", enabled=False):
            parameters = [p for group in optimizer.param_groups for p in group["params"] if p.requires_grad]
            values.sum().backward(inputs=parameters)
            optimizer.step()

    def export_model(
        self, network: nn.Module, role: Role, method: str, frames: FrameSet, corruptions: str, **metadata: str
    ) -> Path:
        """Export the network with its provenance, verified on some of `frames`, and end the run."""
        metadata = {
            "command": f"repair-racing train {method} {self.config.format_options()}".strip(),
            "data": frames.describe(),
            "corruptions": corruptions,
            "steps": str(self.step),
            **metadata,
        }
        export_network(network, self.config.target, role, frames.sample(np.random.default_rng(0), 4)[0], metadata)
        self.remove_checkpoint()
        return self.config.target

    def remove_checkpoint(self) -> None:
        self.checkpoint.unlink(missing_ok=True)
        if not any(self.checkpoint.parent.iterdir()):
            self.checkpoint.parent.rmdir()

    def _serialize_config(self) -> str:
        """The options that a checkpoint belongs to. A resumed run may have another time limit."""
        values = {name: value for name, value in self.config if name not in (*EXECUTION_FIELDS, "minutes")}
        return json.dumps(values, default=str)

    def _save_checkpoint(self, optimizers: tuple[torch.optim.Optimizer, ...]) -> None:
        tensors = {f"network/{key}": value for key, value in self._networks.state_dict().items()}
        for optimizer_index, optimizer in enumerate(optimizers):
            for index, state in optimizer.state_dict()["state"].items():
                tensors |= {f"{optimizer_index}/{index}/{key}": value for key, value in state.items()}
        tensors["random"] = torch.get_rng_state()
        metadata = {"settings": self._serialize_config(), "step": str(self.step), "elapsed_s": str(self.elapsed_s)}
        with write_atomically(self.checkpoint) as temporary_path:
            save_file({key: value.cpu().contiguous() for key, value in tensors.items()}, temporary_path, metadata)

    def _resume_checkpoint(self, optimizers: tuple[torch.optim.Optimizer, ...]) -> None:
        if not self.checkpoint.exists():
            return
        try:
            with safe_open(self.checkpoint, "pt") as file:
                metadata, tensors = file.metadata(), {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
        except SafetensorError as error:
            raise UserError(f"{self.checkpoint} is damaged ({error}); delete it to restart the run") from error
        if metadata["settings"] != self._serialize_config():
            if self.config.overwrite:
                return
            raise UserError(f"{self.checkpoint} was made with other options; repeat them, or pass --overwrite")
        torch.set_rng_state(tensors.pop("random"))
        self._networks.load_state_dict(_select_prefix("network", tensors))
        for optimizer_index, optimizer in enumerate(optimizers):
            state_dict = optimizer.state_dict()
            for key, value in _select_prefix(str(optimizer_index), tensors).items():
                index, name = key.split("/")
                state_dict["state"].setdefault(int(index), {})[name] = value
            optimizer.load_state_dict(state_dict)
        self.step, self.elapsed_s = int(metadata["step"]), float(metadata["elapsed_s"])
        log.info("resuming %s from step %d", self.config.name, self.step)


def _select_prefix(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {key.removeprefix(f"{prefix}/"): value for key, value in tensors.items() if key.startswith(f"{prefix}/")}


def _select_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise UserError(f"torch has no device {name!r} here; use auto or cpu") from error
