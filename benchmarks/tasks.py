"""Environments and experts for the benchmarks."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from envs import control, demos, policy_files, tasks
from envs.transitions import Transitions
from nets import Array

ROBOTS = ("Hopper-v5", "Walker2d-v5", "HalfCheetah-v5", "Ant-v5")
EXPERTS = Path(__file__).parent / "teachers"  # more TRPO policies, described in docs/results.md


class Lander(gym.Env):
    """Observes (height, speed). Touching down terminates: softly as a success, or as a crash."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = gym.spaces.Discrete(3)  # accelerate down, coast, accelerate up

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Array, dict]:
        super().reset(seed=seed)
        self.state = self.np_random.uniform([0.8, -0.2], [1.2, 0])
        return self.state, {}

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict]:
        speed = self.state[1] + 0.05 * (action - 1)
        self.state = np.array([height := self.state[0] + 0.05 * speed, speed])
        outcome = 0 if 0 < height < 1.5 else 1 if height <= 0 and speed > -0.25 else -1
        return self.state, 10 * outcome - 0.01, outcome != 0, False, {}


class Car(gym.Env):
    """Observes (x, y, heading), and steers past a pillar to a goal. Either contact terminates."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (3,), np.float64)
    action_space = gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Array, dict]:
        super().reset(seed=seed)
        self.state = self.np_random.uniform([-1.1, -0.1, -0.4], [-0.9, 0.3, 0.4])
        return self.state, {}

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict]:
        heading = self.state[2]
        self.state = self.state + [0.03 * np.cos(heading), 0.03 * np.sin(heading), 0.2 * action[0]]
        x, y, _ = self.state
        has_crashed = np.hypot(x, y) < 0.3 or max(abs(x), abs(y)) > 1.2
        outcome = 1 if np.hypot(x - 1, y) < 0.06 else -int(has_crashed)
        return self.state, 10 * outcome - 0.01, outcome != 0, False, {}


def steer_car(observation: Array) -> Array:
    x, y, heading = observation
    target_x, target_y = (0.1, 0.42) if x < -0.05 else (1, 0)
    return np.array([2 * (np.arctan2(target_y - y, target_x - x) - heading)])


gym.register("Lander-v0", f"{__name__}:Lander", max_episode_steps=200)
gym.register("Car-v0", f"{__name__}:Car", max_episode_steps=200)
SCRIPTED_EXPERTS: dict[str, control.Actor] = {
    "MountainCarContinuous-v0": lambda x: np.tanh(200 * x[1:] - 0.3),
    "CartPole-v1": lambda x: int(x @ [0.1, 0.5, 10, 2] > 0),
    "Lander-v0": lambda x: np.digitize(-0.12 - 0.8 * x[0] - x[1], [-0.03, 0.03]),
    "Car-v0": steer_car,
}


@lru_cache(8)  # neighbouring experiments differ only in their method
def load_demos(task: str, episodes: int, seed: int, directory: Path | None = None) -> Transitions:
    """Read `directory`/Hopper.npz and so on, or else record our expert.

    A TRPO expert's episodes are subsampled to 50 transitions, and a scripted one's are complete.
    """
    if directory:
        return demos.load(directory / f"{task.removesuffix('-v5')}.npz", episodes=episodes)
    if task in SCRIPTED_EXPERTS:
        return control.demonstrate(tasks.make(task), SCRIPTED_EXPERTS[task], episodes, None, seed)
    if (path := EXPERTS / f"{task}.npz").exists():
        expert = policy_files.load(path)
        env = tasks.make(expert.env_id, expert.env_kwargs)
        return demos.from_teacher(env, expert, episodes, seed=seed)
    env = tasks.make(*control.get_expert_env_spec(task))
    return demos.from_teacher(env, None, episodes, seed=seed)


def make_env(data: Transitions) -> gym.Env:
    """Make the demonstrations' environment. A file never chooses a module to import."""
    return tasks.make(str(data.env_id).rpartition(":")[2], data.env_kwargs)
