"""ONNX Runtime sessions. A requested provider that does not load is an error, never a fallback."""

import logging
import sys
from contextlib import redirect_stdout
from dataclasses import dataclass
from typing import Any

import onnxruntime as ort

from repair_racing.core.errors import UserError, check_choice
from repair_racing.inference.provider_cache import Tuning, get_engine_directory, get_quantized_path, load_tuning

PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider", "tensorrt": "TensorrtExecutionProvider"}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Runtime:
    """`auto` is the provider that `repair-racing bench` found fastest for a model here, and otherwise the CPU."""

    threads: int = 1
    provider: str = "auto"
    tuning: Tuning | None = None  # replaces the saved choice, for `bench`
    profile_prefix: str = ""  # if set, ONNX Runtime writes a profile to a file that starts with it

    def __post_init__(self) -> None:
        if self.threads < 1:
            raise UserError(f"threads must be 1 or more, not {self.threads}")
        check_choice("provider", self.provider, ["auto", *PROVIDERS])

    def create_session(self, graph: bytes) -> ort.InferenceSession:
        if self.tuning or self.provider == "cpu":
            return self.create_tuned_session(graph, self.tuning or Tuning())
        saved = load_tuning(graph)
        return self.create_tuned_session(
            graph, saved if self.provider in ("auto", saved.provider) else Tuning(self.provider)
        )

    def create_tuned_session(self, graph: bytes, tuning: Tuning) -> ort.InferenceSession:
        provider_name = PROVIDERS[tuning.provider]
        if tuning.provider not in list_installed_providers():
            raise UserError(
                f"this ONNX Runtime has no {tuning.provider} provider; install onnxruntime-gpu "
                "(on a Jetson, the build for its JetPack), or choose the provider cpu"
            )
        if tuning.provider == "cpu":
            if tuning.precision == "int8":
                graph = get_quantized_path(graph).read_bytes()
            return self._load_session(graph, [provider_name])
        self._load_session(graph, [PROVIDERS["cpu"]])  # reports an invalid file as such, not as a GPU error
        from repair_racing.inference.gpu_graph import move_casts_to_boundary  # onnx is slow to import

        log.info("warming up a model on %s", tuning)
        try:
            with redirect_stdout(sys.stderr):  # where ONNX Runtime prints why a provider failed
                session = self._load_session(move_casts_to_boundary(graph), _build_provider_chain(graph, tuning))
            if session.get_providers()[0] == provider_name:
                return session
            cause = ""
        except Exception as error:  # ONNX Runtime's errors share no narrower base class
            cause = f" ({' '.join(str(error).split())})"
        raise UserError(
            f"the {tuning.provider} provider did not load{cause}; install the CUDA and TensorRT libraries that this "
            "ONNX Runtime was built for and run `repair-racing bench` again, or choose the provider cpu"
        )

    def _load_session(self, graph: bytes, providers: list[Any]) -> ort.InferenceSession:
        options = ort.SessionOptions()
        options.intra_op_num_threads = self.threads
        options.log_severity_level = 4
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.enable_profiling, options.profile_file_prefix = bool(self.profile_prefix), self.profile_prefix
        session = ort.InferenceSession(graph, options, providers=providers)
        session.disable_fallback()
        return session


def list_installed_providers() -> list[str]:
    """Return the providers compiled into this ONNX Runtime. Each may still lack its libraries or a GPU."""
    return [name for name, provider in PROVIDERS.items() if provider in ort.get_available_providers()]


def _build_provider_chain(graph: bytes, tuning: Tuning) -> list[Any]:
    if tuning.provider != "tensorrt":
        return [PROVIDERS[tuning.provider]]
    engine_directory = get_engine_directory(graph, tuning)
    engine_directory.mkdir(parents=True, exist_ok=True)
    if not any(engine_directory.glob("*.engine")):
        log.info("building a TensorRT engine, which can take minutes; it is kept in %s", engine_directory)
    options = {
        "trt_fp16_enable": tuning.precision == "fp16",
        "trt_engine_cache_enable": True,
        "trt_engine_cache_path": str(engine_directory),
        "trt_timing_cache_enable": True,
    }
    # CUDA takes the operators that TensorRT lacks.
    return [(PROVIDERS["tensorrt"], options), PROVIDERS["cuda"]]
