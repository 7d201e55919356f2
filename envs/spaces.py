"""Observations as flat vectors, like `gymnasium.spaces.flatten` but for batches and from JSON."""

import contextlib
import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Tuple

from envs.storage import InputError
from nets import Array


class Subspace(NamedTuple):
    """A Box or a Discrete within an observation space. run.json stores the fields in this order."""

    keys: Sequence[str | int]  # its path through Dict and Tuple spaces
    shape: Sequence[int]
    category_count: int = 0  # 0 unless it is Discrete
    start: int = 0

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def list_subspaces(space: gym.Space, keys: tuple = ()) -> list[Subspace]:
    """Return the leaves of `space` in flattening order. `keys` is the path to `space`."""
    if isinstance(space, Discrete):
        return [Subspace(keys, (), int(space.n), int(space.start))]
    if isinstance(space, Box | MultiBinary) and len(space.shape) <= 1:
        return [Subspace(keys, space.shape)]
    if isinstance(space, Dict | Tuple):
        items = space.items() if isinstance(space, Dict) else enumerate(space)
        return [leaf for key, inner in items for leaf in list_subspaces(inner, (*keys, key))]
    raise InputError(
        f"observations must be a flat Box, Discrete, or a Dict or Tuple of those, not {space}. "
        "Use gymnasium.wrappers.FlattenObservation or, for a custom space, TransformObservation"
    )


def is_flat(subspaces: Sequence[Subspace]) -> bool:
    """Return whether the space is a single one-dimensional Box."""
    return len(subspaces) == 1 and len(subspaces[0].shape) == 1 and not subspaces[0].keys


def flatten(subspaces: Sequence[Subspace], observation: Any) -> Array:
    """Return an observation, or a batch of them, as a new float32 array (..., size)."""
    if is_flat(subspaces):
        return np.array(observation, np.float32)
    return encode_one_hot(subspaces, concatenate_leaves(subspaces, observation))


def concatenate_leaves(subspaces: Sequence[Subspace], observation: Any) -> Array:
    """Like `flatten`, but each Discrete stays one index, as in a demonstration file."""
    with contextlib.suppress(LookupError, TypeError, ValueError):
        columns = []
        for leaf in subspaces:
            value = np.asarray(functools.reduce(operator.getitem, leaf.keys, observation))
            columns.append(value if leaf.shape else value[..., None])
        if [column.shape[-1] for column in columns] == [leaf.size for leaf in subspaces]:
            return np.concatenate(columns, axis=-1, dtype=np.float32)
    expected = ", ".join(f"{list(s.keys) or 'a value'} of shape {[*s.shape]}" for s in subspaces)
    raise InputError(f"an observation must have {expected}")


def encode_one_hot(subspaces: Sequence[Subspace], values: Array) -> Array:
    """Replace each Discrete index in a result of `concatenate_leaves` by its one-hot vector."""
    columns = np.split(values, np.cumsum([leaf.size for leaf in subspaces])[:-1], axis=-1)
    for index, leaf in enumerate(subspaces):
        if leaf.category_count:
            categories = leaf.start + np.arange(leaf.category_count)
            one_hot = columns[index] == categories
            if (invalid := columns[index][~one_hot.any(axis=-1)]).size:
                expected = f"an integer from {categories[0]} to {categories[-1]}"
                raise InputError(f"observation {invalid.flat[0]:g} is not {expected}")
            columns[index] = one_hot
    return np.concatenate(columns, axis=-1, dtype=np.float32)
