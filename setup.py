"""Build description for both pip and colcon."""

from glob import glob

from setuptools import find_packages, setup

NAME = "repair_racing"
INTERFACES = ["sensor-msgs", "diagnostic-msgs", "geometry-msgs", "nav-msgs", "visualization-msgs", "std-srvs"]
EXECUTABLES = [
    "camera_node",
    "detector_node",
    "repair_node",
    "controller_node",
    "actuator_node",
    "recorder_node",
    "composed_nodes",
    "rqt_viewer",
]

setup(
    name=NAME,
    version="0.2.0",
    description="Keeps a camera-driven Donkey car on its line when the image goes bad",
    license="MIT",
    python_requires=">=3.10",  # that of JetPack 6 and ROS 2 Humble
    # repair_racing/ links to training/, models/ and config/, which makes them its subpackages in
    # a checkout, a wheel and both of colcon's modes alike.
    packages=find_packages(include=[NAME, f"{NAME}.*"]),
    package_data={
        "": [
            "py.typed",
            "*.onnx",
            "*.yaml",
            "*.rviz",
            "*.perspective",
            "*.html",
            "*.css",
            "*.js",
            "*.csv",
            "*.service",
            "*.xml",
        ]
    },
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml"]),
        (f"share/{NAME}/launch", glob("launch/*.launch.py")),
        (f"share/{NAME}/config", glob("config/[a-z]*.*")),
    ],
    # OpenCV and ONNX Runtime are extras, so that a Jetson keeps its own builds.
    install_requires=[
        "numpy>=1.21",
        "pyyaml",
        "tqdm",
        "jinja2",
        "joblib>=1.4",
        "pydantic>=2.7",
        "tyro==1.0.17",  # exact, since cli/options.py uses its private error hook
        "tabulate",
    ],
    extras_require={
        "cpu": ["onnxruntime>=1.16", "onnx", "opencv-python-headless", f"{NAME}[video]"],
        "gpu": ["onnxruntime-gpu>=1.16", "onnx", "opencv-python-headless", f"{NAME}[video]"],
        # Community builds of ROS 2 Kilted, for machines that have no ROS.
        "ros": ["ros-rclpy[fastrtps]==9.1.2", *(f"ros-{name}==5.5.1" for name in INTERFACES)],
        "video": ["imageio-ffmpeg"],  # OpenCV's wheels cannot write H.264
        "car": ["smbus2"],
        "bags": ["rosbags", "lz4", "backports.zstd; python_version < '3.14'"],
        "gym": ["gymnasium>=1.0"],
        "pilots": ["onnx", "h5py", "tflite"],
        "evaluate": ["matplotlib>=3.7", "scikit-image", "scikit-learn", "scipy", "numba", "onnx"],
        "cluster": ["distributed"],
        "train": ["torch>=2.13", "filelock", "safetensors", "huggingface_hub", f"{NAME}[bags,pilots,evaluate]"],
        "bench": ["ai-edge-litert", "onnx", "psutil"],
        "test": [f"{NAME}[cluster]", "pytest", "hypothesis", "playwright"],
        "lint": ["ruff==0.17.8", "mypy==2.5.0", "import-linter", "types-PyYAML", "types-tqdm", "types-tabulate"],
    },
    entry_points={
        "console_scripts": [
            "repair-racing = repair_racing.cli.main:main",
            *(f"{name} = {NAME}.ros.nodes.{name}:main" for name in EXECUTABLES),
        ]
    },
)
