"""Final scores, and what can be done with a finished run: --evaluate, --start-from, --reward."""

import json
import shutil

import gymnasium as gym
import numpy as np
import pytest
from conftest import TINY, has_same_policy, interrupt_at_checkpoint
from PIL import Image
from scipy.stats import sem

import baselines
import eril
from envs import control, demos
from harness import evaluation, plots

ENV_FLAGS = ["--env", "Pendulum-v1", "--env-kwargs", '{"max_episode_steps": 30}']
TRPO = "trpo --steps 200 --steps-per-epoch 100 --final-eval-episodes 5".split()


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    directory = tmp_path_factory.mktemp("finished")
    eril.main([*TINY, *ENV_FLAGS, "--out", str(directory)])
    return directory


def read_result(directory):
    return json.loads((directory / "result.json").read_bytes())


def read_files(directory):
    return {path: path.read_bytes() for path in directory.iterdir()}


def test_bc_final_policy_and_expert_are_scored_on_the_same_fifty_episodes():
    env = control.make("InvertedPendulum-v5", {"max_episode_steps": 25})
    data = demos.from_teacher(env, seed=3)  # scored on another seed's episodes
    agent = baselines.train_bc(env, data, baselines.BCConfig(seed=1, cloning_steps=0))
    for name, policy in ("final", agent), ("bc", agent), ("expert", control.expert(env.spec.id)):
        episodes = [[*control.rollout_episode(env, policy.act, "score", 1, i)] for i in range(50)]
        totals = [sum(step.reward for step in steps) for steps in episodes]
        assert agent.result[f"{name}_return"] == pytest.approx(np.mean(totals))
        assert agent.result[f"{name}_return_se"] == pytest.approx(sem(totals))
        assert agent.result[f"{name}_terminations"] == sum(e[-1].terminated for e in episodes)
    count, error = agent.result["final_terminations"], agent.result["final_return_se"]
    row = evaluation.format_table({"": agent.result}).splitlines()[-1]
    assert 0 < count < 50 and f" {error:.1f} " in row and row.endswith(f"{count} of 50")


def test_evaluating_repeats_the_scores_and_changes_nothing(finished, tmp_path):
    before = read_files(finished)
    eril.main(["--evaluate", str(finished)])
    assert not list(tmp_path.iterdir())
    eril.main(["--evaluate", str(finished), "--out", "again"])
    assert read_result(finished).items() <= read_result(tmp_path / "again").items()
    with pytest.raises(SystemExit, match="not empty"):
        eril.main(["--evaluate", str(finished), "--out", str(finished)])
    assert read_files(finished) == before


def test_evaluating_under_other_options(finished, tmp_path):
    other = ["--env-kwargs", '{"g": 3}', "--eval-episodes", "7"]
    eril.main(["--evaluate", str(finished), *other, "--out", str(tmp_path / "a")])
    env, result = gym.make("Pendulum-v1", g=3, max_episode_steps=30), read_result(tmp_path / "a")
    for key, policy in ("final", eril.load(finished)), ("expert", control.expert(env.spec.id)):
        assert result[f"{key}_return"] == control.evaluate_policy(env, policy.act, 0, 7).mean

    directory = shutil.copytree(finished, tmp_path / "run")
    (directory / "demos.npz").unlink()  # now its expert cannot be run
    eril.main(["--evaluate", str(directory), *other, "--out", str(tmp_path / "b")])
    assert read_result(tmp_path / "b")["expert_return"] is None


def test_seven_runs_in_one_table_plot_and_video(finished, tmp_path, monkeypatch, capsys):
    kind = type(gym.make("Pendulum-v1").unwrapped)
    monkeypatch.setattr(kind, "render", lambda _: np.zeros((8, 8, 3), "u1"))
    baselines.main([*TRPO, *ENV_FLAGS, "--out", "trpo"])
    names = [shutil.copytree(finished, f"run-{i}") for i in range(6)] + ["trpo"]
    eril.main(["--evaluate", *names, "--gif"])
    assert capsys.readouterr().out.count(", in Pendulum-v1") == 7
    out = tmp_path / "results/evaluation"
    assert [run["run"] for run in read_result(out)["runs"]] == names
    assert Image.open(out / "policies.gif").width == 7 * 240 and (out / "comparison.png").exists()


def test_seeds_of_one_experiment_are_drawn_as_their_mean_and_range(finished):
    results = {name: read_result(finished) for name in "abc"}
    for seed, result in enumerate(results.values()):
        result["settings"]["seed"] = result["demos"]["transitions"] = seed
        result["progress"][-1]["score"] = seed**2
    ax = plots.make_comparison_figure(results).axes[0]
    ((_, band_top),) = ax.collections[0].get_paths()[0].vertices.max(axis=0, keepdims=True)
    assert [line.get_ydata()[-1] for line in ax.lines] == [pytest.approx(5 / 3)] and band_top == 4


@pytest.mark.parametrize("env_id, panel_count", [("Pendulum-v1", 6), ("Gridworld-v0", 3)])
def test_plot_reward(env_id, panel_count, tmp_path, monkeypatch):
    eril.main([*TINY, "--env", env_id, "--out", "run"])
    figures, save = [], plots.save
    monkeypatch.setattr(plots, "save", lambda fig, path: figures.append(fig) or save(fig, path))
    eril.main(["--plot-reward", "run"])
    assert sum(bool(ax.get_title()) for ax in figures[0].axes) == panel_count
    assert (tmp_path / "results/reward/reward.png").exists()


@pytest.mark.parametrize(
    "flags, message",
    [
        ("--evaluate RUN nowhere", "nowhere holds no finished run"),
        ("--evaluate RUN --steps 5", "--steps has no effect"),
        ("--evaluate RUN --env Hopper-v5", "spaces differ"),
        ("--start-from nowhere", "nowhere holds no finished run"),
        ("--start-from RUN --hidden 5", "hidden layers of"),
        ("--start-from RUN --std 0.5", "--std has no effect with --start-from"),
        ("trpo --start-from RUN --env CartPole-v1", "spaces differ"),
        ("trpo --reward RUN --env CartPole-v1", "observations of size 3, not 4"),
    ],
)
def test_bad_input_gets_a_message(finished, flags, message, tmp_path):
    main = baselines.main if flags.startswith("trpo") else eril.main
    with pytest.raises(SystemExit, match=message):
        main([str(finished) if word == "RUN" else word for word in flags.split()])
    assert not list(tmp_path.glob("results/*"))


@pytest.mark.parametrize("method", ["eril", "gail", "trpo"])
def test_starting_from_a_finished_run(method, finished, tmp_path):
    main, words = (eril.main, []) if method == "eril" else (baselines.main, [method])
    source = shutil.copytree(finished, tmp_path / "source")
    flags = [*words, *TRPO[1:], "--start-from", str(source)]
    main([*flags, "--out", str(tmp_path / "complete")])
    old, new = eril.load(source), eril.load(tmp_path / "complete")
    assert new.result["bc_return"] == old.result["final_return"]
    assert not has_same_policy(new, old)
    assert np.array_equal(new.policy.normaliser.mean, old.policy.normaliser.mean)

    interrupt_at_checkpoint(lambda: main([*flags, "--out", str(tmp_path / "resumed")]))
    shutil.rmtree(source)
    main([*words, "--resume", "--out", str(tmp_path / "resumed")])
    assert has_same_policy(eril.load(tmp_path / "resumed"), new)


def test_trpo_on_a_learned_reward(finished, monkeypatch):
    monkeypatch.setitem(baselines.FOR_LEARNED_REWARDS, "gamma", 0.9)
    flags = [*TRPO, "--reward", shutil.copytree(finished, "source")]
    baselines.main([*flags, "--out", "complete"])
    source, complete = eril.load("source"), eril.load("complete")
    assert complete.result["settings"]["gamma"] == 0.9
    assert complete.result["expert_return"] == source.result["expert_return"]
    env, config = control.make(ENV_FLAGS[1], json.loads(ENV_FLAGS[3])), complete.result["settings"]
    direct = baselines.train_trpo(env, None, baselines.TRPOConfig(**config), reward=source)
    assert has_same_policy(direct, complete)
    baselines.main([*flags, "--env-kwargs", '{"g": 3}', "--out", "moon"])
    assert eril.load("moon").result["expert_return"] is None
    with pytest.raises(SystemExit, match="trpo does not learn a reward"):
        baselines.main([*TRPO, "--reward", "moon"])

    interrupt_at_checkpoint(lambda: baselines.main([*flags, "--out", "resumed"]))
    shutil.rmtree("source")
    eril.main([*TINY, *ENV_FLAGS, "--seed", "1", "--out", "other"])
    with pytest.raises(SystemExit, match="started with reward_from"):
        baselines.main(["trpo", "--resume", "--out", "resumed", "--reward", "other"])
    with pytest.raises(ValueError, match="started with reward_from .*, not None"):
        baselines.train_trpo(env, None, baselines.TRPOConfig(**config), "resumed", resume=True)
    baselines.main(["trpo", "--resume", "--out", "resumed"])
    assert has_same_policy(eril.load("resumed"), complete)
