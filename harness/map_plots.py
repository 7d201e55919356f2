"""The figures of maximum margin planning. A grid is (height, width), bottom row first."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from envs import terrain
from envs.gridworld import Gridworld
from envs.routes import Outcome
from harness import plots
from harness.plots import COLOURS, MARKERS, figure, heat, label
from nets import Array


def make_paper_figures(rewards: Array, white_masks: Array) -> dict[str, Figure]:
    """Return Figs. 1-5 by name, from 4 grids of `rewards` (plain MMP first) and 3 `white_masks`."""
    scale = {"vmin": np.quantile(rewards, 0.005), "vmax": np.quantile(rewards, 0.995)}
    limit = np.quantile(abs(rewards[1:] - rewards[0]), 0.99)
    diverging_scale = {"cmap": "RdBu", "vmin": -limit, "vmax": limit}
    figures = {}
    figures["fig1"], ax = figure(size=(4.2, 3.4))
    heat(ax, rewards[0], "Fig. 1: plain MMP", "reward", **scale)
    figures["fig5"], difference_axes = figure(1, 3, (3.2, 3.2))
    for n, (ax, white) in enumerate(zip(difference_axes, white_masks, strict=True), 1):
        figures[f"fig{n + 1}"], (left, right) = figure(1, 2, (3.8, 3.4))
        heat(left, white, f"Fig. {n + 1}a: white is disliked", cmap="gray", vmin=-2, vmax=1)
        left.spines[:].set_visible(True)
        heat(right, rewards[n], f"Fig. {n + 1}b: condition {n}", "reward", **scale)
        unit = "reward minus plain MMP's" if n == 3 else ""
        heat(ax, rewards[n] - rewards[0], f"Fig. 5: condition {n}", unit, **diverging_scale)
        ax.contour(white, [0.5], colors="black", linewidths=1)
    return figures


def draw_terrain(ax: Axes, world: Gridworld, title: str, like: Gridworld | None = None) -> None:
    """Draw `world` with one colour for each terrain of the map `like`. The ground is white."""
    kinds = terrain.kinds(like or world)[:-1]
    palette = colormaps["Set3"](np.arange(len(kinds) - 1) % colormaps["Set3"].N)
    colours = ListedColormap(np.vstack([np.ones(4), palette]))
    indices = terrain.features(world, like)[:, :-1] @ np.arange(1, len(kinds))
    heat(ax, indices.reshape(world.shape), title, cmap=colours, vmin=-0.5, vmax=len(kinds) - 0.5)
    colour_bar = ax.figure.colorbar(ax.images[0], ax=ax, label="terrain", shrink=0.85)
    colour_bar.set_ticks(range(len(kinds)), labels=kinds)
    plots.terrain(ax, world.cells)


def draw_reward(ax: Axes, world: Gridworld, reward: Array, title: str) -> None:
    """Draw `reward`, (states,), as a heat map."""
    heat(ax, np.where(world.wall, np.nan, reward).reshape(world.shape), title, "reward")
    plots.terrain(ax, world.cells)


def draw_routes(ax: Axes, world: Gridworld, visits: Array, title: str) -> None:
    """Draw the occupancy measure `visits`, (states,), except at the goals."""
    grid = np.where(world.goal, 0, visits).reshape(world.shape)
    heat(ax, grid, title, "expected steps", cmap="Blues", vmin=0, vmax=min(grid.max(), 1.5) or 1)
    plots.terrain(ax, world.cells)


def make_routes_figure(
    worlds: Sequence[Gridworld], expert_visits: Array, outcomes: Sequence[Mapping[str, Outcome]]
) -> Figure:
    """Return two columns for each of `worlds`, with a row for each method in its `outcomes`."""
    aspect = max(world.height / world.width for world in worlds)
    size = (4.8, float(np.clip(3.4 * aspect, 1, 4)) + 0.9)
    fig, axes = figure(1 + len(outcomes[0]), 2 * len(worlds), size)
    for i, world in enumerate(worlds):
        left, right = axes[:, 2 * i], axes[:, 2 * i + 1]
        draw_terrain(left[0], world, "the second map" if i else "the map", worlds[0])
        for row, (method, outcome) in enumerate(outcomes[i].items(), 1):
            draw_reward(left[row], world, outcome.reward, f"{method}: reward")
            draw_routes(right[row], world, outcome.visits, f"{method}: routes")
    draw_routes(axes[0, 1], worlds[0], expert_visits, "demonstrations")
    if len(worlds) > 1:
        axes[0, 3].set_axis_off()
    handles, names = axes[0, 1].get_legend_handles_labels()
    names = ["~" if name == "disliked" else name for name in names]
    fig.legend(handles, names, loc="outside lower center", ncols=3)
    return fig


def make_trade_off_figure(result: Mapping[str, Any]) -> Figure:
    """Return a plot of task value against disliked steps, from the result.json of a map."""
    fig, ax = figure(size=(7, 3.8))
    frontier = result["trade_off"]
    name = f"added cost, with\nbudgets from 0 to {frontier['budget'][-1]:g}"
    ax.plot(frontier["disliked_steps"], frontier["task_value"], ".-", color="0.4", label=name)
    for i, (name, steps) in enumerate(result["disliked_steps"].items()):
        style: dict[str, Any] = {"marker": MARKERS[i], "color": COLOURS[i], "markersize": 9 + i}
        ax.plot(steps, result["task_value"][name], ls="", mfc="none", mew=2, label=name, **style)
    label(ax, "expected steps on disliked cells", "task value: fraction of time at the goal")
    fig.legend(loc="outside right center", frameon=False)
    return fig
