"""Routes, or state trajectories on a map: the demonstrations, and a learned reward's outcome."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator

from envs import terrain
from envs.gridworld import Gridworld
from envs.route_format import Cell, parse_routes
from envs.storage import InputError, PathLike, warn
from nets import Array

MAX_BYTES = 10_000_000  # of a routes file
MAX_ROUTE_CELLS = 50_000_000  # demonstrations x cells; a fit stores two numbers for each
MAX_PLANNED_ROUTES = 100  # for each goal

Demos = Sequence[Sequence[int] | Array] | Array  # each is a sequence of states


def convert_to_states(cells: Sequence[Cell], world: Gridworld) -> list[int]:
    """Return the states of one route's `cells`, without consecutive repeats, if it is possible."""
    for x, y, position in cells:
        if not (0 <= x < world.width and 0 <= y < world.height):
            extent = f"0,0 (lower left) to {world.width - 1},{world.height - 1}"
            raise InputError(f"{position}: {x},{y} is off the map, which is {extent}")
        if world.wall[y * world.width + x]:
            raise InputError(f"{position}: {x},{y} is a wall (0,0 is the lower left)")
    states = [cell.y * world.width + cell.x for cell in cells]
    goal_world, route = world.select_goal(states[-1]), states[:1]
    for (x, y, position), state in zip(cells, states, strict=True):
        if state == route[-1]:
            continue
        if goal_world.is_absorbing[route[-1]]:
            raise InputError(f"{position}: the route continues from its goal to {x},{y}")
        if state not in goal_world.successors[:, route[-1]]:
            raise InputError(
                f"{position}: {x},{y} is not one move from the previous cell. List every cell, "
                "and separate routes by a blank line or a column named route"
            )
        route.append(state)
    if len(route) == 1:
        raise InputError(f"{cells[0].position}: the route has no moves")
    return route


def read(text: str, world: Gridworld) -> list[list[int]]:
    """Return the routes in `text` (see `route_format`) as lists of states of `world`."""
    routes = [convert_to_states(cells, world) for cells in parse_routes(text)]
    if not routes:
        raise InputError("there are no routes; write UTF-8 text with one per line, as in 0,0 UURRD")
    return routes


def load(path: PathLike, world: Gridworld) -> list[list[int]]:
    """Return the routes in the file at `path`, as `read` does."""
    if Path(path).stat().st_size > MAX_BYTES:
        raise InputError(f"{path} exceeds the limit of {MAX_BYTES:,} bytes")
    try:
        return read(Path(path).read_text("utf-8-sig", errors="replace"), world)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def format_planned_routes(world: Gridworld, reward: Array, gamma: float, horizon: int) -> str:
    """Return the optimal route for `reward` from each start, without slips, as text for `read`.

    More than MAX_PLANNED_ROUTES starts are subsampled. A route that reaches no goal is a comment.
    """
    policy, lines = world.plan(reward, gamma, horizon), []
    starts = np.flatnonzero(world.start * ~world.goal)
    for start in starts[:: math.ceil(len(starts) / MAX_PLANNED_ROUTES) or 1]:
        state, moves = start, ""
        for actions in policy:
            next_state = world.successors[actions[state], state]
            if next_state != state:
                moves += "URDL"[actions[state]]
            state = next_state
        y, x = divmod(start, world.width)
        lines.append(f"{x},{y} {moves}\n" if world.goal[state] else f"# {x},{y} reaches no goal\n")
    return "".join(lines)


def demonstrate(
    world: Gridworld, count: int, rng: Generator, cost: Array | None = None, horizon: int = 0
) -> list[Array]:
    """Sample `count` routes from an expert that minimises `cost`, (states,), by default 1 a step.

    Each ends at a goal or, if `horizon` is not 0, is truncated after that many steps.
    """
    cost = terrain.per_cell(world, {}, 1) if cost is None else cost
    validate_route_count(world, count)
    world.validate_horizon(horizon)
    policy = world.plan(-cost, 1, world.estimate_horizon(cost))
    if horizon:  # the expert does not anticipate the truncation
        policy = np.broadcast_to(policy[0], (horizon, world.states))
    return [strip_padding(world, route) for route in world.sample_trajectories(policy, count, rng)]


def strip_padding(world: Gridworld, route: Array) -> Array:
    """Return `route` up to its arrival in the absorbing state where it ends, if any."""
    has_arrived = (route == route[-1]) & world.is_absorbing[route]
    return route[: has_arrived.argmax() + 1] if has_arrived.any() else route


def pad_route(world: Gridworld, route: Array) -> Array:
    """Extend a `route` that ends in an absorbing state to twice its steps, plus 20.

    The time spent there is the evidence that a goal has a higher reward than other states.
    """
    if not world.is_absorbing[route[-1]]:
        return route
    step_count = 2 * (len(strip_padding(world, route)) - 1) + 20
    return np.pad(route, (0, max(0, step_count + 1 - len(route))), "edge")


def validate_route_count(world: Gridworld, count: int) -> None:
    """Raise InputError if `count` demonstrations would exceed MAX_ROUTE_CELLS."""
    if count * world.states > MAX_ROUTE_CELLS:
        size = f"{count:,} demonstrations x {world.states:,} cells"
        raise InputError(f"{size} exceeds the limit of {MAX_ROUTE_CELLS:,}; use fewer")


def validate_trajectory(world: Gridworld, states: Any, name: str) -> Array:
    """Return `states` as an array if each transition is possible. Errors start with `name`."""
    route = np.asarray(states)
    if route.ndim != 1 or route.dtype.kind not in "iu" or not len(route):
        raise InputError(f"{name} must be a list of states, y * width + x")
    if route.min() < 0 or route.max() >= world.states or world.wall[route].any():
        raise InputError(f"{name} has a state off the map or inside a wall")
    sources, targets = route[:-1], route[1:]
    successors = world.select_goal(route[-1]).successors
    is_possible = (successors[:, sources] == targets).any(axis=0) | (sources == targets)
    if not is_possible.all():
        t = is_possible.argmin()
        raise InputError(f"{name}: no move leads from state {sources[t]} to {targets[t]}")
    return route.astype(int)


def validate_routes(world: Gridworld, demos: Demos) -> list[Array]:
    """Return `demos` as padded arrays of states, or raise InputError."""
    validate_route_count(world, len(demos))
    routes = [validate_trajectory(world, demo, f"demos[{i}]") for i, demo in enumerate(demos)]
    if max(map(len, routes), default=0) < 2:
        raise InputError("at least one demonstration must have two states or more")
    routes = [pad_route(world, route) for route in routes]
    world.validate_horizon(max(map(len, routes)) - 1)
    return routes


def compute_start_distributions(
    routes: Sequence[Array], worlds: Sequence[Gridworld], start: Array | None
) -> dict[Gridworld, dict[int, Array]]:
    """Return, for each of `worlds`, the `starts` of `compute_occupancy` that match its `routes`.

    `routes[i]` is in `worlds[i]`. `start`, (states,), replaces the routes' first states.
    """
    starts: dict[Gridworld, dict[int, Array]] = {world: {} for world in worlds}
    for route, world in zip(routes, worlds, strict=True):
        probabilities = starts[world].setdefault(len(route) - 1, np.zeros(world.states))
        if start is None:
            probabilities[route[0]] += 1 / len(routes)
        else:
            probabilities += start / len(routes)
    return starts


def split_by_goal(world: Gridworld, routes: Sequence[Array]) -> dict[str, Gridworld]:
    """Return, by "x,y", an MDP for each goal at which `routes` end, with those routes' starts."""
    goal_worlds = {}
    for label in {world.goal_labels[route[-1]] for route in routes} - {0}:
        goal_state = int((world.goal_labels == label).argmax())
        goal_world = copy.copy(world.select_goal(goal_state))
        first_states = [route[0] for route in routes if goal_world.goal[route[-1]]]
        goal_world.start = np.bincount(first_states, minlength=world.states) / len(first_states)
        y, x = divmod(goal_state, world.width)
        goal_worlds[f"{x},{y}"] = goal_world
    return goal_worlds


def warn_if_deterministic(world: Gridworld, routes: Sequence[Array]) -> None:
    """Warn if `world` slips but none of `routes` revisits a state, as a slip soon causes."""
    unpadded = [strip_padding(world, route) for route in routes]
    if world.slip and world.absorbing and all(len(set(route)) == len(route) for route in unpadded):
        warn(
            f"the routes seem never to slip, but the world has a slip of {world.slip}. No policy "
            "can match them there, so the learner may not follow them; set slip to 0"
        )


@dataclass
class Outcome:
    """The exact evaluation of the optimal policy for `reward`, from the world's starts."""

    reward: Array
    visits: Array  # the undiscounted occupancy measure, (states,)
    reach: float  # the success probability: of being at a goal at the horizon
    disliked_steps: float  # the expected number of steps in disliked states
    task_value: float  # the expected fraction of the horizon spent at a goal

    @classmethod
    def of(cls, reward: Array, problem: Any) -> "Outcome":
        """Evaluate `reward`, (states,), on the map of an MMP `problem`, where ~ is disliked."""
        world = problem.world
        return cls.evaluate(world, reward, problem.gamma, problem.horizon, world.disliked)

    @classmethod
    def evaluate(
        cls, world: Gridworld, reward: Array, gamma: float, horizon: int, disliked: Array
    ) -> "Outcome":
        """Plan and evaluate for `horizon` steps. `reward` and the mask `disliked` are (states,)."""
        state_distribution, visits = world.start, world.start.copy()
        for actions in world.plan(reward, gamma, horizon):
            state_distribution = world.propagate_distribution(state_distribution, actions)
            visits += state_distribution
        return cls(
            reward,
            visits,
            reach=min(1.0, float(state_distribution[world.goal].sum())),
            disliked_steps=float(visits[disliked].sum()),
            task_value=float(visits[world.goal].sum() / visits.sum()),
        )
