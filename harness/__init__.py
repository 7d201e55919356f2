"""What a reader can skip: configs, run directories, checkpoints, evaluation, plots, commands."""

from importlib.util import find_spec
from pathlib import Path

PROJECT = Path(__file__).resolve().parent.parent

for name in ("envs", "nets", "policies"):  # top-level names, which a user's code may have too
    origin = getattr(find_spec(name), "origin", None)
    if origin and PROJECT not in Path(origin).resolve().parents[:2]:
        raise ImportError(f"{origin} hides this project's `{name}`; rename it")
