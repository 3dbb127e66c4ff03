"""Small tubs in which each frame's color encodes its number."""

import json

import numpy as np

from repair_racing.core.drive_command import Command
from repair_racing.sources import TubWriter
from repair_racing.sources.image_codec import encode_jpeg


def create_frame(number, shape=(120, 160)):
    return np.full((*shape, 3), (10 * number % 250, 128, 30), np.uint8)


def get_frame_numbers(records):
    return [round(record.frame[..., 0].mean() / 10) for record in records]


def write_v2_tub(directory, record_count=6):
    writer = TubWriter(directory)
    for number in range(record_count):
        writer.write(create_frame(number), Command(number / 100, 0.3), time_s=number / 20)
    return directory


def write_v1_tub(directory, numbers):
    directory.mkdir(parents=True)
    for number in numbers:
        name = f"{number}_cam-image_array_.jpg"
        (directory / name).write_bytes(encode_jpeg(create_frame(number)))
        record = {"cam/image_array": name, "user/angle": number / 100, "user/throttle": 0.3, "user/mode": "user"}
        (directory / f"record_{number}.json").write_text(json.dumps(record))
    return directory


def edit_line(path, line_index, changes):
    """Change keys of one JSON line; None removes a key."""
    lines = path.read_text().splitlines()
    edited = {**json.loads(lines[line_index]), **changes}
    lines[line_index] = json.dumps({key: value for key, value in edited.items() if value is not None})
    path.write_text("\n".join(lines) + "\n")
