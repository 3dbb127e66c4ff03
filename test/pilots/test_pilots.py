import json
import shutil
from pathlib import Path

import cv2
import h5py
import numpy as np
import onnxruntime as ort
import pytest
from ai_edge_litert.interpreter import Interpreter

from repair_racing.cli.main import main
from repair_racing.core.errors import UserError
from repair_racing.inference import Model, Runtime
from repair_racing.pilots import convert_pilot
from repair_racing.sources import open_recording

FILES = Path(__file__).parent / "files"
FRAMES = [
    cv2.resize(blocks, (160, 120)) for blocks in np.random.default_rng(0).integers(0, 256, (6, 6, 8, 3), np.uint8)
]


def run_litert(path, images):
    """Steering and throttle as donkeycar gets them, from images in 0..255."""
    interpreter = Interpreter(str(path))
    interpreter.allocate_tensors()
    commands = []
    for image in images:
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], np.float32(image)[None] / 255)
        interpreter.invoke()
        ports = sorted(interpreter.get_output_details(), key=lambda port: port["name"])
        angle, throttle = (interpreter.get_tensor(port["index"])[0] for port in ports)
        binned = angle.argmax() / 7 - 1, throttle.argmax() * 0.8 / 20
        commands.append(binned if len(angle) > 1 else (angle[0], throttle[0]))
    return np.array(commands)


def run_converted(path, frames=FRAMES, config=None):
    model = Model(path, "controller", Runtime(), convert_pilot(path, config))
    return np.array([model(frame) for frame in frames])


@pytest.mark.parametrize("name", sorted(path.name for path in FILES.glob("linear*")))
def test_every_format_of_one_pilot_matches_litert(name):
    expected = run_litert(FILES / "linear.tflite", FRAMES)
    assert expected.std(axis=0).min() > 1e-3
    np.testing.assert_allclose(run_converted(FILES / name), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "preprocess"),
    [
        ("half.tflite", lambda frame: frame),
        ("categorical.tflite", lambda frame: frame),
        ("large.tflite", lambda frame: cv2.resize(np.float32(frame), (224, 224))),
        ("gray.tflite", lambda frame: frame @ [[0.299], [0.587], [0.114]]),
    ],
)
def test_other_sizes_and_heads_match_litert(name, preprocess):
    np.testing.assert_allclose(
        run_converted(FILES / name), run_litert(FILES / name, map(preprocess, FRAMES)), atol=1e-4
    )


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("car_carpet_linear.tflite", "car_carpet_linear.tflite"),
        ("car_mat_linear.tflite", "car_mat_linear.tflite"),
        ("car_carpet_categorical.tflite", "car_carpet_categorical.tflite"),
        ("car_carpet_categorical.h5", "car_carpet_categorical.tflite"),
    ],
)
def test_real_pilots_match_litert(shared_data, shared_tub, name, reference):
    frames = [record.frame for record in open_recording(shared_tub("car_hall")).take(range(0, 1000, 50))]
    pilots = shared_data / "pilots"
    np.testing.assert_allclose(run_converted(pilots / name, frames), run_litert(pilots / reference, frames), atol=1e-4)


@pytest.mark.parametrize("bin_count", [1, 15])
def test_donkey_2_pilot_takes_unnormalized_pixels_and_has_a_linear_throttle(tmp_path, bin_count):
    rng = np.random.default_rng(0)
    heads = {"angle_out": (bin_count, "softmax" if bin_count > 1 else "linear"), "throttle_out": (1, "relu")}
    kernels = {name: rng.uniform(-1e-4, 1.01e-4, (57600, size)).astype("f4") for name, (size, _) in heads.items()}
    layers = [
        ("InputLayer", {"name": "img_in", "batch_input_shape": [None, 120, 160, 3]}, ""),
        ("Flatten", {"name": "flattened"}, "img_in"),
        *(
            ("Dense", {"name": name, "units": head[0], "activation": head[1]}, "flattened")
            for name, head in heads.items()
        ),
    ]
    config = {
        "layers": [{"class_name": a, "config": b, "inbound_nodes": [[[source, 0, 0, {}]]]} for a, b, source in layers],
        "input_layers": [["img_in", 0, 0]],
        "output_layers": [[name, 0, 0] for name in heads],
    }
    with h5py.File(tmp_path / "pilot.h5", "w") as file:
        file.attrs["keras_version"] = "2.1.6-tf"
        file.attrs["model_config"] = json.dumps({"config": config})
        for name, kernel in kernels.items():
            file[f"model_weights/{name}/kernel"] = kernel
            file[f"model_weights/{name}"].attrs["weight_names"] = ["kernel"]
    angle, throttle = (np.reshape(FRAMES, (len(FRAMES), -1)) @ kernel for kernel in kernels.values())
    expected = np.c_[angle.argmax(1) / 7 - 1 if bin_count > 1 else angle, throttle.clip(0)]
    assert expected[:, 1].any()
    np.testing.assert_allclose(run_converted(tmp_path / "pilot.h5"), expected, atol=1e-3)


def test_a_sequence_pilot_is_refused_by_name(shared_data):
    with pytest.raises(UserError, match=r"rnn.*donkey train --type linear"):
        convert_pilot(shared_data / "pilots" / "car_carpet_rnn.tflite")


def test_soft_output_is_the_expected_value_of_the_bins():
    path = FILES / "categorical.tflite"
    bins = Interpreter(str(path)).get_signature_runner()(img_in=np.float32(FRAMES[0])[None] / 255)
    (soft,) = ort.InferenceSession(convert_pilot(path)).run(["soft"], {"image": FRAMES[0][None]})
    expected = [bins["angle_out"][0] @ (np.arange(15) / 7 - 1), bins["throttle_out"][0] @ (np.arange(20) * 0.04)]
    np.testing.assert_allclose(soft[0], expected, atol=1e-5)


def mask_frame(frame, top, bottom=120, left=0):
    cropped = np.zeros_like(frame)
    cropped[top:bottom, left:] = frame[top:bottom, left:]
    return cropped


@pytest.mark.parametrize(
    ("name", "config", "preprocess"),
    [
        ("linear.tflite", "ROI_CROP_TOP = 60", lambda frame: frame),
        ("linear.tflite", "TRANSFORMATIONS = ['CROP']", lambda frame: mask_frame(frame, 45)),
        (
            "linear.tflite",
            "POST_TRANSFORMATIONS = ['CROP', 'RGB2BGR']\nROI_CROP_TOP = 30\nROI_CROP_BOTTOM = 10\nROI_CROP_LEFT = 7",
            lambda frame: mask_frame(frame, 30, 111, 7)[..., ::-1],
        ),
        ("short.tflite", "ROI_CROP_TOP = 40", lambda frame: frame[40:]),
    ],
)
def test_the_cars_myconfig_is_found_and_applied(tmp_path, name, config, preprocess):
    (tmp_path / "models").mkdir()
    (tmp_path / "myconfig.py").write_text(config)
    pilot = Path(shutil.copy(FILES / name, tmp_path / "models"))
    np.testing.assert_allclose(run_converted(pilot), run_litert(pilot, map(preprocess, FRAMES)), atol=1e-5)


def test_the_throttle_range_comes_from_myconfig(tmp_path):
    (tmp_path / "myconfig.py").write_text("MODEL_CATEGORICAL_MAX_THROTTLE_RANGE = 0.4")
    path = FILES / "categorical.tflite"
    assert run_converted(path)[:, 1].any()
    np.testing.assert_allclose(run_converted(path, config=tmp_path), run_converted(path) * [1, 0.5], atol=1e-6)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("TRANSFORMATIONS = ['CANNY']", "CANNY"),
        ("TRANSFORMATIONS = 'CROP'", "as a list"),
        ("TRANSFORMATIONS = ['CROP']\nROI_CROP_TOP = measure()", "line 2: ROI_CROP_TOP"),
        ("TRANSFORMATIONS = ['CROP']\nROI_CROP_TOP = 500", "whole image"),
    ],
)
def test_a_transformation_is_never_silently_dropped(tmp_path, config, cause):
    (tmp_path / "myconfig.py").write_text(config)
    with pytest.raises(UserError, match=cause):
        convert_pilot(FILES / "linear.tflite", tmp_path / "myconfig.py")


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("memory.keras", "type memory"),
        ("quantized.tflite", "quantized"),
        ("make.py", "not a Keras"),
        (".", "directory"),
    ],
)
def test_other_files_are_refused_by_name(name, cause):
    with pytest.raises(UserError, match=cause):
        convert_pilot(FILES / name)


@pytest.mark.parametrize("name", ["linear.tflite", "linear_keras2.h5", "linear_keras3.keras"])
def test_truncated_file_is_refused(tmp_path, name):
    content = (FILES / name).read_bytes()
    (tmp_path / name).write_bytes(content[: len(content) // 2])
    with pytest.raises(UserError, match="truncated"):
        convert_pilot(tmp_path / name)


def test_import_pilot_writes_a_controller_and_keeps_an_existing_file(tmp_path, capsys):
    out = tmp_path / "pilot.onnx"
    assert main(["import-pilot", str(FILES / "linear.tflite"), "--out", str(out), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["pilot"] == "linear"
    assert main(["import-pilot", str(FILES / "categorical.tflite"), "--out", str(out)]) == 2
    np.testing.assert_array_equal(
        Model(out, "controller", Runtime())(FRAMES[0]), run_converted(FILES / "linear.tflite")[0]
    )
