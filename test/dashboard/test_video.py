import math

import cv2
import numpy as np
import pytest

from repair_racing.core.errors import UserError
from repair_racing.dashboard.video_renderer import PROTECTED, TILE_HEIGHT, UNPROTECTED, VideoRenderer
from support.dashboard_harness import create_car, create_snapshot

record_video = pytest.importorskip("repair_racing.dashboard.video_writer").record_video


def split_tiles(image):
    return [tile for row in np.vsplit(image, len(image) // TILE_HEIGHT) for tile in np.hsplit(row, 3)]


def test_comparison_shows_each_image_and_both_cars_on_the_track():
    renderer = VideoRenderer(compare=True)
    images = [renderer.draw_frame(create_snapshot(index, compare=True)) for index in range(0, 12, 2)]
    camera, blindness, repaired, unprotected, track, result = split_tiles(images[-1])
    assert [tile[150, 160, 1] for tile in (camera, repaired, unprotected)] == [40, 160, 90]
    assert blindness[150, 160, 0] > 2 * blindness[150, 160, 1]
    for tile in (track, result):
        assert all((tile == color).all(axis=2).any() for color in (PROTECTED, UNPROTECTED))

    def has_crash_banner(tile):
        return tile[30, -2, 0] > 2 * tile[30, -2, 1]

    assert [has_crash_banner(tile) for tile in (camera, unprotected, split_tiles(images[0])[3])] == [False, True, False]


@pytest.mark.parametrize("car", [None, create_car(0)._replace(cte_m=math.nan)])
def test_video_has_every_frame_without_simulator_telemetry(tmp_path, car):
    with record_video(tmp_path / "race.mp4", rate_hz=20) as add_snapshot:
        for index in range(4):
            add_snapshot(create_snapshot(index, car=car, centerline=None))
    assert cv2.VideoCapture(str(tmp_path / "race.mp4")).get(cv2.CAP_PROP_FRAME_COUNT) == 4


def test_race_without_frames_keeps_the_previous_video(tmp_path):
    (tmp_path / "race.mp4").write_bytes(b"previous")
    with pytest.raises(UserError, match="before its first frame"), record_video(tmp_path / "race.mp4", rate_hz=20):
        pass
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"previous"]
