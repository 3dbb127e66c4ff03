"""The choice of provider. The GPU is a fake one: the CPU's session, with a speed and an error of its own."""

import time

import numpy as np
import onnx
import onnxruntime as ort
import pytest

from repair_racing.benchmark import provider_selection
from repair_racing.benchmark.provider_selection import select_provider
from repair_racing.core.errors import UserError
from repair_racing.inference import Model, Runtime
from repair_racing.inference.runtime import PROVIDERS
from support.toy_models import write_brightness_controller

FRAMES = [np.full((120, 160, 3), gray, np.uint8) for gray in (20, 200)]


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    write_brightness_controller(tmp_path / "meter.onnx")
    return tmp_path / "meter.onnx"


@pytest.fixture
def gpu(monkeypatch):
    class Session(ort.InferenceSession):
        fp16_error, loads, now_s = 0.0, True, 0.0

        def __init__(self, graph, options, providers):
            super().__init__(graph, options, providers=[PROVIDERS["cpu"]])
            self.name, self.options = providers[0] if isinstance(providers[0], tuple) else (providers[0], {})
            if isinstance(self.loads, Exception) and self.name != PROVIDERS["cpu"]:
                raise self.loads

        def get_providers(self):
            return [self.name if self.loads else PROVIDERS["cpu"]]

        def run(self, *arguments):
            fp16 = self.options.get("trt_fp16_enable", False)
            Session.now_s += 0.001 if fp16 else 0.002 if self.options else 0.003
            return [output + (self.fp16_error if fp16 else 0) for output in super().run(*arguments)]

    monkeypatch.setattr(ort, "InferenceSession", Session)
    monkeypatch.setattr(ort, "get_available_providers", PROVIDERS.values)
    monkeypatch.setattr(time, "perf_counter", lambda: Session.now_s)
    return Session


def test_a_provider_that_is_not_installed_is_an_error(path, monkeypatch):
    monkeypatch.setattr(ort, "get_available_providers", lambda: [PROVIDERS["cpu"]])
    with pytest.raises(UserError, match="no cuda provider; install onnxruntime-gpu"):
        Model(path, "controller", Runtime(provider="cuda"))


@pytest.mark.parametrize("loads", [False, RuntimeError("no device")], ids=["falls back", "raises"])
def test_a_provider_that_does_not_load_is_an_error(path, gpu, loads):
    gpu.loads = loads
    with pytest.raises(UserError, match="the tensorrt provider did not load"):
        Model(path, "controller", Runtime(provider="tensorrt"))


def test_model_with_external_data_loads_from_another_directory(path):
    model = onnx.load(path)
    for tensor in model.graph.initializer:  # only raw data is stored externally
        tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor), tensor.name))
    onnx.save(model, path, save_as_external_data=True, location="meter.onnx.data", size_threshold=0)
    assert path.with_name("meter.onnx.data").stat().st_size == 16
    np.testing.assert_allclose(Model(path, "controller", Runtime())(FRAMES[1]), [400 / 255 - 1, 0.15], atol=1e-4)


def test_invalid_file_is_not_reported_as_gpu_error(path, gpu):
    path.write_bytes(path.read_bytes()[:50])
    with pytest.raises(UserError, match="not a valid ONNX model"):
        Model(path, "controller", Runtime(provider="cuda"))


@pytest.mark.parametrize(
    ("fp16_error", "real_frames", "fp16"),
    [(0.001, True, True), (0.001, False, False), (0.1, True, False), (np.nan, True, False)],
)
def test_the_fastest_provider_that_matches_becomes_the_default(path, gpu, fp16_error, real_frames, fp16):
    gpu.fp16_error = fp16_error
    assert Model(path, "controller", Runtime()).provider == PROVIDERS["cpu"]
    result = select_provider("meter", path.read_bytes(), FRAMES, real_frames, rounds=3)
    assert ("tensorrt-fp16" in result["refused"]) != fp16
    # The stand-in runs every operator on the CPU, which the profile must show.
    assert (result["coverage"]["cpu"]["fraction"], result["coverage"]["tensorrt"]["fraction"]) == (1, 0)
    assert result["coverage"]["tensorrt"]["fallback_operators"]["ReduceMean"] == 1
    model = Model(path, "controller", Runtime())
    assert (model.provider, model.session.options["trt_fp16_enable"]) == (PROVIDERS["tensorrt"], fp16)
    assert model.session.options["trt_engine_cache_path"].startswith(str(path.parent / "cache"))

    write_brightness_controller(path, slope=1.0)
    assert Model(path, "controller", Runtime()).provider == PROVIDERS["cpu"]  # a retrained model inherits nothing


@pytest.mark.parametrize(("gain", "expected"), [(0.001, "cpu-int8"), (100.0, "cpu")])
def test_int8_is_selected_only_if_it_matches_fp32(path, monkeypatch, gain, expected):
    model = onnx.parser.parse_model(
        f"""<ir_version: 8, opset_import: ["" : 17]> toy (uint8[1,120,160,3] image) => (float[1,2] command)
        <float gain = {{{gain}}}> {{
            pixels = Cast<to = 1>(image)
            planes = Transpose<perm = [0, 3, 1, 2]>(pixels)
            features = Conv(planes, kernel)
            mean = ReduceMean<axes = [2, 3], keepdims = 0>(features)
            command = Mul(mean, gain)
        }}"""
    )
    kernel = np.random.default_rng(0).normal(size=(2, 3, 1, 1)).astype(np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(kernel, "kernel"))
    onnx.save(model, path)
    monkeypatch.setattr(
        provider_selection, "measure_median_ms", lambda jobs, *_: {label: 1 / len(label) for label in jobs}
    )
    frames = [*FRAMES[::-1], *FRAMES]
    assert select_provider("toy", path.read_bytes(), frames, True, rounds=1)["default"] == expected
    automatic, exact = (Model(path, "controller", Runtime(provider=name))(FRAMES[0]) for name in ("auto", "cpu"))
    np.testing.assert_allclose(automatic, exact, atol=0.01)
    assert np.array_equal(automatic, exact) == (expected == "cpu")
