import csv
import json
import os

import cv2
import numpy as np
import pytest

from repair_racing.cli.main import main
from repair_racing.corruptions import corrupt
from repair_racing.inspection.report import format_time
from repair_racing.sim import Simulator
from repair_racing.sources.image_codec import encode_jpeg
from support.browser import PHONE, has_horizontal_overflow, launch_browser, open_page

NAME_PREFIX = '="><b>'


@pytest.fixture(scope="module")
def clean_frames():
    simulator = Simulator()
    return [simulator.place(0.5 * index, 0, 0, 1).frame for index in range(90)]


def write_images(directory, frames):
    directory.mkdir()
    for index, frame in enumerate(frames):
        cv2.imwrite(str(directory / f"{NAME_PREFIX}{index}.png"), frame[..., ::-1])
    return directory


def darken(frames):
    return [corrupt("dark", frame, np.random.default_rng(0)) for frame in frames]


def run_inspect(capsys, *arguments):
    assert main(["inspect", *map(str, arguments), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    with open(result["csv"], newline="") as file:  # noqa: PTH123
        return result, list(csv.DictReader(file))


@pytest.fixture(scope="module")
def blackout_recording(tmp_path_factory, clean_frames):
    """Frames 3 to 11 are dark, 6 and 7 of them black, and frame 25 is unreadable."""
    frames = [*clean_frames[:3], *darken(clean_frames[3:12]), *clean_frames[12:30]]
    frames[6] = frames[7] = np.zeros_like(frames[0])
    directory = write_images(tmp_path_factory.mktemp("recording") / "<i>lap", frames)
    (directory / f"{NAME_PREFIX}25.png").write_bytes(b"")
    return directory


def test_summary_and_csv_describe_each_frame(blackout_recording, tmp_path, capsys):
    result, rows = run_inspect(capsys, blackout_recording, "--out", tmp_path)
    counts = {"frames": 29, "skipped": 1, "corrupted": 9, "blind": 2, "repeated": 1}
    assert (counts | {"unfamiliar": False, "reference": None}).items() <= result.items()
    assert [int(row["position"]) for row in rows if row["corrupted"] == "1"] == list(range(3, 12))
    expected = {"kind": "dark", "name": f"'{NAME_PREFIX}3.png", "time_s": "0.150", "reference_distance": ""}
    assert expected.items() <= rows[3].items()


def test_report_separates_blackout_and_escapes_names_on_a_phone(blackout_recording, tmp_path):
    with launch_browser() as browser:
        assert main(["inspect", str(blackout_recording), "--out", str(tmp_path)]) == 0
        with open_page(browser, (tmp_path / "report.html").as_uri(), PHONE) as page:
            rows = page.locator("section", has_text="Corrupted segments").locator("tbody tr").all_inner_texts()
            assert [row.split("\t") for row in rows] == [
                ["dark", "3", "3–5", "0:00.2"],
                ["blind (covered)", "2", "6–7", "0:00.3–0:00.4"],
                ["dark", "4", "8–11", "0:00.4–0:00.6"],
            ]
            assert page.get_by_role("img", name="blind", exact=True).locator("rect").get_attribute("x") == "6"
            assert "frame 6 at 0:00.3" in page.get_by_title(f"{NAME_PREFIX}6.png").inner_text()
            assert page.locator("h1").inner_text() == "Inspection of <i>lap"
            assert page.locator("b, i, [role=note]").count() == 0
            assert page.evaluate("[...document.images].every(image => image.naturalWidth === 160)")
            assert not has_horizontal_overflow(page)


def test_reference_settles_an_unfamiliar_recording(clean_frames, tmp_path, capsys):
    reference = write_images(tmp_path / "reference", darken(clean_frames[::2]))
    recording = write_images(tmp_path / "lap", darken(clean_frames[1:60:2]))
    result, _ = run_inspect(capsys, recording, "--out", tmp_path / "out")
    assert result["unfamiliar"]
    assert "A reference settles it" in (tmp_path / "out" / "report.html").read_text()

    result, rows = run_inspect(capsys, recording, "--out", tmp_path / "out", "--reference", reference)
    assert (result["unfamiliar"], result["reference"]) == (False, str(reference))
    assert result["corrupted"] <= 3
    assert np.median([float(row["reference_distance"]) for row in rows]) < 1
    assert "A reference settles it" not in (tmp_path / "out" / "report.html").read_text()


def test_light_that_fails_midway_is_not_called_unfamiliar(clean_frames, tmp_path, capsys):
    recording = write_images(tmp_path / "lap", [*clean_frames[:8], *darken(clean_frames[8:30])])
    result, _ = run_inspect(capsys, recording, "--out", tmp_path / "out")
    assert (result["corrupted"], result["unfamiliar"]) == (22, False)


def test_rows_do_not_depend_on_batch_boundaries(clean_frames, tmp_path, capsys, monkeypatch):
    recording = write_images(tmp_path / "lap", [*clean_frames[:3], *[clean_frames[3]] * 7, *darken(clean_frames[:4])])
    _, expected = run_inspect(capsys, recording, "--out", tmp_path / "out")
    monkeypatch.setattr("repair_racing.inspection.frame_detection.BATCH_SIZE", 2)
    _, rows = run_inspect(capsys, recording, "--out", tmp_path / "out")
    assert rows == expected
    assert [int(row["repeats"]) for row in rows] == [0, 0, 0, *range(7), 0, 0, 0, 0]


def test_nothing_is_written_into_a_recording(clean_frames, tmp_path, monkeypatch, capsys):
    recording, reference = (write_images(tmp_path / name, clean_frames[:2]) for name in ("lap", "reference"))
    monkeypatch.chdir(recording)
    assert main(["inspect", "."]) == 0
    assert (tmp_path / "lap-inspection" / "report.html").exists()
    for options in (["--out", "report"], ["--reference", str(reference), "--out", str(reference / "report")]):
        assert main(["inspect", ".", *options]) == 2
        assert "inside the recording" in capsys.readouterr().err
    assert len([*recording.iterdir(), *reference.iterdir()]) == 4


def test_file_name_that_is_not_utf_8_is_reported(clean_frames, tmp_path):
    (tmp_path / "lap").mkdir()
    (tmp_path / "lap" / os.fsdecode(b"caf\xe9.jpg")).write_bytes(encode_jpeg(clean_frames[0]))
    assert main(["inspect", str(tmp_path / "lap"), "--out", str(tmp_path / "out")]) == 0
    assert "caf?.jpg" in (tmp_path / "out" / "report.html").read_text()


@pytest.mark.parametrize(("time_s", "expected"), [(59.97, "1:00.0"), (3725.26, "1:02:05.3"), (-2.0, "-0:02.0")])
def test_time_format(time_s, expected):
    assert format_time(time_s) == expected
