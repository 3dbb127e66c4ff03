import pytest
from hypothesis import given
from hypothesis import strategies as st

from repair_racing.core.errors import UserError
from repair_racing.sources import open_recording
from repair_racing.sources.image_codec import encode_jpeg
from support.tub_factory import create_frame

TIME = "2018-07-01 17:09:44:912"


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sullychen")
    for number in range(3):
        (directory / f"{number}.jpg").write_bytes(encode_jpeg(create_frame(number, (25, 45))))
    return directory


def read_angles_deg(directory, content):
    (directory / "data.txt").write_bytes(content if isinstance(content, bytes) else content.encode())
    return [record.steering and record.steering * 540 for record in open_recording(directory)]


@pytest.mark.parametrize(
    "line_format",
    [
        "{name} {point}",
        "{name} {comma}",
        "{name} {point},{time}",
        "{name} {comma},{time}",
        "{name} {point} {time}",
        '"{name} {point}","{time}"',
        '"{name}","{comma}","{time}"',
        "{name} {point};{time}",
        "{name};{comma};{time}",
        "{name}\t{point}\t{time}",
        "{name}, {point}, 1530464984",
        " data/{name}  {point}° ",
    ],
)
@given(st.lists(st.integers(-54000, 54000), min_size=3, max_size=3), st.sampled_from(["\n", "\r\n", "\r"]))
def test_every_dialect_gives_the_same_angles(directory, line_format, hundredths, newline):
    angles = [f"{value / 100:.2f}" for value in hundredths]
    lines = [
        line_format.format(name=f"{index}.jpg", point=angle, comma=angle.replace(".", ","), time=TIME)
        for index, angle in enumerate(angles)
    ]
    content = "\ufeff" + newline.join(["Sunday's drive", "image,angle,time", *lines, ",,", ""])
    assert read_angles_deg(directory, content) == pytest.approx(list(map(float, angles)))


@pytest.mark.parametrize("time", [TIME, "1530464984", "07/01/2018"])
def test_integer_angle_before_a_time_is_not_a_decimal_comma(directory, time):
    assert read_angles_deg(directory, f"0.jpg 1.5,{time}\n1.jpg \u221212,{time}") == pytest.approx([1.5, -12])


def test_unreadable_line_is_counted_and_logged_with_its_number(directory, caplog):
    assert read_angles_deg(directory, "0.jpg 5\n1.jpg #N/A\n2.jpg 1 234\n3.jpg 0") == pytest.approx([5])
    assert "line 2, '1.jpg #N/A'" in caplog.text
    recording = open_recording(directory)
    assert len(list(recording)) == 1 and recording.skipped == {"unreadable record": 2, "missing image": 1}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("0.jpg -12.35\r\n".encode("utf-16"), "UTF-16"),
        ("0.jpg -12.35\r\n".encode("utf-16-le"), "UTF-16"),
        ("0.jpg,-12,35", "'-12,35' on line 1 may be"),
        ("0.jpg 1.5\n1.jpg -12,35", "'-12,35' on line 2 may be"),
        ("-12.35 0.jpg", "cannot read line 1"),
        ("image,throttle,angle\n0.jpg,0.5,3", "header on line 1"),
        ("image,angle_rad\n0.jpg,0.5", "header on line 1"),
    ],
)
def test_ambiguous_file_is_refused_with_its_cause(directory, content, cause):
    with pytest.raises(UserError, match=rf"data\.txt.*{cause}"):
        read_angles_deg(directory, content)


def test_unrelated_data_file_gives_unlabeled_images_and_a_warning(directory, caplog):
    assert read_angles_deg(directory, "Recorded in the hall") == [None] * 3 and "has no labels" in caplog.text
