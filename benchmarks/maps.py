"""The measurements in docs/mmp.md, on held-out seeds and random maps.

python -m benchmarks.maps [STUDY ...]
"""

import argparse
import contextlib
import itertools
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy import ndimage

import mmp_preference as mmp
from envs import routes, storage, terrain
from envs.gridworld import Gridworld
from envs.routes import Outcome
from nets import Array

MARGINS = (10, 3, 1, 0.3, 0.1, 0.03)
HIDDEN = (32, 32)
COST_WEIGHTS = (0, *np.geomspace(0.01, 30, 20))


def fit_map(problem: mmp.Problem, loss: Array | None = None, **overrides: Any) -> mmp.Fit:
    return mmp.fit(problem, loss, mmp.Config(**mmp.FOR_MAPS | overrides))


def format_map(cells: Array) -> str:
    return "\n".join(map("".join, cells))


def sample_world(rng: Generator, slip: float, start_count: int) -> Gridworld:
    """Return a map of 10 to 24 cells a side, with obstacles, walls, M, ~ and 1 or 2 goals."""
    while True:
        height, width = rng.integers(10, 25, 2)
        cells = np.where(rng.random((height, width)) < rng.uniform(0, 0.2), "#", ".")
        for x in rng.integers(width, size=rng.integers(3)):
            cells[:, x] = np.where(rng.random(height) < 0.3, ".", "#")
        for symbol in "M~" * 4:
            y, x = rng.integers((height, width))
            patch = cells[y : y + 1 + height // 4, x : x + 1 + width // 4]
            patch[patch != "#"] = symbol
        markers = list("G" * rng.integers(1, 3) + "S" * start_count)
        cells.flat[rng.choice(cells.size, len(markers), replace=False)] = markers
        with contextlib.suppress(storage.InputError):  # a goal is unreachable
            world = Gridworld(format_map(cells), slip)
            if terrain.kinds(world) == [".", "M", "~", "G"]:
                return world


def measure_regret(
    rng: Generator,
    map_count: int,
    slip: float,
    start_count: int = 0,
    experts: tuple[dict[str, float], ...] = ({"M": 5},),
    **overrides: Any,
) -> str:
    """Summarise the first expert's relative extra cost under the learned reward, on second maps.

    `experts` are terrain costs, and give 20 routes in all. With several, the learner dislikes ~.
    """
    compute_features = terrain.features
    if "hidden" in overrides:
        compute_features = terrain.compute_neighbourhood_features
    regrets = []
    for _ in range(map_count):
        first, second = sample_world(rng, slip, start_count), sample_world(rng, slip, 0)
        demos = []
        for costs in experts:
            cost = terrain.per_cell(first, costs, default=1)
            demos += routes.demonstrate(first, 20 // len(experts), rng, cost)
        problem = mmp.Problem(first, demos, features=compute_features(first), any_goal=True)
        fit = fit_map(problem, first.disliked if len(experts) > 1 else None, **overrides)
        cost = terrain.per_cell(second, experts[0], default=1)
        learned, optimal = (
            Outcome.evaluate(second, reward, 1, second.estimate_horizon(cost), second.disliked)
            for reward in (fit.reward_on(second, compute_features(second, first)), -cost)
        )
        regrets.append(cost @ learned.visits / (cost @ optimal.visits) - 1)
    return (
        f"mean {np.mean(regrets):.1%}, median {np.median(regrets):.1%}, worst {max(regrets):.1%}, "
        f"over 5% on {sum(regret > 0.05 for regret in regrets)}"
    )


def run_paper(first_seed: int, map_count: int) -> None:
    """Table 1 on five more seeds."""
    for seed in range(first_seed, first_seed + 5):
        table = np.array(mmp.run_paper_experiment(mmp.Config(seed=seed))[0]["table"])
        print(f"seed {seed}: grey {table[:, 0].round(3)}, white {table[:, 1].round(3)}")


def run_transfer(seed: int, map_count: int) -> None:
    """The regret on a second map, for an expert whose cost on M is 5."""
    for start_count, slip in itertools.product((0, 1), (0, 0.3)):
        summary = measure_regret(np.random.default_rng(seed), map_count, slip, start_count)
        print(f"slip {slip}, from {'one S' if start_count else 'anywhere'}: {summary}")


def run_margin(seed: int, map_count: int) -> None:
    """Eq. 4 at each margin, and the added cost at the same task value on each map."""
    for slip in (0, 0.3):
        rng, tables = np.random.default_rng(seed), []
        for _ in range(map_count):
            world = sample_world(rng, slip, int(rng.integers(3)))
            demos, loss = routes.demonstrate(world, 20, rng), world.disliked * 1.0
            problem = mmp.Problem(world, demos, features=terrain.features(world), any_goal=True)
            fits = [fit_map(problem), *(fit_map(problem, loss, margin=m) for m in MARGINS)]
            outcomes = [Outcome.of(fit.reward, problem) for fit in fits]
            table = np.array([[o.disliked_steps, o.task_value, o.reach] for o in outcomes])
            frontier = [
                Outcome.of(mmp.added_cost(fits[0].reward, loss, c), problem) for c in COST_WEIGHTS
            ]
            # Interpolation mixes two policies. For equal task values, use the fewest steps.
            points = np.array(sorted((round(o.task_value, 9), o.disliked_steps) for o in frontier))
            values, indices = np.unique(points[:, 0], return_index=True)
            baseline_steps = np.interp(table[:, 1], values, points[indices, 1])
            tables.append(np.column_stack([table, baseline_steps]))
        for margin, row in zip(["none", *MARGINS], np.mean(tables, axis=0), strict=True):
            print(
                f"slip {slip}, M {margin}: {row[0]:.2f} disliked steps (added cost {row[3]:.2f}), "
                f"task value {row[1]:.4f}, reach {row[2]:.1%}"
            )


def sample_binaryworld(rng: Generator, side: int = 16) -> tuple[Gridworld, Array]:
    """Return Wulfmeier et al.'s map and reward: +1 if 4 of the 3x3 cells are blue, −1 if 5 are."""
    is_blue = rng.random((side, side)) < 0.5
    cells = np.where(is_blue, "B", ".")
    cells[0, 0], is_blue[0, 0] = "G", False  # a map needs a goal; this one is not absorbing
    count = ndimage.correlate(is_blue[::-1] * 1, np.ones((3, 3), int), mode="constant").ravel()
    return Gridworld(format_map(cells), 0.3, absorbing=False), 1.0 * (count == 4) - (count == 5)


def measure_binaryworld(rng: Generator, gamma: float = 0.9) -> list[float]:
    """Return the optimal value on a second map, and a linear reward's and a network's regret."""
    (first, first_reward), (second, true_reward) = sample_binaryworld(rng), sample_binaryworld(rng)
    demos = first.sample_trajectories(first.plan(first_reward, gamma, 10), 64, rng)
    problem = mmp.Problem(first, demos, gamma, terrain.compute_neighbourhood_features(first))
    features = terrain.compute_neighbourhood_features(second, first)
    rewards = [fit_map(problem, hidden=h).reward_on(second, features) for h in [(), HIDDEN]]
    policies = [second.plan(reward, gamma, 50) for reward in [true_reward, *rewards]]
    values = [
        true_reward @ second.compute_occupancy(p, {50: second.start}, gamma) for p in policies
    ]
    return [values[0], values[0] - values[1], values[0] - values[2]]


def run_nonlinear(seed: int, map_count: int) -> None:
    """The regret on a second binaryworld, from 64 demonstrations of 10 steps."""
    rng = np.random.default_rng([seed, 4])
    means = np.mean([measure_binaryworld(rng) for _ in range(map_count)], axis=0)
    print("optimal value {:.2f}, linear regret {:.2f}, network regret {:.2f}".format(*means))
    print(f"the network in `transfer`: {measure_regret(rng, map_count, 0.3, hidden=HIDDEN)}")


def run_teachers(seed: int, map_count: int) -> None:
    """The regret of an expert whose cost on ~ is 5, when mixed with another expert."""
    cases = [({"M": 5.0}, 3), ({"M": 5.0}, 0.3), ({"M": 5.0, "~": 0.3}, 0.3)]
    for (other, margin), slip, keep in itertools.product(cases, (0, 0.3), (1, 0.5)):
        rng, experts = np.random.default_rng(seed), ({"~": 5.0}, other)
        summary = measure_regret(rng, map_count, slip, 0, experts, margin=margin, keep=keep)
        print(f"other {other}, M {margin}, slip {slip}, keep {keep}: {summary}")


def make_square_map(side: int) -> str:
    """Return a map with S and G in opposite corners, obstacles, and patches of ~."""
    rng = np.random.default_rng(side)
    cells = np.where(rng.random((side, side)) < 0.1, "#", ".")
    for y, x in rng.integers(side, size=(8, 2)):
        patch = cells[y : y + side // 5, x : x + side // 5]
        patch[patch == "."] = "~"
    cells[:2, -2:] = cells[-2:, :2] = "."
    cells[0, -1], cells[-1, 0] = "G", "S"
    return format_map(cells)


def run_speed(seed: int, map_count: int) -> None:
    """The whole command, in seconds of CPU time after imports."""
    for side, features in [(0, ""), *itertools.product((25, 50, 100), ("terrain", "cells"))]:
        with tempfile.TemporaryDirectory() as directory:
            flags, map_path = [f"--out={directory}/run"], Path(directory, "map.txt")
            if side:
                map_path.write_text(make_square_map(side))
                flags += [f"--map={map_path}", f"--features={features}"]
            start_time = time.process_time()
            mmp.main(flags)
        name = f"{side}x{side}, {features}" if side else "the paper's experiment"
        print(f"CPU time for {name}: {time.process_time() - start_time:.1f} s\n")


STUDIES = {
    study.__name__.removeprefix("run_"): study
    for study in (run_paper, run_transfer, run_margin, run_nonlinear, run_teachers, run_speed)
}


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure MMP.")
    parser.add_argument("studies", nargs="*", metavar="STUDY", help=", ".join(STUDIES))
    parser.add_argument("--seed", type=int, default=1, help="seeds from 100 were used for tuning")
    parser.add_argument("--maps", type=int, default=40)
    args = parser.parse_args()
    if unknown := set(args.studies) - set(STUDIES):
        parser.error(f"no such study: {', '.join(unknown)}")
    for name in args.studies or STUDIES:
        print(f"{name}: {STUDIES[name].__doc__}")
        STUDIES[name](args.seed, args.maps)


if __name__ == "__main__":
    main()
