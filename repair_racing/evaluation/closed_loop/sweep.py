"""Closed loop: every controller and repairer drives every track under every corruption, once per seed."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from repair_racing.core.errors import UserError, check_choice
from repair_racing.evaluation.closed_loop.config import SIMULATOR_REFERENCE, ClosedLoopConfig
from repair_racing.evaluation.closed_loop.episode import EpisodeResult, EpisodeSpec, get_pipeline, run_episode
from repair_racing.evaluation.closed_loop.episode_cache import EpisodeCache
from repair_racing.evaluation.conditions import expand_conditions, group_corruptions
from repair_racing.evaluation.inputs import Inputs, load_inputs
from repair_racing.evaluation.parallel import run_jobs
from repair_racing.evaluation.records import Row, compute_ratio, describe_run, group_rows
from repair_racing.sim.rendering.themes import THEMES
from repair_racing.sim.tracks.layouts import load_track

MAX_RUNS = 10_000  # each keeps about 0.2 MB for the report
AVERAGED_KEYS = ("distance_m", "mean_speed_mps", "repaired_share", "stopped_share", "pipeline_ms")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ClosedLoopResult:
    result: Row  # as in result.json: `runs`, `rows` over the seeds, and `overall` over the corruptions
    episodes: dict[EpisodeSpec, EpisodeResult]


def evaluate_closed_loop(config: ClosedLoopConfig) -> ClosedLoopResult:
    """Runs that are cached in `config.out` are not driven again."""
    specs = _list_episodes(config)
    inputs = _load_and_validate_inputs(specs, config)
    config.out.mkdir(parents=True, exist_ok=True)
    if config.source == "donkey":  # one car at a time; uncached, since the remote scene may have changed
        episodes = {spec: run_episode(spec, inputs, config) for spec in specs}
    else:
        episodes = _run_or_load_episodes(specs, inputs, config)
    runs = [
        {
            "controller": spec.controller,
            "repair": spec.repair,
            **vars(spec.condition),
            "track": spec.track,
            "seed": spec.seed,
            **episodes[spec].compute_metrics(config.step_count),
        }
        for spec in specs
    ]
    references = inputs.describe_references()
    if config.reference == SIMULATOR_REFERENCE:
        references = dict.fromkeys(references, "a clean lap of each track and seed")
    result = {"references": references, "overall": _pool_corruptions(runs), "rows": _pool_seeds(runs), "runs": runs}
    return ClosedLoopResult(describe_run(config) | result, episodes)


def _list_episodes(config: ClosedLoopConfig) -> list[EpisodeSpec]:
    conditions = expand_conditions(config.corruptions, config.severities, config.levels)
    tracks = (config.scene,) if config.source == "donkey" else config.tracks
    axes = (tracks, conditions, config.controllers, config.repairs, config.seeds)
    if (run_count := math.prod(map(len, axes))) > MAX_RUNS:
        raise UserError(f"this sweep has {run_count} runs, and the limit is {MAX_RUNS}; split it by track or seed")
    specs = (
        EpisodeSpec(controller, repair, condition, track, seed)
        for track, condition, controller, repair, seed in product(*axes)
    )
    return list(dict.fromkeys(specs))


def _load_and_validate_inputs(specs: Sequence[EpisodeSpec], config: ClosedLoopConfig) -> Inputs:
    """Raise for an invalid track, theme or model before any run starts."""
    tracks = config.tracks if config.source == "sim" else ()
    reference = None if config.reference == SIMULATOR_REFERENCE else config.reference
    inputs = load_inputs(config, reference, config.controllers, config.repairs, config.corruptions, tracks)
    for track in tracks:
        load_track(track)
    if config.look is not None:
        check_choice("look", config.look, THEMES)
    for controller, repair in product(config.controllers, config.repairs):
        get_pipeline(specs[0]._replace(controller=controller, repair=repair), inputs, config)
    return inputs


def _run_or_load_episodes(
    specs: Sequence[EpisodeSpec], inputs: Inputs, config: ClosedLoopConfig
) -> dict[EpisodeSpec, EpisodeResult]:
    cache = EpisodeCache(inputs, config)
    episodes = {spec: episode for spec in specs if (episode := cache.load(spec))}
    if episodes:
        log.info("%d of %d runs are already in %s", len(episodes), len(specs), config.out)
    # Runs in the same scene are adjacent, so that a worker reuses its simulator.
    missing = sorted((spec for spec in specs if spec not in episodes), key=lambda spec: (spec.track, spec.seed))
    for spec, episode in zip(missing, run_jobs(run_episode, missing, inputs, config, "closed loop"), strict=True):
        cache.save(spec, episode)
        episodes[spec] = episode
    return {spec: episodes[spec] for spec in specs}


def _compute_rms_error(runs: Sequence[Row]) -> float | None:
    scored = [(run["rms_cte_m"] ** 2, run["scored_steps"]) for run in runs if run["scored_steps"]]
    if not scored:
        return None
    squares, step_counts = zip(*scored, strict=True)
    return float(np.sqrt(np.average(squares, weights=step_counts)))


def _pool_runs(runs: Sequence[Row], unrepaired_runs: Sequence[Row] = ()) -> Row:
    seed_errors = [
        error for group in group_rows(runs, "seed").values() if (error := _compute_rms_error(group)) is not None
    ]
    return {
        "runs": len(runs),
        "rms_cte_m": _compute_rms_error(runs),
        "spread_m": float(np.std(seed_errors, ddof=1)) if len(seed_errors) > 1 else None,
        "ratio": compute_ratio(_compute_rms_error(runs), _compute_rms_error(unrepaired_runs)),
        "crashes": sum(run["crashes"] for run in runs),
        **{key: float(np.mean([run[key] for run in runs])) for key in AVERAGED_KEYS},
    }


def _pool_seeds(runs: Sequence[Row]) -> list[Row]:
    keys = ("repair", "controller", "corruption", "severity", "track")
    groups = group_rows(runs, *keys)
    return [
        {**dict(zip(keys, values, strict=True)), **_pool_runs(group, groups.get(("none", *values[1:]), ()))}
        for values, group in groups.items()
    ]


def _pool_corruptions(runs: Sequence[Row]) -> list[Row]:
    """Ratios to clean are to the same controller on clean frames with no repair, if the sweep has that run."""
    keys = ("controller", "repair")
    clean_groups = group_rows((run for run in runs if run["corruption"] == "none"), *keys)
    rows = []
    for label, corruptions in {"clean": {"none"}, **group_corruptions(run["corruption"] for run in runs)}.items():
        groups = group_rows((run for run in runs if run["corruption"] in corruptions), *keys)
        for (controller, repair), group in groups.items():
            row = _pool_runs(group, groups.get((controller, "none"), ()))
            clean = _pool_runs(clean_groups.get((controller, "none")) or clean_groups[controller, repair])
            row["ratio_to_clean"] = compute_ratio(row["rms_cte_m"], clean["rms_cte_m"])
            row["distance_share"] = compute_ratio(row["distance_m"], clean["distance_m"])
            rows.append({"controller": controller, "repair": repair, "corruptions": label, **row})
    return rows
