"""A few seeded steps of an environment, to detect a difference that its spec does not record."""

import gymnasium as gym
import numpy as np

from envs import spaces
from envs.storage import InputError

STEP_COUNT = 3  # few, so that rounding differences between machines have no time to grow
MAX_VALUES = 32  # of each observation
RTOL = ATOL = 1e-3


def record_steps(env: gym.Env) -> list[float]:
    """Return observations, rewards and terminations from seed 0, under fixed actions."""
    subspaces, space = spaces.list_subspaces(env.observation_space), env.action_space

    def select_values(observation: object) -> list[float]:
        values = spaces.concatenate_leaves(subspaces, observation)
        return values[:: -(1 + len(values) // MAX_VALUES)].tolist()

    values = select_values(env.reset(seed=0)[0])
    for step in range(1, STEP_COUNT + 1):
        if isinstance(space, gym.spaces.Box):
            fractions = 0.618 * (step + np.arange(space.low.size)) % 1
            action = (space.low + fractions * (space.high - space.low)).astype(space.dtype)
        else:
            action = int(space.start + step % space.n)  # type: ignore[attr-defined]
        observation, reward, terminated, truncated, _ = env.step(action)
        values += [*select_values(observation), float(reward), float(terminated)]
        if terminated or truncated:
            break
    return values


def compute_fingerprint(env: gym.Env) -> list[float]:
    """Return `record_steps(env)`, or an empty list if a second recording differs."""
    fingerprint = record_steps(env)
    return fingerprint if fingerprint == record_steps(env) else []


def check_fingerprint(fingerprint: list[float], env: gym.Env, name: str) -> None:
    """Raise `InputError` if `env` does not reproduce the `fingerprint` of the run `name`."""
    actual = record_steps(env) if fingerprint else []
    if len(actual) != len(fingerprint) or not np.allclose(actual, fingerprint, RTOL, ATOL):
        raise InputError(
            f"{name} was trained in an environment that differs from this one under the same seed "
            "and actions. If it was modified after gym.make, use it from Python, or register the "
            "modified one and pass --env module:id. To evaluate in this one, "
            "pass --env-kwargs '{}'"
        )
