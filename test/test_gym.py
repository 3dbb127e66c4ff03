import re
from pathlib import Path

import cv2
import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env

from repair_racing.core.errors import UserError
from repair_racing.corruptions import CORRUPTIONS, Weather
from repair_racing.gym import CorruptObservation, RepairObservation
from repair_racing.sim import Simulator, expert

FORWARD = np.float32([0, 0.12])

# Each converts an RGB frame to an environment's observation.
LAYOUTS = {
    "vga": lambda frame: cv2.resize(frame, (640, 480)),
    "small": lambda frame: cv2.resize(frame, (24, 16), interpolation=cv2.INTER_AREA),
    "gray": lambda frame: cv2.resize(frame[..., 1], (84, 84)),
    "one_channel": lambda frame: frame[..., 1:2].copy(),
    "rgba": lambda frame: cv2.cvtColor(frame, cv2.COLOR_RGB2RGBA),
    "channels_first": lambda frame: frame.transpose(2, 0, 1).copy(),
    "float": lambda frame: frame / np.float32(255),
}


def create_env(layout=None):
    env = gymnasium.make("RepairRacing-v0")
    if layout is None:
        return env
    sample = LAYOUTS[layout](env.observation_space.sample())
    space = spaces.Box(0, 1 if layout == "float" else 255, sample.shape, sample.dtype)
    return gymnasium.wrappers.TransformObservation(env, LAYOUTS[layout], space)


def collect_observations(env, step_count=5, seed=0):
    """Return the observations, and the last info."""
    results = [env.reset(seed=seed, options={"s_m": 3, "speed_mps": 1.3})]
    results += [env.step(FORWARD) for _ in range(step_count)]
    assert all(result[0] in env.observation_space for result in results)
    return np.array([result[0] for result in results]), results[-1][-1]


@pytest.mark.filterwarnings("error")
def test_environment_passes_check_env():
    check_env(gymnasium.make("RepairRacing-v0", corruption="rain", render_mode="rgb_array").unwrapped)


@pytest.mark.filterwarnings("ignore:.*different from the unwrapped version")
def test_wrappers_pass_check_env_and_are_recreated_from_their_spec():
    env = RepairObservation(CorruptObservation(create_env(), "dark", 2))
    check_env(env, skip_render_check=True)
    assert np.array_equal(collect_observations(env)[0], collect_observations(gymnasium.make(env.spec))[0])


def test_expert_earns_its_distance_and_a_crash_terminates():
    env = create_env()
    _, info = env.reset(seed=0)
    total_reward, track = 0, env.unwrapped.simulator.track
    for _ in range(80):
        action = expert(track, info["x_m"], info["y_m"], info["heading_rad"], info["speed_mps"])
        _, reward, terminated, _, info = env.step(np.float32(action))
        total_reward += reward
    assert not terminated and total_reward == pytest.approx(info["distance_m"], rel=0.05) and total_reward > 2
    while not terminated:
        _, reward, terminated, _, info = env.step(np.float32([0.4, 0.3]))
    assert reward == -1 and info["crashed"]


@pytest.mark.parametrize("name", ["rain", "haze"])
def test_seeded_observations_equal_simulator_and_weather(name):
    observation = Simulator(seed=1).reset()
    expected = Weather(name, 2, 1).apply(observation.frame, 0, observation.depth_m)
    for env in (
        CorruptObservation(create_env(), name, 2),
        gymnasium.make("RepairRacing-v0", corruption=name, severity=2),
    ):
        assert np.array_equal(env.reset(seed=1)[0], expected)


def test_unseeded_episodes_get_new_random_draws():
    env = CorruptObservation(create_env(), "rain")
    assert not np.array_equal(env.reset(seed=0)[0], env.reset()[0])


@pytest.mark.parametrize("layout", ["vga", "small"])
def test_every_corruption_changes_images_of_other_sizes(layout):
    clean = collect_observations(create_env(layout), 0)[0].astype(int)
    for name in CORRUPTIONS:
        corrupted, info = collect_observations(CorruptObservation(create_env(layout), name, 2), 0)
        assert np.abs(corrupted - clean).mean() > 2 and info["corruption"] == name


@pytest.mark.parametrize("layout", LAYOUTS)
def test_repair_reduces_the_error_of_a_dark_image_in_any_layout(layout):
    clean = collect_observations(create_env(layout))[0].astype(float)
    dark = collect_observations(CorruptObservation(create_env(layout), "dark"))[0]
    repaired, info = collect_observations(RepairObservation(CorruptObservation(create_env(layout), "dark")))
    assert info["repaired"] and np.abs(repaired - clean)[-1].mean() < 0.5 * np.abs(dark - clean)[-1].mean()


def test_clean_images_pass_unchanged_and_reference_gives_a_distance():
    simulator = Simulator()
    reference = [LAYOUTS["vga"](simulator.place(s_m).frame) for s_m in range(60)]
    observations, info = collect_observations(RepairObservation(create_env("vga"), reference=reference))
    assert np.array_equal(observations, collect_observations(create_env("vga"))[0])
    assert not info["repaired"] and 0 <= info["reference_distance"] < 1


def test_image_in_dict_observation_is_found():
    env = CorruptObservation(gymnasium.wrappers.TimeAwareObservation(create_env(), flatten=False), "dark")
    observation, _ = env.reset(seed=0)
    assert observation["obs"].mean() < 40 and observation["time"] == 0


def test_stateful_corruption_is_reset_with_the_episode():
    class Counter:
        def reset(self):
            self.count = 0

        def __call__(self, frame, rng, severity):
            self.count += 1
            return np.full_like(frame, self.count)

    env = CorruptObservation(create_env(), Counter())
    assert [env.reset()[0].max(), env.step(FORWARD)[0].max(), env.reset()[0].max()] == [1, 2, 1]


def test_environment_without_image_is_refused():
    with pytest.raises(UserError, match="is not an image"):
        CorruptObservation(gymnasium.make("CartPole-v1"), "dark")


@pytest.mark.parametrize(("page", "example_index"), [("gym.md", 0), ("corruptions.md", 1)])
def test_documented_example_runs(page, example_index):
    text = (Path(__file__).parents[1] / "docs" / page).read_text()
    variables = {"frame": Simulator().reset().frame}
    exec(re.findall(r"```python\n(.*?)```", text, re.DOTALL)[example_index], variables)
    assert variables["observation" if page == "gym.md" else "corrupted"].shape == (120, 160, 3)
