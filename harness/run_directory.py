"""Output directories: allocation, locking, and the run.json that says how a run was started."""

import contextlib
import itertools
import json
import os
import textwrap
from collections.abc import Collection, Iterator
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import filelock
import gymnasium as gym
import numpy as np

from envs import fingerprint, spaces, storage, tasks
from envs.storage import InputError
from envs.transitions import COLUMNS, Transitions
from harness import agents

LOCK = ".lock"
SOURCES = ("start_from", "reward_from")  # keys of run.json, and subdirectories with those runs
PAPER_COMPONENTS = {
    "make_discriminator": "baselines.PaperDiscriminator",
    "make_learner": "eril.Learner",
}
REMOVED_SETTINGS = {  # run.json files of formats 1 and 2 have them
    "eril": (
        *("recent", "reward_spread", "inverse_rate", "use_g", "pay_g", "shared_v"),
        *("end_weight", "replay_size", "baseline_steps", "target_kl"),
    ),
    "bc": ("steps", "steps_per_epoch", "eval_every"),
    "trpo": ("scaling_steps",),
    "gail": ("end_weight",),
    "airl": ("end_weight", "kappa", "eta", "use_g"),
}


def generate_run_paths(name: str) -> Iterator[Path]:
    """Yield the default output directories: results/NAME, results/NAME-2, ..."""
    return (Path("results", name + (f"-{n}" if n > 1 else "")) for n in itertools.count(1))


def allocate_run_directory(name: str) -> Path:
    """Create the first default directory that is unused. Concurrent commands get one each."""
    for directory in generate_run_paths(name):
        directory.parent.mkdir(exist_ok=True)
        with contextlib.suppress(FileExistsError):
            directory.mkdir()
            break
    return directory


def remove_if_empty(directory: Path) -> None:
    with contextlib.suppress(OSError):
        directory.rmdir()


def lock_directory(directory: Path) -> contextlib.ExitStack:
    """Be a directory's only writer, in a `with` block. The lock ends if the process dies."""
    stack = contextlib.ExitStack()
    try:
        stack.enter_context(filelock.FileLock(directory / LOCK, timeout=0))
    except filelock.Timeout:
        raise InputError(f"{directory} is in use by another run") from None
    if os.name != "nt":  # there an open file cannot be deleted, and filelock removes it itself
        stack.callback((directory / LOCK).unlink, missing_ok=True)
    return stack


def create_output_directory(directory: Path, allowed: Collection[str] = ()) -> contextlib.ExitStack:
    """Create and lock a directory, in a `with` block. It may already hold only `allowed` files.

    If this call creates it and the block writes nothing, it is removed again.
    """
    with contextlib.ExitStack() as stack:
        if not directory.exists():
            directory.mkdir(parents=True, exist_ok=True)
            stack.callback(remove_if_empty, directory)
        stack.enter_context(lock_directory(directory))
        if any(p.suffix != ".part" and p.name not in (LOCK, *allowed) for p in directory.iterdir()):
            raise InputError(f"{directory} is not empty, and results are never overwritten")
        return stack.pop_all()


@contextlib.contextmanager
def open_output_directory(directory: Path | None, name: str) -> Iterator[Path]:
    """Yield `directory`, or else a new results/NAME, as `create_output_directory` prepares it."""
    with contextlib.ExitStack() as stack:
        if not directory:
            directory = allocate_run_directory(name)
            stack.callback(remove_if_empty, directory)
        stack.enter_context(create_output_directory(directory))
        yield directory


def describe_run(
    env: gym.Env, demos: Transitions | None, config: Any, arguments: dict[str, Any]
) -> dict[str, Any]:
    """Return the content of run.json.

    `arguments` are the training function's optional ones. A finished run among them is recorded
    by its hash, and a class or function by its name.
    """
    env_id, env_kwargs = tasks.get_env_spec(env)
    metadata: dict[str, Any] = {
        "format_version": storage.FORMAT_VERSION,
        "method": config.method,
        "env_id": env_id,
        "env_kwargs": env_kwargs,
        "settings": asdict(config),
        "demos": demos and {"episodes": demos.episode_count, "transitions": len(demos)},
        "components": {},
    }
    for name, value in arguments.items():
        if isinstance(value, agents.Agent):
            metadata[name] = agents.hash_agent(value)
        elif value is not None:
            named = value if hasattr(value, "__qualname__") else type(value)
            metadata["components"][name] = f"{named.__module__}.{named.__qualname__}"
    if not spaces.is_flat(subspaces := spaces.list_subspaces(env.observation_space)):
        metadata["observation_parts"] = subspaces
    return json.loads(json.dumps(metadata, default=tasks.to_json))


def read_metadata(directory: Path) -> dict[str, Any]:
    """Read a run.json, and migrate its settings to today's."""
    metadata = storage.read_json(directory / "run.json")
    if metadata.get("format_version", 1) < 3:
        settings = metadata.get("settings", {})
        if settings.get("shared_v"):
            metadata["components"] = PAPER_COMPONENTS
        for name in REMOVED_SETTINGS.get(str(metadata.get("method")), ()):
            settings.pop(name, None)
    return metadata


def check_environment(metadata: dict[str, Any], env: gym.Env, directory: Path) -> None:
    """Raise `InputError` if `env` fails a run's fingerprint. Another MuJoCo version is exempt."""
    is_mujoco = hasattr(env.unwrapped, "mujoco_renderer")
    if not is_mujoco or metadata.get("versions", {}).get("mujoco") == version("mujoco"):
        fingerprint.check_fingerprint(metadata.get("env_fingerprint", []), env, str(directory))


def check_resumable(
    directory: Path, metadata: dict[str, Any], demos: Transitions | None, env: gym.Env
) -> None:
    """Raise `InputError` unless `directory`'s run was started with these settings and data."""
    saved: dict[str, Any] = dict.fromkeys(SOURCES) | read_metadata(directory)
    recorded: dict[str, Any] = {
        key: saved.pop(key) for key in ("env_fingerprint", "versions") if key in saved
    }
    if saved.pop("format_version", 1) == 1:  # it omitted wrappers, and a class's step limit
        omitted = ["wrappers"] + ([] if env.unwrapped.spec else ["max_episode_steps"])
        saved["env_kwargs"] |= {k: v for k, v in metadata["env_kwargs"].items() if k in omitted}
    if tasks.matches_env_spec(saved["env_id"], saved["env_kwargs"], env):
        del saved["env_kwargs"]
    saved, current = saved | saved.pop("settings", {}), metadata | metadata["settings"]
    for key, value in saved.items():
        if current.get(key) != value:
            old, new = (textwrap.shorten(str(each), 200) for each in (value, current.get(key)))
            raise InputError(f"{directory} was started with {key} {old}, not {new}")
    check_environment(recorded, env, directory)
    if demos:
        arrays = storage.load_arrays(directory / "demos.npz")
        same_rows = all(np.array_equal(arrays[name], getattr(demos, name)) for name in COLUMNS)
        same_return = demos.expert_evaluation or arrays.get("expert_return") == demos.expert_return
        if not (same_rows and same_return):
            raise InputError(f"{directory} was started with other demonstrations")
