"""A policy as an .npz file, with its normaliser, its action bounds and its environment spec."""

import json
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Discrete

from envs import storage
from envs.storage import InputError
from envs.tasks import check_wrappers, get_env_spec
from nets import MLP, Normaliser
from policies import CategoricalPolicy, GaussianPolicy, Policy


def save(path: storage.PathLike, policy: Policy) -> None:
    arrays = {
        "sizes": policy.net.sizes,
        "params": policy.net.params,
        "mean": policy.normaliser.mean,
        "scale": policy.normaliser.scale,
        "low": policy.low,
        "high": policy.high,
        "env_id": policy.env_id,
        "env_kwargs": json.dumps(policy.env_kwargs, default=repr),
    }
    storage.save_arrays(path, arrays)


def load(path: storage.PathLike) -> Policy:
    arrays = storage.load_arrays(path)
    policy_class = CategoricalPolicy if arrays["low"].dtype.kind in "iu" else GaussianPolicy
    return policy_class(
        MLP(arrays["sizes"].tolist(), arrays["params"]),
        Normaliser(arrays["mean"], arrays["scale"]),
        arrays["low"],
        arrays["high"],
        str(arrays["env_id"]),
        json.loads(str(arrays["env_kwargs"])),
    )


def check_policy(name: str, policy: Policy, env: gym.Env) -> None:
    """Raise `InputError` if the policy called `name` has other spaces or wrappers than `env`."""
    space: Any = env.action_space
    is_discrete = isinstance(space, Discrete)
    bounds = (space.start, space.start + space.n - 1) if is_discrete else (space.low, space.high)
    same_size = len(policy.normaliser.mean) == gym.spaces.flatdim(env.observation_space)
    if not (same_size and np.array_equal(bounds, (policy.low, policy.high))):
        env_id, env_kwargs = get_env_spec(env)
        raise InputError(
            f"{name} was trained in {policy.env_id} with env_kwargs {policy.env_kwargs}, "
            f"whose spaces differ from those of {env_id} with {env_kwargs}"
        )
    check_wrappers(f"{name} was trained", policy.env_kwargs, env)
