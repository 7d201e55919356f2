"""A map's terrain as reward features and as costs. Each letter, and ~, is one kind of terrain."""

from collections.abc import Mapping

import numpy as np
from scipy import ndimage

from envs.gridworld import Gridworld
from envs.map_format import get_ground_symbol
from envs.storage import InputError
from nets import Array


def get_symbols(world: Gridworld) -> Array:
    """Return each state's terrain symbol, (states,). A start or an unselected goal is ground."""
    symbols = world.cells.ravel()
    is_ground = np.isin(symbols, ["S", "G"]) & ~world.goal
    return np.where(is_ground, get_ground_symbol(world.cells), symbols)


def kinds(world: Gridworld) -> list[str]:
    """Return the map's terrain symbols, with the ground first and the goal last."""
    ground = get_ground_symbol(world.cells)
    return [ground, *sorted(set(get_symbols(world).tolist()) - {ground, "#", "G"}), "G"]


def features(world: Gridworld, like: Gridworld | None = None) -> Array:
    """Return φ, (states, k): an indicator for each of `kinds` but the ground, whose reward is 0.

    On a second map, pass the training map as `like`, so that the columns are the same.
    """
    symbols, known_kinds = get_symbols(world), kinds(like or world)
    is_unknown = ~np.isin(world.cells.ravel(), [*known_kinds, "#", "S"])
    if is_unknown.any():
        raise InputError(
            f"{world.format_position(is_unknown)}: the first map has no terrain "
            f"'{symbols[is_unknown][0]}', so it has no learned weight"
        )
    return (symbols[:, None] == np.array(known_kinds)).astype(float)[:, 1:]


def compute_neighbourhood_features(world: Gridworld, like: Gridworld | None = None) -> Array:
    """Return `features` and each terrain's count in the 3x3 neighbourhood, (states, 2k − 1).

    The counts omit the goal, and are centred on their mean over the training map `like`.
    """

    def count_neighbours(source: Gridworld) -> Array:
        grids = features(source, like).reshape(*source.shape, -1)
        counts = ndimage.correlate(grids, np.ones((3, 3, 1)), mode="constant")
        return counts.reshape(source.states, -1)[:, :-1]

    mean_counts = count_neighbours(like or world).mean(axis=0)
    return np.hstack([features(world, like), count_neighbours(world) - mean_counts])


def per_cell(world: Gridworld, values: Mapping[str, float], default: float) -> Array:
    """Expand `values`, such as {"M": 5}, to (states,): 0 at a goal, and elsewhere `default`."""
    symbols, result = get_symbols(world), np.full(world.states, float(default))
    for symbol, value in values.items():
        result[symbols == symbol] = value
    return np.where(world.goal, 0, result)
