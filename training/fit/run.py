"""The steps of `fit` in order."""

import shlex
import time
from collections.abc import Sequence
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from repair_racing.control import Controller
from repair_racing.core.errors import UserError
from repair_racing.datasets.steering_metrics import compute_correlation, predict_steering
from repair_racing.inference import Model, Runtime, find_model
from repair_racing.inference.model import SHIPPED_MODELS_DIRECTORY, Role, list_model_names, read_onnx
from repair_racing.perception.detector import find_detector, get_maps_path
from repair_racing.perception.reference import (
    MAX_VENUE_FRAMES,
    REFERENCE_FILE_NAME,
    Reference,
    create_reference,
    load_reference,
)
from repair_racing.pilots import convert_pilot
from repair_racing.training.data.frame_sets import Clip, FrameSet, read_clips
from repair_racing.training.fit.conclusion import (
    MIN_CORRELATION,
    FitContext,
    conclude_source_domain,
    conclude_target_domain,
)
from repair_racing.training.fit.config import FitConfig
from repair_racing.training.fit.measurement import CLEAN_FACTOR, VENUE, MeasurementSet, sample_evenly
from repair_racing.training.fit.model_selection import compute_label_error, compute_selection_error
from repair_racing.training.fit.output_directory import lock_output_directory
from repair_racing.training.fit.report import compute_target_correlations, summarize_measurements, write_report_page
from repair_racing.training.fit.target_domain import CHECK_FRAMES, TargetDomain

# Frame counts: for each minute of training, the minimum and the maximum. A frame takes 58 kB.
SOURCE_DOMAIN_FRAMES = (3000, 3000, 8000)
TARGET_DOMAIN_FRAMES = (3000, 1500, 4000)
TEST_FRAMES = (12, 60, 120)
RUN_LENGTH = 100  # consecutive frames, from which motion can be estimated
CPU = Runtime(provider="cpu")


class ModelFile(NamedTuple):
    content: bytes
    outcome: str


def fit_models(tubs: Sequence[Path], out: Path, config: FitConfig, started_s: float) -> dict[str, Any]:
    """Write the output directory and return the report. `started_s` is the command's start by `time.monotonic`."""
    trains = config.minutes > 0
    initial_repairer = _find_initial_model(config.repair, "repairer", config)
    pilot_graph = _read_pilot(config.pilot, config.myconfig) if config.pilot else None
    clips = read_clips(tubs, trains and not pilot_graph, _scale_count(SOURCE_DOMAIN_FRAMES, config), RUN_LENGTH)
    target_clips = read_clips(config.venue, False, _scale_count(TARGET_DOMAIN_FRAMES, config), RUN_LENGTH)
    source_domain = FrameSet([clip.split()[0] for clip in clips])
    tub_names = [path.resolve().name for path in tubs]
    reference = _load_reference(config, source_domain, ", ".join(tub_names))
    test_count = _scale_count(TEST_FRAMES, config)
    validation_clips = [_select_validation_part(clip) for clip in clips]
    inputs = {
        "recordings": [[str(path.resolve()) for path in paths] for paths in (tubs, config.venue)],
        "models": [sha256(graph).hexdigest() for graph in (pilot_graph or b"", read_onnx(initial_repairer))],
        "options": [config.repair, config.seed, config.steps, config.follow_motion, config.reference],
    }
    command = shlex.join(["repair-racing", "fit", *tub_names])

    with lock_output_directory(out, inputs, config.overwrite) as directory:
        started_s -= directory.resumed_s
        if trains:
            from repair_racing.training.fit.tuning import Tuner  # torch takes seconds to import

            tuner = Tuner(directory, config, started_s, source_domain, FrameSet(validation_clips))

        models: dict[str, ModelFile] = {}
        if pilot_graph:
            pilot_path = directory.work / "plain.onnx"
            pilot_path.write_bytes(pilot_graph)
            models["plain"] = ModelFile(pilot_graph, "your pilot, unchanged")
        else:
            pilot_path = initial_controller = _find_initial_model("robust", "controller", config)
            if trains:
                sample = sample_evenly(validation_clips, CHECK_FRAMES)
                candidates = initial_controller, tuner.tune_controller(initial_controller)
                pilot_path = min(candidates, key=lambda path: compute_label_error(Controller(path, None, CPU), sample))
                models["robust"] = _describe_model(pilot_path, initial_controller, command)
                # A controller that learned only the simulator, or only the throttle, must not pass for the owner's.
                correlation = _correlate_with_driver(Controller(pilot_path, None, CPU), validation_clips)
                if pilot_path != initial_controller and (correlation or 0) >= MIN_CORRELATION:
                    models["plain"] = ModelFile(models["robust"].content, "the same as robust.onnx")
        pilot = Controller(pilot_path, None, CPU)
        target_domain = TargetDomain(target_clips, source_domain, pilot, config.follow_motion) if target_clips else None

        # Without training nothing is selected, so every held-out home frame and every venue frame is a test frame.
        test_clips = [_select_test_part(clip) if trains else clip.split()[1] for clip in clips]
        target_sample = None
        if target_domain:
            select_part = _select_test_part if trains else lambda clip: clip
            target_sample, recorded, estimated = target_domain.sample_part(select_part, 2 * CLEAN_FACTOR * test_count)
        measurement_started_s = time.monotonic()
        test_set = MeasurementSet(test_clips, test_count, pilot, target_sample)
        setups = {
            "unrepaired": test_set.measure_unrepaired(),
            "before": test_set.measure_repaired(initial_repairer, config.models, "auto"),
        }

        repairer = initial_repairer
        if trains:
            # Selection and the last measurement take about as long as the measurements so far.
            reserved_s = 1.2 * (time.monotonic() - measurement_started_s)
            tuned = tuner.tune_repairer(initial_repairer, pilot_path, target_domain, reference, reserved_s)
            tuned_reference = reference
            if reference and target_domain:  # the gate opens on those frames only for a repairer that was tuned on them
                target_frames = sample_evenly(target_domain.frames.clips, MAX_VENUE_FRAMES).frames
                tuned_reference = replace(reference, venue_frames=target_frames)
            target_sample = (
                target_domain.sample_part(_select_validation_part, 2 * test_count)[0] if target_domain else None
            )
            validation_set = MeasurementSet(validation_clips, test_count // 2, pilot, target_sample)
            repairer, reference = min(
                [(initial_repairer, reference), (tuned, tuned_reference)],
                key=lambda pair: compute_selection_error(validation_set, pair[0], config.models, pair[1]),
            )
        reference_path = None
        if reference:
            reference_path = directory.work / REFERENCE_FILE_NAME
            reference.save(reference_path)
        setups["after"] = test_set.measure_repaired(repairer, config.models, reference_path)
        if trains or initial_repairer.parent != SHIPPED_MODELS_DIRECTORY:
            models[config.repair] = _describe_model(repairer, initial_repairer, command)
        if (detector := find_detector(config.models)).parent != SHIPPED_MODELS_DIRECTORY:
            paths = [path for path in (detector, get_maps_path(detector)) if path.exists()]
            models |= {path.stem: ModelFile(read_onnx(path), "copied from --models") for path in paths}

        report = {
            "out": str(out),
            "models": [{"model": name, "outcome": model.outcome} for name, model in models.items()],
            "reference": reference.describe() if reference else None,
            "training_frames": len(source_domain),
            **summarize_measurements(test_set, setups),
        }
        drive_arguments = _format_drive_arguments(out, config) if "plain" in models else ""
        context = FitContext(drive_arguments, trains, _correlate_with_driver(pilot, source_domain.clips))
        report["home"] = conclude_source_domain(report, context)._asdict()
        driver = dict(test_set.labels)
        if target_domain:
            report["venue_correlation"] = compute_target_correlations(setups, recorded)
            report["venue_follows_motion"] = target_domain.follows_motion
            driver[VENUE] = estimated if report["venue_correlation"]["unrepaired"] is None else recorded
            correlations = compute_target_correlations(setups, driver[VENUE])
            report["venue"] = conclude_target_domain(report, context, correlations)._asdict()
        report |= report["venue" if target_domain else "home"]
        page_path = directory.work / "report.html"
        write_report_page(page_path, report, test_set, setups, driver)
        report["seconds"] = round(time.monotonic() - started_s, 1)
        files = {f"{name}.onnx": model.content for name, model in models.items()}
        files |= {path.name: path.read_bytes() for path in (reference_path, page_path) if path}
        directory.publish(files, report)
    return report


def _load_reference(config: FitConfig, source_domain: FrameSet, source: str) -> Reference | None:
    if config.reference != "auto":
        return load_reference(config.reference)
    return create_reference([frame for clip in source_domain.clips for frame in clip.frames], source)


def _select_validation_part(clip: Clip) -> Clip:
    held_out = clip.split()[1]
    return held_out[: len(held_out) // 3]


def _select_test_part(clip: Clip) -> Clip:
    held_out = clip.split()[1]
    return held_out[len(held_out) // 3 :]


def _scale_count(rule: tuple[int, int, int], config: FitConfig) -> int:
    per_minute, minimum, maximum = rule
    return int(np.clip(per_minute * config.minutes, minimum, maximum))


def _correlate_with_driver(pilot: Controller, clips: Sequence[Clip]) -> float | None:
    sample = sample_evenly(clips, CHECK_FRAMES)
    return compute_correlation(predict_steering(pilot, sample.frames), sample.commands[:, 0].astype(float))


def _format_drive_arguments(out: Path, config: FitConfig) -> str:
    repair = "" if config.repair == FitConfig.model_fields["repair"].default else f" repair:={config.repair}"
    return f"models:={shlex.quote(str(out))} controller:=plain{repair}"


def _find_initial_model(name: str, role: Role, config: FitConfig) -> Path:
    path = find_model(name, config.models)
    if path is None or path.stem != name:
        choices = ", ".join(list_model_names(role, config.models))
        raise UserError(f"there is no {role} named {name!r} to tune; choose from {choices}")
    return Model(path, role, CPU).path


def _read_pilot(path: Path, myconfig: Path | None) -> bytes:
    graph = convert_pilot(path, myconfig) if path.suffix.lower() != ".onnx" else None
    Model(path, "controller", CPU, graph)
    return graph or read_onnx(path)


def _describe_model(selected: Path, initial: Path, command: str) -> ModelFile:
    if selected == initial:
        return ModelFile(read_onnx(initial), "left as it was, since no tuning made it better")
    import onnx

    model = onnx.load(selected)
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    onnx.helper.set_model_props(model, metadata | {"command": command})  # the trainer records `train`
    return ModelFile(model.SerializeToString(), "fitted")
