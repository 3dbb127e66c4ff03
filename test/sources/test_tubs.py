import errno
import json
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from repair_racing.core.drive_command import Command
from repair_racing.core.errors import UserError
from repair_racing.sources import TubWriter, open_recording
from repair_racing.sources.image_codec import encode_jpeg
from repair_racing.sources.recordings import tub_writer
from support.tub_factory import create_frame, edit_line, get_frame_numbers, write_v1_tub, write_v2_tub


@pytest.fixture
def tub(tmp_path, monkeypatch):
    monkeypatch.setattr(tub_writer, "CATALOG_LENGTH", 3)
    return write_v2_tub(tmp_path / "Zoë's tub [1]")


def test_written_records_read_back(tub):
    recording = open_recording(tub)
    records = list(recording)
    assert get_frame_numbers(records) == list(range(6))
    assert records[4][1:] == ("4_cam_image_array_.jpg", 0.2, 0.04, 0.3, 4)
    assert np.abs(records[4].frame - create_frame(4).astype(int)).max() <= 2
    assert get_frame_numbers(recording.take([5, 1, 1])) == [1, 5]
    assert not recording.skipped


def test_deletions_count_lines_across_catalogs_not_indexes(tub):
    edit_line(tub / "catalog_1.catalog", 0, {"_index": 4})
    edit_line(tub / "manifest.json", 4, {"deleted_indexes": [0, 4, 99]})
    recording = open_recording(tub)
    assert get_frame_numbers(recording) == [1, 2, 3, 5]
    assert recording.skipped == {"deleted": 2}


def test_unlisted_catalogs_do_not_count(tub):
    edit_line(tub / "manifest.json", 4, {"paths": ["catalog_0.catalog"]})
    recording = open_recording(tub)
    assert get_frame_numbers(recording) == [0, 1, 2]
    assert recording.skipped == {"in an unlisted catalog": 3}


def test_damaged_records_are_skipped_and_counted_once(tub):
    image_paths = sorted((tub / "images").iterdir())
    image_paths[0].unlink()
    image_paths[1].write_bytes(b"")
    image_paths[2].write_bytes(image_paths[2].read_bytes()[:-40])
    image_paths[3].write_bytes(b"not an image")
    (tub / "catalog_1.catalog").write_bytes((tub / "catalog_1.catalog").read_bytes()[:-30])
    recording = open_recording(tub)
    assert get_frame_numbers(recording) == get_frame_numbers(recording) == [4]
    causes = ["missing image", "empty image", "image cut short", "unreadable image", "unreadable record"]
    assert recording.skipped == dict.fromkeys(causes, 1)


def test_bom_crlf_and_appledouble_files_are_ignored(tub):
    for path in [*tub.glob("*.catalog"), tub / "manifest.json"]:
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
        path.with_name(f"._{path.name}").write_bytes(b"\0\5\26\7")
    recording = open_recording(tub)
    assert get_frame_numbers(recording) == list(range(6))
    assert not recording.skipped


def test_truncated_manifest_yields_all_records_with_warning(tub, caplog):
    (tub / "manifest.json").write_text("\n".join((tub / "manifest.json").read_text().splitlines()[:4]))
    assert get_frame_numbers(open_recording(tub)) == list(range(6))
    assert "deletions" in caplog.text


@pytest.mark.parametrize(
    ("changes", "labels"),
    [
        ({"user/angle": -1.25}, (-1.0, 0.3)),
        ({"user/angle": None}, (None, 0.3)),
        ({"user/angle": float("nan")}, (None, 0.3)),
        ({"user/mode": "local", "pilot/angle": 0.5, "pilot/throttle": 0.6}, (0.5, 0.6)),
        ({"user/mode": "local_angle", "pilot/angle": 0.5, "pilot/throttle": 0.6}, (0.5, 0.3)),
        ({"user/mode": "local"}, (None, None)),
        ({"cam/image_array": "C:\\mycar\\data\\0_cam_image_array_.jpg"}, (0.0, 0.3)),
    ],
)
def test_labels_are_the_applied_command(tub, changes, labels):
    edit_line(tub / "catalog_0.catalog", 0, changes)
    record = next(iter(open_recording(tub)))
    assert (record.position, record.steering, record.throttle) == (0, *labels)


def test_other_frame_sizes_are_resized(tub):
    (tub / "images" / "2_cam_image_array_.jpg").write_bytes(encode_jpeg(create_frame(2, (224, 224))))
    (record,) = open_recording(tub).take([2])
    assert (record.frame.shape, get_frame_numbers([record])) == ((120, 160, 3), [2])


def test_v1_sorts_by_number_and_honors_exclusions(tmp_path):
    tub = write_v1_tub(tmp_path / "tub", [1, 2, 9, 10, 21])
    (tub / "exclude.json").write_text("[9]")
    (tub / "._record_3.json").write_bytes(b"\0\5")
    (tub / "record_22.json").write_text("")
    recording = open_recording(tub)
    assert get_frame_numbers(recording) == [1, 2, 10, 21]
    assert recording.skipped == {"deleted": 1, "unreadable record": 1}


def test_directory_of_tubs_is_concatenated(tmp_path):
    write_v1_tub(tmp_path / "data" / "tub_10", [7, 8])
    write_v2_tub(tmp_path / "data" / "tub_2", 2)
    edit_line(write_v2_tub(tmp_path / "data" / "tub_3", 1) / "manifest.json", 4, {"deleted_indexes": [0]})
    (tmp_path / "loss.png").write_bytes(encode_jpeg(create_frame(20)))
    recording = open_recording(tmp_path)
    assert get_frame_numbers(recording) == [0, 1, 7, 8]
    assert [(record.name, record.position) for record in recording.take([3])] == [
        ("data/tub_10/8_cam-image_array_.jpg", 3)
    ]
    assert recording.skipped == {"deleted": 1}


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda tub: edit_line(tub / "manifest.json", 4, {"deleted_indexes": list(range(6))}), "every record.*deleted"),
        (lambda tub: shutil.rmtree(tub / "images"), "6 missing image"),
        (lambda tub: edit_line(tub / "manifest.json", 4, {"paths": 3}), "manifest"),
        (lambda tub: [path.unlink() for path in tub.glob("*.catalog")], "6 in a missing catalog"),
        (shutil.rmtree, "does not exist"),
    ],
)
def test_tub_without_usable_record_names_the_cause(tub, damage, cause):
    damage(tub)
    with pytest.raises(UserError, match=cause):
        open_recording(tub)


def test_a_missing_catalog_does_not_shift_later_deletions(tub):
    (tub / "catalog_0.catalog").unlink()
    edit_line(tub / "manifest.json", 4, {"deleted_indexes": [4]})
    recording = open_recording(tub)
    assert get_frame_numbers(recording) == [3, 5]
    assert recording.skipped == {"in a missing catalog": 3, "deleted": 1}


def test_damaged_recording_in_directory_is_skipped(tmp_path, caplog):
    write_v2_tub(tmp_path / "good", 2)
    edit_line(write_v2_tub(tmp_path / "bad", 2) / "manifest.json", 4, {"paths": 3})
    (tmp_path / "movie.mp4").write_bytes(b"cut short")
    recording = open_recording(tmp_path)
    assert (get_frame_numbers(recording), recording.skipped) == ([0, 1], {"unreadable recording": 2})
    assert "movie.mp4" in caplog.text


def test_syntax_error_in_manifest_is_refused(tub):
    manifest = tub / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"deleted_indexes": []', '"deleted_indexes": [1,]'))
    with pytest.raises(UserError, match="fifth line"):
        open_recording(tub)


@pytest.mark.parametrize(
    "reformat",
    [
        lambda lines: [*lines[:2], "", *lines[3:]],
        lambda lines: [*lines[:2], *lines[3:]],
        lambda lines: [*lines[:2], '{"paths": "not the list', *lines[3:]],
        lambda lines: [json.dumps(json.loads(line), indent=2) for line in lines],
        lambda lines: [*lines, "", "\0\0\0"],
    ],
    ids=["blank metadata", "no metadata", "invalid metadata", "indented", "trailing zeros"],
)
def test_deletions_hold_whatever_the_other_manifest_lines_are(tub, reformat, caplog):
    manifest = tub / "manifest.json"
    edit_line(manifest, 4, {"deleted_indexes": [1, 2, 3]})
    manifest.write_text("\n".join(reformat(manifest.read_text().splitlines())))
    assert get_frame_numbers(open_recording(tub)) == [0, 4, 5] and not caplog.text


def test_utf16_manifest_is_refused(tub):
    (tub / "manifest.json").write_text((tub / "manifest.json").read_text(), encoding="utf-16")
    with pytest.raises(UserError, match=r"manifest\.json is not UTF-8"):
        open_recording(tub)


@pytest.mark.parametrize(("value", "expected"), [("0,25", None), (True, None), (None, None), (25, 1)])
def test_implausible_label_is_logged_once(tub, caplog, value, expected):
    for line_index in (1, 2):
        edit_line(tub / "catalog_0.catalog", line_index, {"user/angle": value})
    assert [record.steering for record in open_recording(tub).take([0, 1, 2])] == [0, expected, expected]
    [message] = caplog.messages
    assert "1_cam_image_array_.jpg" in message and "user/angle" in message


def test_tubs_inside_a_tub_are_read_too(tub):
    write_v1_tub(tub / "tub_1", [9])
    assert get_frame_numbers(open_recording(tub)) == [0, 1, 2, 3, 4, 5, 9]


def test_symlink_loops_and_directories_named_like_files(tub, tmp_path):
    (tub / "catalog_0.catalog").unlink()
    (tub / "catalog_0.catalog").symlink_to("catalog_0.catalog")
    assert get_frame_numbers(open_recording(tub)) == [3, 4, 5]
    (write_v1_tub(tmp_path / "old", [1]) / "exclude.json").mkdir()
    assert get_frame_numbers(open_recording(tmp_path / "old")) == [1]


@pytest.fixture(scope="module")
def mutated_tub(tmp_path_factory):
    return write_v2_tub(tmp_path_factory.mktemp("fuzz") / "tub", 4)


def check_mutated_tub(path, content):
    """Any content must give well-formed records or a one-line UserError."""
    original = path.read_bytes()
    path.write_bytes(content)
    try:
        for record in open_recording(path.parent):
            assert record.frame.shape == (120, 160, 3)
            assert np.isfinite(record.time_s)
            assert all(label is None or -1 <= label <= 1 for label in (record.steering, record.throttle))
    except UserError as error:
        assert "\n" not in str(error)
    finally:
        path.write_bytes(original)


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.text().map(lambda name: f"{name}.jpg"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=2),
    max_leaves=4,
)


@settings(max_examples=80)
@given(st.sampled_from(["manifest.json", "catalog_0.catalog"]), st.data(), json_values)
def test_any_value_in_any_field(mutated_tub, name, data, value):
    *lines, last = (mutated_tub / name).read_text().splitlines()
    fields = json.loads(last)
    fields[data.draw(st.sampled_from(sorted(fields)))] = value
    check_mutated_tub(mutated_tub / name, "\n".join([*lines, json.dumps(fields)]).encode())


@settings(max_examples=80)
@given(st.sampled_from(["manifest.json", "catalog_0.catalog"]), st.integers(0, 700), st.integers(0, 700), st.binary())
def test_any_bytes_anywhere(mutated_tub, name, start, length, inserted_bytes):
    content = (mutated_tub / name).read_bytes()
    check_mutated_tub(mutated_tub / name, content[:start] + inserted_bytes + content[start + length :])


def test_full_disk_names_the_tub_and_later_records_stay_intact(tmp_path):
    writer = TubWriter(tmp_path)
    writer.write(create_frame(0), Command(0, 0))
    (tmp_path / "images" / "1_cam_image_array_.jpg").symlink_to("/dev/full")
    with pytest.raises(OSError, match=tmp_path.name) as raised:
        writer.write(create_frame(1), Command(0, 0))
    assert raised.value.errno == errno.ENOSPC
    (tmp_path / "images" / "1_cam_image_array_.jpg").unlink()
    with (tmp_path / "catalog_0.catalog").open("a") as catalog:
        catalog.write('{"_index": 1, "_ses')
    writer.write(create_frame(2), Command(0, 0))
    assert get_frame_numbers(open_recording(tmp_path)) == [0, 2]


def test_a_real_tub_gives_the_frames_that_donkeycar_does(shared_tub):
    recording = open_recording(shared_tub("car_mat"))
    assert (len(recording), recording.skipped) == (4191, {"deleted": 4809})


def test_writer_records_mode_and_omits_non_finite_values(tmp_path):
    writer = TubWriter(tmp_path, {"repair/corrupted": "boolean", "pos/cte": "float"})
    writer.write(
        create_frame(1), Command(0.5, 0.25), "local", {"repair/corrupted": np.True_, "pos/cte": np.float32("nan")}
    )
    record = json.loads((tmp_path / "catalog_0.catalog").read_text())
    assert (record["user/mode"], record["pilot/angle"], record["repair/corrupted"]) == ("local", 0.5, True)
    assert "pos/cte" not in record
    with pytest.raises(UserError, match="not empty"):
        TubWriter(tmp_path)


def test_killed_writer_leaves_readable_tub(tmp_path):
    script = """
import sys, numpy
from repair_racing.core.drive_command import STOP
from repair_racing.sources import TubWriter
from repair_racing.sources.recordings import tub_writer
tub_writer.CATALOG_LENGTH = 3
writer = TubWriter(sys.argv[1])
while True:
    writer.write(numpy.zeros((120, 160, 3), numpy.uint8), STOP)
    if writer.record_count == 5:
        print(flush=True)
"""
    with subprocess.Popen([sys.executable, "-c", script, tmp_path], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        time.sleep(0.02)
        process.kill()
    recording = open_recording(tmp_path)
    assert len(list(recording)) == len(recording) >= 5
