"""Loading a reference from frames, recordings, files and donkeycar's database."""

import json
import logging
import zipfile

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from repair_racing.core.drive_command import Command
from repair_racing.core.errors import UserError
from repair_racing.core.frames import SHAPE
from repair_racing.corruptions import corrupt
from repair_racing.perception.reference import MAX_FRAMES, REFERENCE_FILE_NAME, Reference, load_reference
from repair_racing.sim import Simulator
from repair_racing.sources import TubWriter


@pytest.fixture(scope="module")
def frames():
    simulator = Simulator()
    return np.stack([simulator.place(s_m).frame for s_m in np.linspace(0, simulator.track.length_m, 30, False)])


@pytest.fixture(scope="module")
def reference_bytes(frames, tmp_path_factory):
    path = tmp_path_factory.mktemp("reference") / REFERENCE_FILE_NAME
    Reference(frames[:20], "a lap").save(path)
    return path.read_bytes()


def write_tub(directory, frames):
    writer = TubWriter(directory)
    for frame in frames:
        writer.write(frame, Command(0.0, 0.3))
    return directory


def add_noise(frame, sigma, rng):
    return np.clip(frame + rng.normal(0, sigma, SHAPE), 0, 255).astype(np.uint8)


@pytest.fixture
def car(tmp_path, frames):
    """A donkeycar directory with a pilot, and tubs of 21 and 25 frames."""
    directory = tmp_path / "mycar"
    write_tub(directory / "data" / "tub_1", frames[:21])
    write_tub(directory / "data" / "tub_2", frames[5:])
    (directory / "models").mkdir()
    (directory / "models" / "pilot.tflite").touch()
    return directory


def load_for_pilot(car, entries, models=None):
    (car / "models" / "database.json").write_text(entries if isinstance(entries, str) else json.dumps(entries))
    return load_reference("auto", models, car / "models" / "pilot.tflite")


def test_frames_of_any_size_are_converted_in_order(frames):
    assert np.array_equal(load_reference(frames).frames, frames)
    doubled = [cv2.resize(frame, (320, 240), interpolation=cv2.INTER_NEAREST) for frame in frames]
    assert np.array_equal(load_reference(doubled).frames, frames)


def test_large_tub_is_sampled_deterministically_with_bounded_reads(frames, tmp_path, monkeypatch):
    tub = write_tub(tmp_path / "tub", frames)
    lines = (tub / "catalog_0.catalog").read_text().splitlines(keepends=True)
    (tub / "catalog_0.catalog").write_text("".join(lines * 700))
    decoded, decode = [], cv2.imdecode
    monkeypatch.setattr(cv2, "imdecode", lambda *arguments: decoded.append(1) or decode(*arguments))
    reference = load_reference(tub)
    assert len(reference.frames) == MAX_FRAMES < len(decoded) < 400
    assert np.array_equal(load_reference(str(tub)).frames, reference.frames)


def test_file_round_trip_is_near_lossless_and_about_one_megabyte(frames, tmp_path):
    path = tmp_path / "home.reference"
    Reference(frames, "a lap").save(path)
    loaded = load_reference(path)
    assert np.abs(loaded.frames.astype(int) - frames).mean() < 3
    assert "a lap" in loaded.source
    Reference(np.tile(frames, (8, 1, 1, 1)), "eight laps").save(path)
    assert 0.5e6 < path.stat().st_size < 1.5e6


@given(st.data())
def test_damaged_file_loads_or_raises_user_error(reference_bytes, tmp_path_factory, data):
    damaged = bytearray(reference_bytes)
    for index in data.draw(st.lists(st.integers(-1500, 200), min_size=1, max_size=3)):  # the headers and directory
        damaged[index] = data.draw(st.integers(0, 255))
    path = tmp_path_factory.getbasetemp() / "damaged.zip"
    path.write_bytes(damaged[: data.draw(st.sampled_from([None, None, None, 0, 5000]))])
    try:
        frame_count = len(load_reference(path).frames)
    except UserError as error:
        assert str(path) in str(error)
    else:
        assert frame_count == 20


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        ({"format_version": 2}, "format_version=2"),
        ({"format_version": 1, "frame_count": 10**9, "source": ""}, "frame_count=1000000000"),
        ([], "not a valid reference file"),
    ],
)
def test_invalid_manifest_is_rejected_by_cause(tmp_path, manifest, message):
    with zipfile.ZipFile(tmp_path / "reference.zip", "w") as archive:
        archive.writestr("reference.json", json.dumps(manifest))
    with pytest.raises(UserError, match=message):
        load_reference(tmp_path / "reference.zip")


def test_unusable_frames_are_rejected_by_cause(frames):
    rng = np.random.default_rng(0)
    parked = [add_noise(frames[3] * rng.uniform(0.3, 0.35), 2, rng) for _ in range(25)]
    covered = [corrupt("covered", frame, rng) for frame in frames]
    for source, message in ((frames[:5], "5 of 5;"), (frames[0], "1 of 1;"), (parked, "parked"), (covered, "covered")):
        with pytest.raises(UserError, match=f"too few usable frames.*{message}"):
            load_reference(source)


def test_unusable_frames_among_good_ones_are_excluded_and_counted(frames, caplog):
    caplog.set_level(logging.INFO)
    reference = load_reference([*[np.zeros(SHAPE, np.uint8)] * 7, *[frames[0]] * 4, *frames])
    assert np.array_equal(reference.frames, frames)
    assert "30 frames from the given frames (excluded: 7 from a covered lens, 4 from a parked car)" in caplog.text


def test_slow_car_is_not_parked():
    simulator = Simulator()
    assert len(load_reference([simulator.place(0.02 * index).frame for index in range(40)]).frames) >= 20


@pytest.mark.parametrize(
    ("source", "message"),
    [("", "empty"), ("atuo", "auto, none"), (3, "type int"), ([np.zeros(SHAPE)] * 30, "float64")],
)
def test_invalid_source_raises_user_error(source, message):
    with pytest.raises(UserError, match=message):
        load_reference(source)


def test_auto_prefers_the_models_directory_then_the_database_then_none(car, tmp_path, reference_bytes):
    entries = [{"Name": "pilot", "Tubs": "data/tub_1"}]
    (tmp_path / REFERENCE_FILE_NAME).write_bytes(reference_bytes)
    assert len(load_for_pilot(car, entries, tmp_path).frames) == 20
    assert len(load_for_pilot(car, entries).frames) == 21
    assert load_for_pilot(car, [{"Name": "other", "Tubs": "data/tub_1"}]) is None
    assert load_reference("none", tmp_path) is None
    assert load_reference("auto", None, "plain") is load_reference("auto", None, print) is None


@pytest.mark.parametrize(
    ("entry", "expected_count"),
    [
        ({"Tubs": "./data/tub_2/"}, 25),
        ({"Tubs": "~/mycar/data/tub_1,data/tub_2,data/deleted"}, 46),
        ({"Tubs": "/home/trainer/mycar/data/tub_2", "Config": "a string in donkeycar 4"}, 25),
        ({"Tubs": "C:\\cars\\d5\\data\\tub_2", "Config": {"CAR_PATH": "C:\\cars\\d5"}}, 25),
        ({"Tubs": "/home/trainer/other_car/data/tub_2"}, None),
        ({"Tubs": None}, None),
    ],
)
def test_newest_database_entry_names_the_tubs(car, entry, expected_count, monkeypatch):
    monkeypatch.setenv("HOME", str(car.parent))
    reference = load_for_pilot(car, [{"Name": "pilot", "Tubs": "data/tub_1"}, {"Name": "pilot", **entry}])
    assert (reference and len(reference.frames)) == expected_count


@pytest.mark.parametrize("content", ['[{"Name": "pi', "{}", '[{"Name": "pilot", "Tubs": "models"}]'])
def test_unusable_database_gives_a_warning_and_no_reference(car, content, caplog):
    assert load_for_pilot(car, content) is None
    assert "no reference for the pilot" in caplog.text
