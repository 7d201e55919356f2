"""Time training, evaluation and demonstration files, on one core. Use an idle machine.

python -m benchmarks.speed
"""

import tempfile
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_info

import baselines
import eril
from benchmarks import tasks
from envs import control, demos
from harness.run import limit_blas_threads


def list_jobs(directory: Path) -> Iterator[tuple[str, Callable[[], Any]]]:
    """Yield each job to time, with its description."""
    for robot in ("Hopper-v5", "Ant-v5"):
        data, expert = tasks.load_demos(robot, 4, 0), control.expert(robot)
        env = tasks.make_env(data)
        yield f"{robot}: evaluation, 50 episodes", partial(control.evaluate_policy, env, expert.act)
        settings: dict[str, Any] = {"steps": 20_000, "eval_episodes": 1, "final_eval_episodes": 1}
        trpo_config, eril_config = baselines.TRPOConfig(**settings), eril.Config(**settings)
        yield f"{robot}: TRPO, 20,000 steps", partial(baselines.train_trpo, env, None, trpo_config)
        yield f"{robot}: ERIL, 20,000 steps", partial(eril.train, env, data, eril_config)

    complete = demos.from_teacher(control.make("Hopper-v5"), per_episode=None, eval_episodes=1)
    large = complete[np.arange(1_000_000) % len(complete)]
    large.episode = np.arange(len(large)) // 1000
    for path in (directory / "demos.npz", directory / "demos.csv"):
        yield (
            f"writing a million Hopper transitions as {path.suffix}",
            partial(demos.save, path, large),
        )
        yield f"reading them from {path.suffix}", partial(demos.load, path)


if __name__ == "__main__":
    print("BLAS kernels:", *{pool.get("architecture") for pool in threadpool_info()})
    with limit_blas_threads(), tempfile.TemporaryDirectory() as scratch:
        for description, job in list_jobs(Path(scratch)):
            print(f"{description:55}{timeit.timeit(job, number=1):8.2f} s", flush=True)
