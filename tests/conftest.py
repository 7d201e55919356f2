import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from harness import run
from nets import MLP, Normaliser
from policies import CategoricalPolicy, GaussianPolicy

ROOT = Path(__file__).parent.parent
TINY = (  # flags for a run of ERIL that takes a fraction of a second
    "--steps 200 --steps-per-epoch 100 --hidden 16 --inverse-hidden 8 --inverse-updates 2 "
    "--cloning-steps 30 --batch-size 16 --eval-episodes 1 --final-eval-episodes 5"
).split()


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    """No test writes to the checkout."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=[0, 1])
def rng(request):
    """Property tests run once for each of these seeds."""
    return np.random.default_rng(request.param)


def random_net(rng, *sizes):
    return MLP.random(sizes, rng, np.float64)


def random_policy(kind, rng, size=3):
    """A float64 policy over 2 continuous action dimensions or 4 discrete actions."""
    normaliser, net = Normaliser(np.zeros(size), np.ones(size)), random_net(rng, size, 8, 4)
    if kind == "gaussian":
        return GaussianPolicy(net, normaliser, -np.ones(2), np.ones(2))
    return CategoricalPolicy(net, normaliser, np.array(0), np.array(3))


def random_u(policy, rng, count):
    if isinstance(policy, GaussianPolicy):
        return rng.normal(size=(count, 2)).clip(-1, 1)
    return np.eye(4)[rng.integers(4, size=count)]


@pytest.fixture(params=["gaussian", "categorical"])
def policy(request, rng):
    return random_policy(request.param, rng)


def has_same_policy(first, second):
    return np.array_equal(first.policy.net.params, second.policy.net.params)


def interrupt_at_checkpoint(train):
    """Call `train`, and stop it just after its first checkpoint."""
    save = run.Run.save_checkpoint
    with pytest.MonkeyPatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(run, "CHECKPOINT_SECONDS", 0)
        patch.setattr(run.Run, "save_checkpoint", lambda self: save(self) or 1 / 0)
        train()


def enable_sigint():
    """A `preexec_fn`: a process that a shell starts in the background inherits SIG_IGN."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def run_script(script, *args, cwd, **options):
    command = [sys.executable, ROOT / script, *map(str, args)]
    options = {"env": os.environ | {"PYTHONIOENCODING": "utf-8"}, "encoding": "utf-8"} | options
    return subprocess.run(command, cwd=cwd, capture_output=True, **options)
