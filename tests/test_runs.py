"""The run directory and the command line, with faults injected into real processes."""

import contextlib
import io
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from conftest import ROOT, enable_sigint, run_script
from PIL import Image

import baselines
import eril
import mmp_preference
from envs import control, demos, storage
from harness import run_directory
from harness.cli import demos as demos_command

FLAGS = (
    "--env Pendulum-v1 --steps 4500 --steps-per-epoch 150 --eval-every 1500 --hidden 16 "
    "--inverse-hidden 16 --inverse-updates 5 --cloning-steps 50 "
    "--batch-size 16 --final-eval-episodes 3"
).split()
CHECKPOINT_EVERY_EPOCH = "import eril, harness.run as r; r.CHECKPOINT_SECONDS = 0; eril.main()"
unix_only = pytest.mark.skipif(os.name != "posix", reason="it uses Unix signals and limits")


def start_process(out, *flags, **options):
    """The real command in a process of its own, saving a checkpoint after every epoch."""
    command = [sys.executable, "-c", CHECKPOINT_EVERY_EPOCH, *FLAGS, "--out", str(out), *flags]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen(command, cwd=ROOT, text=True, **pipes, **options)


def stop_at(process, path, how=None):
    """Once `path` exists, send the process a signal, or by default kill it."""
    deadline = time.monotonic() + 60
    while not path.exists():
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.001)
    process.send_signal(how) if how else process.kill()
    return process.communicate()[0]


def read_outcome(directory):
    agent = eril.load(directory)
    rows = [row | {"seconds": 0} for row in agent.result["progress"]]
    return agent.policy.net.params.tobytes(), agent.learned_reward.net.params.tobytes(), rows


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    directory = tmp_path_factory.mktemp("finished")
    eril.main([*FLAGS, "--out", str(directory)])
    return directory


@pytest.fixture(scope="module")
def killed(tmp_path_factory):
    directory = tmp_path_factory.mktemp("killed")
    stop_at(start_process(directory), directory / "checkpoint-previous.npz")
    assert not (directory / "result.json").exists()
    return directory


@pytest.fixture
def unfinished(killed, tmp_path):
    return shutil.copytree(killed, tmp_path / "run")


def test_the_run_directory(finished):
    assert {path.name for path in finished.iterdir()} == {
        *("run.json", "result.json", "progress.csv", "curve.png"),
        *("demos.npz", "clone.npz", "policy.npz", "reward.npz"),
        *("discriminator-r.npz", "discriminator-g.npz"),
    }
    agent, env = eril.load(finished), gym.make("Pendulum-v1")
    assert control.evaluate_policy(env, agent.act, 0, 3).mean == agent.result["final_return"]
    assert agent.act([1, 0, 0]) in env.action_space and agent.reward(np.zeros((7, 3))).shape == (7,)
    assert len((finished / "progress.csv").read_text().splitlines()) == 5


def test_runs_are_never_overwritten(finished, tmp_path):
    with pytest.raises(SystemExit, match="finished run"):
        eril.main([*FLAGS, "--out", str(finished)])
    for extra in ([], [], ["--resume"]):
        eril.main([*FLAGS, "--steps", "0", *extra])
    names = sorted(path.name for path in (tmp_path / "results").iterdir())
    assert names == ["eril-Pendulum-v1-seed0", "eril-Pendulum-v1-seed0-2"]


def test_resume_after_kill_needs_only_the_directory(unfinished, finished):
    eril.main(["--resume", "--out", str(unfinished)])
    assert read_outcome(unfinished) == read_outcome(finished)


@unix_only
def test_resume_after_faults_at_several_moments(tmp_path, finished):
    stop_at(start_process(tmp_path), tmp_path / "run.json")
    stop_at(start_process(tmp_path, "--resume"), tmp_path / "checkpoint.npz")
    process = start_process(tmp_path, "--resume", preexec_fn=enable_sigint)
    next(line for line in process.stdout if line.startswith("step 3000:"))
    output = stop_at(process, tmp_path, signal.SIGINT)
    assert process.returncode == 130 and "--resume --out" in output and "Traceback" not in output
    output = start_process(tmp_path, "--resume").communicate()[0]
    assert "step 1500:" not in output, "it started again instead of resuming"
    assert read_outcome(tmp_path) == read_outcome(finished)


@unix_only
def test_a_full_disk_leaves_a_good_checkpoint(unfinished, finished):
    import resource

    small_disk = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))}
    output = start_process(unfinished, "--resume", **small_disk).communicate()[0]
    assert "checkpoint.npz: File too large" in output and "Traceback" not in output
    assert not list(unfinished.glob("*.part"))
    assert "log" in storage.load_arrays(unfinished / "checkpoint-previous.npz")
    eril.main(["--resume", "--out", str(unfinished)])
    assert read_outcome(unfinished) == read_outcome(finished)


def test_a_truncated_checkpoint_is_named_and_the_one_before_it_works(unfinished, finished):
    newest = unfinished / "checkpoint.npz"
    newest.write_bytes((unfinished / "checkpoint-previous.npz").read_bytes()[:5000])
    with pytest.raises(SystemExit, match="truncated.*Delete it to resume from checkpoint-previous"):
        eril.main(["--resume", "--out", str(unfinished)])
    newest.unlink()
    eril.main(["--resume", "--out", str(unfinished)])
    assert read_outcome(unfinished) == read_outcome(finished)


@pytest.mark.parametrize(
    "flags, message", [("--eta 3", "started with eta"), ("--episodes 2", "started with demos")]
)
def test_resume_refuses_other_settings(unfinished, flags, message):
    with pytest.raises(SystemExit, match=message):
        eril.main(["--resume", "--out", str(unfinished), *flags.split()])


@pytest.mark.parametrize(
    "flags, message",
    [
        ("--eta 3", "other settings"),
        ("--episodes 2", "started with demos"),
        ("--demos other.npz", "other demonstrations"),
        ("--env MountainCarContinuous-v0", "recorded in Pendulum-v1"),
        ('--env-kwargs {"g":3}', "started with env_kwargs"),
    ],
)
@pytest.mark.filterwarnings("ignore::envs.storage.InputWarning")
def test_resume_never_reports_old_scores_for_new_flags(finished, flags, message):
    demos.save("other.npz", demos.from_teacher(gym.make("Pendulum-v1"), seed=1))
    with pytest.raises(SystemExit, match=message):
        eril.main(["--resume", "--out", str(finished), *flags.split()])


def test_one_directory_has_one_writer(tmp_path):
    process = start_process(tmp_path, "--steps", "1000000")
    try:
        next(line for line in process.stdout if line.startswith("step 0:"))
        for flags in FLAGS, ["--resume"]:
            with pytest.raises(SystemExit, match="in use by another run"):
                eril.main([*flags, "--out", str(tmp_path)])
        with pytest.raises(SystemExit, match="in use by another run"):
            mmp_preference.main(["--map", "garden", "--out", str(tmp_path)])
    finally:
        stop_at(process, tmp_path)
    run_directory.lock_directory(tmp_path).close()  # the lock died with its process


def test_runs_that_start_together_get_one_directory_each():
    assert len({run_directory.allocate_run_directory("run") for _ in range(2)}) == 2


@pytest.mark.parametrize("encoding", ["cp1252", "cp932"])
def test_output_in_any_encoding(encoding, tmp_path, monkeypatch):
    (tmp_path / "a.csv").write_text("episode,obs,action,κ 角度 é\n0,1,2\n0,1,2\n", "utf-8")
    for main, flags in [
        (eril.main, ["--help"]),
        (baselines.main, ["airl", "--help"]),
        (mmp_preference.main, ["--help"]),
        (demos_command.main, [str(tmp_path / "a.csv")]),
    ]:
        monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding))
        with contextlib.suppress(SystemExit):
            main(flags)
        assert sys.stdout.tell() > 100


def test_a_users_own_envs_package_is_named(tmp_path):
    (tmp_path / "envs").mkdir()
    (tmp_path / "envs/__init__.py").touch()
    (tmp_path / "mine.py").write_text(f"import sys; sys.path.append({str(ROOT)!r}); import eril")
    output = run_script(tmp_path / "mine.py", cwd=tmp_path).stderr
    assert "hides this project's `envs`; rename it" in output


def test_a_run_directory_cannot_choose_a_module_to_import(unfinished):
    about = json.loads((unfinished / "run.json").read_text())
    (unfinished / "run.json").write_text(json.dumps(about | {"env_id": "this:Pendulum-v1"}))
    with pytest.raises(SystemExit, match="pass --env"):
        eril.main(["--resume", "--out", str(unfinished)])
    assert "this" not in sys.modules


@pytest.mark.parametrize(
    "flags, message",
    [
        ("--env Hoper-v5", "Did you mean: `Hopper`"),
        ("--env CartPole-v1", "no expert is bundled"),
        ("--resume --out typo", "nothing to resume in typo"),
        ("--resume", "nothing to resume in results"),
        ("--env-kwargs {g:1}", "JSON object"),
        ('--env-kwargs {"colour":1}', "colour"),
        ('--env Ant-v5 --env-kwargs {"include_cfrc_ext_in_observation":true}', "spaces differ"),
        ("--gamma 1", "gamma must be a number from 0 to"),
        ("--policy-rate nan", "policy_rate must be"),
        ("--kappa 0 --eta 0", "cannot both be 0"),
        ("--hidden 64 0", "hidden must be"),
        ("--env Pendulum-v1 --episode-length 5", "no effect without --demos"),
        ("--env Gridworld-v0 --std 0.5", "no effect with discrete actions"),
        ("--demos missing.npz", "missing.npz: No such file"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(tmp_path, flags, message):
    with pytest.raises(SystemExit, match=message):
        eril.main(flags.split())
    assert not list(tmp_path.iterdir())


def test_a_non_finite_weight_stops_the_run(tmp_path):
    with pytest.raises(SystemExit, match="diverged after 0 steps: .*params is not finite"):
        eril.main([*FLAGS, "--critic-rate", "1e30", "--out", str(tmp_path)])


def test_a_locked_progress_file_does_not_stop_the_run(tmp_path, finished, monkeypatch):
    def replace(path, target, original=Path.replace):
        if Path(target).name == "progress.csv":
            raise PermissionError(13, "Access is denied")
        return original(path, target)

    monkeypatch.setattr(Path, "replace", replace)
    with pytest.warns(storage.InputWarning, match="cannot update .*progress.csv"):
        eril.main([*FLAGS, "--out", str(tmp_path)])
    assert read_outcome(tmp_path) == read_outcome(finished)


def test_a_users_module_with_offset_discrete_actions(tmp_path, monkeypatch):
    (tmp_path / "my_task.py").write_text(
        "import gymnasium as gym\n"
        "def make():\n"
        "    env, space = gym.make('CartPole-v1'), gym.spaces.Discrete(2, start=5)\n"
        "    return gym.wrappers.TransformAction(env, lambda action: action - 5, space)\n"
        "gym.register('Mine-v0', make)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    data = control.demonstrate(control.make("my_task:Mine-v0"), lambda x: 5 + (x[2] > 0), 2)
    data.expert_return = None
    demos.save(tmp_path / "mine.csv", data)
    task = ["--env", "my_task:Mine-v0", "--demos", str(tmp_path / "mine.csv"), "--steps", "300"]
    eril.main([*FLAGS, *task, "--out", str(tmp_path / "run")])
    agent = eril.load(tmp_path / "run")
    assert agent.act(np.zeros(4)) in (5, 6) and agent.result["score"] is None


def test_gif(finished, tmp_path, monkeypatch):
    directory = shutil.copytree(finished, tmp_path / "run")
    command = ["--resume", "--gif", "--out", str(directory)]
    task = type(gym.make("Pendulum-v1").unwrapped)
    monkeypatch.setattr(task, "render", lambda _: 1 / 0)
    with pytest.raises(SystemExit, match="(?s)cannot render.*results are saved"):
        eril.main(command)
    monkeypatch.setattr(task, "render", lambda env: np.full((8, 8, 3), env.state[0] % 9 * 20, "u1"))
    eril.main(command)
    with Image.open(directory / "policies.gif") as gif:
        assert gif.size == (3 * 240, 240) and gif.n_frames > 10
    assert read_outcome(directory) == read_outcome(finished)
