"""The file holds what Humble's `imgmsg_to_cv2(message, "rgb8")` returns for this test's messages."""

import array
import json
from pathlib import Path

import numpy as np
import pytest
from sensor_msgs.msg import Image

from repair_racing.ros.common.image_messages import decode_image
from repair_racing.sources.image_codec import ENCODINGS

EXPECTED_IMAGES = json.loads((Path(__file__).parent / "files" / "cv_bridge_rgb8.json").read_text())
SIZE, ROW_PADDING_BYTES = 4, 24


@pytest.mark.parametrize("encoding", EXPECTED_IMAGES)
def test_decoded_image_equals_cv_bridge_output(encoding):
    step = SIZE * ENCODINGS[encoding].channel_count * ENCODINGS[encoding].sample_bytes + ROW_PADDING_BYTES
    data = array.array("B", (index**2 % 251 for index in range(SIZE * step)))
    image = decode_image(Image(height=SIZE, width=SIZE, step=step, encoding=encoding, data=data))
    expected = np.frombuffer(bytes.fromhex(EXPECTED_IMAGES[encoding]), np.uint8).reshape(SIZE, SIZE, 3)
    # cv_bridge interpolates a 16-bit mosaic before it scales the samples, so the rounding differs.
    tolerance = int(encoding.startswith("bayer") and encoding.endswith("16"))
    np.testing.assert_allclose(image.astype(int), expected, atol=tolerance, rtol=0)
