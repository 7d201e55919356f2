"""The gridworld as the Gymnasium environment `Gridworld-v0`, so that ERIL can run on a map."""

from typing import Any

import gymnasium as gym
import numpy as np

from envs.gridworld import Gridworld
from envs.map_format import is_bundled_map
from nets import Array

MIN_EPISODE_STEPS = 200  # the registered time limit, which suits every bundled map


class GridEnv(gym.Env):
    """The observation is (x, y), each step has reward −1, and a goal terminates the episode.

    `map` is a bundled map's name, a path, or a map's text (any string with a newline).
    `env_kwargs` replaces a path by the text, so that a saved run does not depend on the file.
    `max_episode_steps` is a time limit that is sufficient to reach a goal from every start.
    """

    def __init__(self, map: str = "garden", slip: float = 0.3):
        self.world = world = Gridworld(map, slip) if "\n" in str(map) else Gridworld.load(map, slip)
        horizon = world.estimate_horizon()
        self.env_kwargs, self.max_episode_steps = {}, MIN_EPISODE_STEPS
        if not is_bundled_map(map):
            self.env_kwargs = {"map": world.text.removesuffix("\n") + "\n"}
            self.max_episode_steps = max(MIN_EPISODE_STEPS, horizon)
        self.observation_space = gym.spaces.Box(0, max(world.shape), (2,))
        self.action_space = gym.spaces.Discrete(4)
        gamma = max(0.99, 1 - 20 / horizon)  # the goal's value must propagate to every start
        _, self.optimal_actions = world.value_iteration(world.goal, gamma)

    def get_observation(self) -> Array:
        y, x = divmod(self.state, self.world.width)
        return np.array([x, y], np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Array, dict]:
        super().reset(seed=seed)
        self.state = np.array(self.np_random.choice(self.world.states, p=self.world.start))
        return self.get_observation(), {}

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict]:
        self.state = self.world.step(self.state, action, self.np_random)
        return self.get_observation(), -1.0, bool(self.world.goal[self.state]), False, {}

    def expert(self, observation: Array) -> int:
        """Return the optimal action for an observation (x, y)."""
        x, y = observation.astype(int)
        return int(self.optimal_actions[y * self.world.width + x])
