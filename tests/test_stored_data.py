"""What users saved with earlier releases still opens. See fixtures/README.md."""

import json
import shutil

import numpy as np
import pytest
from conftest import ROOT

import baselines
import eril
from envs import demos, storage
from harness import checkpoints

FIXTURES = ROOT / "tests/fixtures"


def for_each(*patterns):
    paths = sorted(path for pattern in patterns for path in FIXTURES.glob(pattern))
    return pytest.mark.parametrize("path", paths, ids=lambda path: str(path.relative_to(FIXTURES)))


@for_each("*/*/result.json")
def test_a_finished_run_gives_the_same_actions_and_rewards(path):
    agent = eril.load(path.parent)
    expected = json.loads((path.parents[1] / "behaviour.json").read_bytes())[path.parent.name]
    x = np.array(expected["observations"])
    np.testing.assert_allclose(agent.act(x), expected["actions"], atol=1e-5)
    if expected["rewards"]:
        np.testing.assert_allclose(agent.reward(x), expected["rewards"], atol=1e-5)
    assert json.loads(path.read_bytes()).items() <= agent.result.items()
    eril.main(["--evaluate", str(path.parent), "--eval-episodes", "1"])


@for_each("*/*.npz", "*/*.csv")
def test_demonstration_files(path):
    loaded, raw = demos.load(path), np.load(path.with_suffix(".npz"))
    for column in ("observations", "actions", "next_observations", "terminations", "episode"):
        np.testing.assert_array_equal(getattr(loaded, column), raw[column])
    assert (loaded.env_id, loaded.expert_return) == (raw["env_id"], raw["expert_return"])


@for_each("*/*-interrupted")
def test_an_interrupted_run_continues_from_its_networks(path, tmp_path, monkeypatch):
    directory, method = shutil.copytree(path, tmp_path / "run"), path.name.split("-")[0]
    saved, restored, load = storage.load_arrays(path / "checkpoint.npz"), {}, checkpoints.load

    def load_and_copy(directory, components):
        log = load(directory, components)
        restored.update({k: np.array(v) for k, v in checkpoints.get_state_dict(components).items()})
        return log

    monkeypatch.setattr(checkpoints, "load", load_and_copy)
    flags = ["--resume", "--out", str(directory), "--final-eval-episodes", "1"]
    eril.main(flags) if method == "eril" else baselines.main([method, *flags])
    # Each saved network is restored. A discriminator also gains zero weights for the indicator.
    networks = [array[array != 0].tolist() for array in restored.values() if array.ndim == 1]
    for key, array in saved.items():
        is_used = (method, key) != ("airl", "state.adversary.g.params")
        assert not (key.endswith("params") and is_used) or array[array != 0].tolist() in networks
    if "inverse.g.params" in saved:  # its first layer is 8 wide
        row_count = len(saved["collector.policy.normaliser.mean"])
        assert not restored["inverse.g.params"].reshape(-1)[8 * row_count :][:8].any()
    if "state.v_adam.m" in saved:
        assert np.allclose(restored["forward.v_adam.m"], 0.1 * saved["state.v_adam.m"])
        assert np.allclose(restored["forward.v_adam.v"], 0.001 * saved["state.v_adam.v"], atol=0)
    if method == "eril":  # the replay buffer is in time order
        x, x_next = restored["replay.columns.0"], restored["replay.columns.2"]
        assert (x_next[-51:-1] == x[-50:]).all(axis=1).sum() >= 48
    result = eril.load(directory).result
    assert result["env_steps"] == 900
    assert result["progress"][0] == json.loads(str(saved["log"]))[2][0], "it started again"
