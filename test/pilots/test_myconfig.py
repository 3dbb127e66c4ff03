import pytest
from hypothesis import given
from hypothesis import strategies as st

from repair_racing.core.errors import UserError
from repair_racing.pilots.myconfig import read_myconfig

literals = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=6,
)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("car") / "myconfig.py"

    def read(text):
        path.write_bytes(text.encode())
        return read_myconfig(path)

    return read


@given(literals)
def test_any_literal_reads_back(read, value):
    assert read(f"A = {value!r}")["A"] == value


def test_plain_python_gives_what_running_it_would(read):
    text = """
ADDRESS = 0x40
LEFT = RIGHT = int(4096 / 20) * 2
RIGHT -= 100
PWM = {"LEFT": LEFT, "PIN": "PCA9685." + "1:40.1"}
PWM["RIGHT"] = -RIGHT
WIDTH, HEIGHT = 160, 120
STEPS = []
STEPS.append("CROP")
if WIDTH == 160:
    TOP = 45
else:
    TOP = 90
"""
    namespace = {}
    exec(text, {}, namespace)
    assert dict(read("\ufeff" + text.replace("\n", "\r\n"))) == namespace


@pytest.mark.parametrize(
    "line",
    ["A = open({marker!r}, 'w')", "A = 9 ** 9 ** 9", "A = [0] * 10000000000", "if ask(): A = [2]", "A.extend([2])"],
)
def test_code_is_not_run_and_invalidates_only_its_own_names(read, tmp_path, line):
    config = read(f"A = [1]\n{line.format(marker=str(tmp_path / 'marker'))}\nB = 2")
    assert config["B"] == 2
    assert not (tmp_path / "marker").exists()
    with pytest.raises(UserError, match="line 2: A"):
        config.get("A")


def test_myconfig_overrides_config(tmp_path):
    (tmp_path / "config.py").write_text("import os\nHOME = os.path.dirname(__file__)\nA = 1\nB = 2")
    (tmp_path / "myconfig.py").write_text("# A = 5\nB = 3")
    config = read_myconfig(tmp_path)
    assert (config["A"], config["B"]) == (1, 3)


def test_a_half_uncommented_line_is_named(read):
    with pytest.raises(UserError, match="line 2"):
        read("A = 1\n B = 2")
