"""Deterministic float64 inputs for the checks."""

import numpy as np

from nets import MLP, Array


def make_linear_net(*weights: float, bias: float = 0) -> MLP:
    return MLP((len(weights), 1), np.array([*weights, bias], float))


def make_random_net(*sizes: int, seed: int = 0) -> MLP:
    return MLP.random(sizes, np.random.default_rng(seed), np.float64)


def sample_normal(*shape: int, seed: int = 1) -> Array:
    return np.random.default_rng(seed).normal(size=shape)
