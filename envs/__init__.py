"""Tasks and data: the gridworld, Gymnasium tasks, transitions and demonstration files."""

import gymnasium

gymnasium.register("Gridworld-v0", "envs.grid_env:GridEnv", max_episode_steps=200)
