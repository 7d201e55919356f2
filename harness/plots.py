"""Plots and GIFs. Functions draw arrays on an Axes, in colour-blind-safe colours."""

import io
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image, ImageDraw

from envs import storage
from nets import Array

# Okabe and Ito's palette
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
MARKERS = "os^Dv*"


def figure(
    rows: int = 1, columns: int = 1, size: tuple[float, float] = (6, 3.6)
) -> tuple[Figure, Any]:
    """Return a figure and its grid of Axes, each of `size` inches. It needs no display."""
    fig = Figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    return fig, fig.subplots(rows, columns)


def save(fig: Figure, path: storage.PathLike) -> None:
    buffer = io.BytesIO()
    fig.savefig(buffer, format="png", dpi=100)
    storage.write_atomically(path, buffer.getbuffer())


def label(ax: Axes, x: str, y: str, title: str = "") -> None:
    ax.set(xlabel=x, ylabel=y)
    ax.set_title(title, parse_math=False)
    ax.spines[["top", "right"]].set_visible(False)


def curve(ax: Axes, x: Any, y: Any, name: str, style: int = 0) -> None:
    """Draw a line or, if `y` is (runs, points), their mean and range."""
    cycle, style = divmod(style, len(COLOURS))  # after the last colour, the dashes change
    y, colour, dashes = np.atleast_2d(y), COLOURS[style], ("-", "--", ":", "-.")[cycle % 4]
    marker = MARKERS[style] if len(x) <= 40 else ""
    ax.plot(x, y.mean(axis=0), dashes, color=colour, marker=marker, markersize=4, label=name)
    if len(y) > 1:
        ax.fill_between(x, y.min(axis=0), y.max(axis=0), color=colour, alpha=0.15, linewidth=0)


def levels(ax: Axes, expert: float | None, bc: float | None, random: float | None) -> None:
    """Draw the reference levels of a learning curve."""
    for name, y, dashes in [("expert", expert, "--"), ("BC", bc, "-."), ("random", random, ":")]:
        if y is not None:
            ax.axhline(y, color="0.35", linestyle=dashes, linewidth=1, label=name)


def get_column(result: Mapping[str, Any], key: str) -> list[Any]:
    return [row[key] for row in result["progress"]]


def scores(ax: Axes, result: Mapping[str, Any], name: str, style: int = 0) -> None:
    """Draw a run's score against its steps, from its result.json."""
    curve(ax, get_column(result, "env_steps"), get_column(result, "score"), name, style)
    label(ax, "environment steps", "score")
    ax.locator_params(axis="x", nbins=5)


def make_run_figure(result: Mapping[str, Any]) -> Figure:
    """Draw the learning curve of one run, from its result.json."""
    fig, ax = figure()
    curve(
        ax, get_column(result, "env_steps"), get_column(result, "return"), result["method"].upper()
    )
    levels(ax, result["expert_return"], result["bc_return"], result["random_return"])
    label(ax, "environment steps", "return", result["env_id"])
    fig.legend(loc="outside right center", frameon=False)
    return fig


def make_comparison_figure(results: Mapping[str, Mapping[str, Any]]) -> Figure:
    """Draw named runs' learning curves and returns. Seeds of one experiment share a curve."""
    groups = defaultdict(list)
    for name, result in results.items():
        experiment = [result.get(key) for key in ("method", "env_id", "components")]
        experiment.append((result["demos"] or {}).get("episodes"))  # their lengths vary by seed
        experiment += [result["settings"] | {"seed": 0}, get_column(result, "env_steps")]
        groups[repr(experiment)].append(name)
    fig, (left, right) = figure(1, 2, (6, max(3.6, 0.3 * len(results))))
    has_scores = all(None not in get_column(result, "score") for result in results.values())
    key = "score" if has_scores else "return"
    for style, names in enumerate(groups.values()):
        title = (
            names[0] if len(names) == 1 else f"{names[0]} and {len(names) - 1} more: mean, range"
        )
        values = [get_column(results[name], key) for name in names]
        steps = get_column(results[names[0]], "env_steps")
        curve(left, steps, values, title.replace("$", r"\$"), style)
        right.errorbar(
            [results[name]["final_return"] for name in names],
            [-list(results).index(name) for name in names],
            xerr=[results[name]["final_return_se"] or 0 for name in names],
            fmt=MARKERS[style % len(MARKERS)],
            color=COLOURS[style % len(COLOURS)],
            capsize=3,
        )
    right.set_yticks(-np.arange(len(results)), list(results), parse_math=False)
    right.margins(y=0.5 / len(results))
    label(left, "environment steps", key, "During training")
    label(right, "return, with its standard error", "", "Evaluated again")
    left.locator_params(axis="x", nbins=5)
    fig.legend(loc="outside lower center", ncols=2, frameon=False)
    return fig


def save_gif(
    videos: Mapping[str, tuple[Sequence[Array], float]], path: storage.PathLike, height: int = 240
) -> None:
    """Save named (frames, seconds per frame) side by side. A short one holds its last frame."""
    images = []
    for t in range(max(len(frames) for frames, _ in videos.values())):
        panels = []
        for name, (frames, seconds) in videos.items():
            panel = Image.fromarray(frames[min(t, len(frames) - 1)])
            panel = panel.resize((panel.width * height // panel.height, height))
            caption = name if t < len(frames) else f"{name}: ended at {len(frames) * seconds:.1f} s"
            ImageDraw.Draw(panel).text(
                (8, 6), caption, "white", font_size=16, stroke_width=2, stroke_fill="black"
            )
            panels.append(np.asarray(panel))
        images.append(Image.fromarray(np.hstack(panels)).quantize(64))
    buffer = io.BytesIO()
    duration = round(1000 * seconds)
    images[0].save(
        buffer, "GIF", save_all=True, append_images=images[1:], duration=duration, loop=0
    )
    storage.write_atomically(path, buffer.getbuffer())


# ---- Gridworlds. A grid is (height, width), bottom row first ----


def heat(ax: Axes, grid: Array, title: str, unit: str = "", **style: Any) -> None:
    image = ax.imshow(grid, origin="lower", interpolation="nearest", **style)
    label(ax, "x", "y", title)
    ax.locator_params(integer=True, nbins=5)
    if unit:
        ax.figure.colorbar(image, ax=ax, label=unit, shrink=0.85)


def terrain(ax: Axes, cells: Array) -> None:
    """Draw a map over a grid: black walls, outlined disliked cells, starts and goals."""
    walls = np.ma.masked_where(cells != "#", np.ones(cells.shape))
    ax.imshow(walls, origin="lower", interpolation="nearest", cmap="binary", vmin=0, vmax=1)
    disliked = np.pad(cells == "~", 1)
    y, x = np.nonzero(np.diff(disliked, axis=1))
    ax.vlines(x - 0.5, y - 1.5, y - 0.5, color=COLOURS[1])
    y, x = np.nonzero(np.diff(disliked, axis=0))
    ax.hlines(y - 0.5, x - 1.5, x - 0.5, color=COLOURS[1], label="disliked")
    for symbol, marker, name in [("S", "o", "start"), ("G", "*", "goal")]:
        y, x = np.nonzero(cells == symbol)
        ax.scatter(x, y, 70, "white", marker=marker, edgecolors="black", label=name, zorder=3)
