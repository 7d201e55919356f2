"""The tables and figures of docs/results.md, from the rows of one study."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from benchmarks import studies, tasks
from benchmarks.studies import Experiment
from harness import plots

Rows = dict[Experiment, dict[str, Any]]
X_LABELS = {
    "curves": "thousands of environment steps",
    "fig1": "expert episodes, of 50 transitions",
    "fig2": "learner's trajectories in an epoch, of 50 steps",
}


def group_seeds(rows: Rows) -> dict[Experiment, list[dict[str, Any]]]:
    groups = defaultdict(list)
    for experiment, row in rows.items():
        groups[experiment._replace(seed=0)].append(row)
    return groups


def get_column(rows: list[dict[str, Any]], key: str) -> np.ndarray:
    return np.array([json.loads(row[key]) for row in rows if row[key]])


def format_table(rows: Rows) -> str:
    """Return a Markdown table. An entry is the mean, and then each seed."""
    keys = ["bc_score", *(f"score_{steps}" for steps in studies.MILESTONES), "score"]
    header = [*Experiment._fields[:5], *keys]
    lines = [header, ["---"] * len(header)]
    for experiment, seeds in group_seeds(rows).items():
        lines.append([*map(str, experiment[:5])])
        for scores in (get_column(seeds, key) for key in keys):
            each = ", ".join(f"{score:.2f}" for score in scores)
            lines[-1].append(f"**{scores.mean():.2f}** ({each})" if each else "")
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def draw_panel(ax: Axes, study: str, rows: Rows) -> None:
    """Draw each method's mean and range on one environment, and that of behaviour cloning."""
    for style, method in enumerate(studies.IMITATORS):
        groups = [seeds for e, seeds in group_seeds(rows).items() if e.method == method]
        if study == "curves":
            steps = int(groups[0][0]["steps"])
            x: Any = np.append(np.arange(0, steps, studies.CURVE_EVERY), steps) / 1000
            scores = get_column(groups[0], "curve")
        else:
            x = studies.EPISODES if study == "fig1" else studies.TRAJECTORIES
            scores = np.transpose([get_column(seeds, "score") for seeds in groups])
        plots.curve(ax, x, scores, method.upper(), style)
    bc_scores = np.transpose([get_column(seeds, "bc_score") for seeds in groups])
    plots.levels(ax, 1, bc_scores.mean() if study == "curves" else None, 0)
    if study != "curves":
        plots.curve(ax, x, bc_scores, "BC", 4)
        ax.set_xticks(x)


def report(study: str, rows: Rows, output_directory: Path) -> None:
    """Print a study's table, and draw its figure if it has one: a panel for each robot."""
    print(format_table(rows), end="\n\n")
    if study not in X_LABELS:
        return
    fig, axes = plots.figure(2, 2, (4.5, 3))
    envs = [env for env in tasks.ROBOTS if any(experiment.env == env for experiment in rows)]
    for ax, env in zip(axes.flat, envs, strict=False):
        draw_panel(ax, study, {e: row for e, row in rows.items() if e.env == env})
        plots.label(ax, X_LABELS[study], "score", env)
    fig.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=7, frameon=False)
    plots.save(fig, path := output_directory / f"{study}-{next(iter(rows)).teacher}.png")
    print(f"Wrote {path}")
