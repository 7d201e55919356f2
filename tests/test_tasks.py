"""Environment specs, fingerprints, size limits, and Discrete and Dict observations."""

import json
import sys
import warnings

import gymnasium as gym
import numpy as np
import pytest
from conftest import TINY
from gymnasium import wrappers
from gymnasium.spaces import Box, Dict, Discrete, Tuple

import baselines
import eril
from envs import control, demos, spaces, tabular, tasks
from envs.fingerprint import check_fingerprint, compute_fingerprint
from envs.storage import InputError, InputWarning
from harness.cli import demos as demos_command

pytestmark = pytest.mark.filterwarnings("error::envs.storage.InputWarning")

BC_CONFIG = baselines.BCConfig(hidden=(16,), cloning_steps=1000, final_eval_episodes=2)
TAXI = next(name for name in gym.registry if name.startswith("Taxi"))
CLIFF = next(name for name in gym.registry if name.startswith("CliffWalking-"))


def make_rescaled(bound=1.0):
    env = gym.make("Pendulum-v1", max_episode_steps=30, g=9.0)
    return wrappers.RescaleAction(env, -bound, bound)


def record(env, actor=lambda x: -np.sign(x[2:])):
    return control.demonstrate(env, actor, eval_episodes=1)


def record_lists(env, actor, episode_count=2):
    """Return raw observations, actions and (reward, terminated, truncated), by episode."""
    episodes = []
    for seed in range(episode_count):
        observations, actions, outcomes = [env.reset(seed=seed)[0]], [], []
        while not outcomes or not any(outcomes[-1][1:]):
            actions.append(actor(observations[-1]))
            observation, *outcome, _ = env.step(actions[-1])
            observations, outcomes = [*observations, observation], [*outcomes, outcome]
        episodes.append((observations, actions, outcomes))
    return [list(column) for column in zip(*episodes, strict=True)]


def write_minari(directory, env, actor, monkeypatch):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(directory))
    episodes = []
    for x, u, outcomes in zip(*record_lists(env, actor), strict=True):
        if isinstance(x[0], dict):
            x = {key: np.array([step[key] for step in x]) for key in x[0]}
        names = "rewards", "terminations", "truncations"
        columns = dict(zip(names, map(np.array, zip(*outcomes, strict=True)), strict=True))
        episodes.append(minari.data_collector.EpisodeBuffer(observations=x, actions=u, **columns))
    with warnings.catch_warnings(action="ignore"):  # about missing author details
        minari.create_dataset_from_buffers("expert-v0", episodes, env)
    return directory / "expert-v0"


# ---- Specs ----


@pytest.mark.parametrize("name", ["demos.npz", "demos.csv", "minari"])
def test_wrappers_persist_from_a_file_to_a_run_and_its_recording(name, tmp_path, monkeypatch):
    if name == "minari":
        path = write_minari(tmp_path, make_rescaled(), lambda x: -np.sign(x[2:]), monkeypatch)
    else:
        demos.save(path := tmp_path / name, record(make_rescaled()))
    eril.main([*TINY, "--demos", str(path), "--out", str(tmp_path / "run")])
    agent = eril.load(tmp_path / "run")
    assert agent.result["expert_return"] is not None
    demos_command.main([str(tmp_path / "new.npz"), "--record", str(tmp_path / "run")])
    assert demos.load(tmp_path / "new.npz").has_same_rows(record(make_rescaled(), agent.act))


@pytest.mark.parametrize(
    "env",
    [
        make_rescaled(np.array([3], np.float32)),
        gym.make("Pendulum-v1", max_episode_steps=-1),
        wrappers.TimeLimit(make_rescaled(), 7),
        wrappers.StickyAction(gym.make("Acrobot-v1"), 0.5, (1, 3)),
        wrappers.TimeLimit(wrappers.TimeAwareObservation(make_rescaled(), normalize_time=True), 9),
        gym.make("Gridworld-v0", map="S" + "." * 300 + "G\n"),
    ],
)
def test_a_spec_rebuilds_the_environment(env):
    spec = json.loads(json.dumps(tasks.get_env_spec(env)))
    rebuilt = tasks.make(*spec)
    assert tasks.matches_env_spec(*spec, rebuilt) and rebuilt.action_space == env.action_space
    assert tasks.get_max_episode_steps(rebuilt) == tasks.get_max_episode_steps(env)
    assert compute_fingerprint(rebuilt) == compute_fingerprint(env) != []


def test_a_spec_holds_a_maps_text_and_older_specs_still_match(tmp_path):
    (path := tmp_path / "map.txt").write_text("S..G\n")
    env = tasks.make("Gridworld-v0", {"map": str(path)})
    assert tasks.get_env_spec(env) == ("Gridworld-v0", {"map": "S..G\n"})
    assert tasks.matches_env_spec("Gridworld-v0", {"map": str(path)}, env)
    assert not tasks.matches_env_spec("Gridworld-v0", {"map": "G..S\n"}, env)
    env = gym.make("Hopper-v5", healthy_z_range=(0.5, 2))
    assert tasks.matches_env_spec("Hopper-v5", {"healthy_z_range": [0.5, 2]}, env)
    spec = "Gridworld-v0", {"map": "S" + "." * 300 + "G\n"}
    assert tasks.get_max_episode_steps(tasks.make(*spec)) > 300
    assert tasks.get_max_episode_steps(tasks.make(*tasks.merge_env_spec(*spec, None, None))) == 200


def test_a_fingerprint_detects_a_modified_environment_but_not_rounding():
    env = gym.make("CartPole-v1")
    fingerprint = compute_fingerprint(env)
    check_fingerprint([value + 1e-6 for value in fingerprint], env, "run")
    env.unwrapped.force_mag = 11
    with pytest.raises(InputError, match="run was trained in an environment that differs"):
        check_fingerprint(fingerprint, env, "run")
    assert compute_fingerprint(wrappers.NormalizeObservation(env)) == []


def test_data_from_other_wrappers_are_refused():
    bare, data = gym.make("Pendulum-v1"), record(make_rescaled())
    for rows, env in (data, bare), (record(bare), make_rescaled()):
        with pytest.raises(InputError, match="RescaleAction.*same wrappers"):
            demos.validate_demos(rows, env)
    monitored = wrappers.RecordEpisodeStatistics(make_rescaled())
    assert demos.validate_demos(data, monitored).expert_return is not None


def test_a_wrapper_with_code_works_from_python_and_is_never_rebuilt(tmp_path):
    env = wrappers.TransformAction(make_rescaled(), lambda u: u / 2, None)
    demos.save(tmp_path / "demos.npz", record(env))
    agent = baselines.train_bc(env, demos.load(tmp_path / "demos.npz"), BC_CONFIG, tmp_path / "a")
    assert agent.result["expert_return"] is not None
    for flags in ["--demos", str(tmp_path / "demos.npz")], ["--evaluate", str(tmp_path / "a")]:
        with pytest.raises(SystemExit, match="TransformAction cannot be rebuilt"):
            eril.main(flags)
    with pytest.raises(InputError, match="cannot be rebuilt"):
        tasks.make("Pendulum-v1", {"wrappers": [["this:main", {}]]})
    assert "this" not in sys.modules


def test_an_experts_return_holds_for_its_own_environment_only():
    data = record(gym.make("Pendulum-v1"))
    assert demos.validate_demos(data, gym.make("Pendulum-v1", g=10.0)).expert_return is not None
    for kwargs in {"g": 5.0}, {"max_episode_steps": 100}:
        env = gym.make("Pendulum-v1", **kwargs)
        with pytest.warns(InputWarning, match="expert_return is ignored"):
            assert demos.validate_demos(data, env).expert_return is None
    data = demos.from_teacher(control.make("InvertedPendulum-v5"), episodes=1, eval_episodes=1)
    env = control.make("InvertedPendulum-v5", {"max_episode_steps": 100})
    with pytest.warns(InputWarning):  # a bundled expert is evaluated again
        assert baselines.train_bc(env, data, BC_CONFIG).result["expert_return"] == 100


def test_an_id_with_no_version_keeps_the_saved_kwargs():
    spec = "Pendulum-v1", {"g": 5}
    assert tasks.merge_env_spec(*spec, "Pendulum", None) == spec
    assert control.get_expert_env_spec("Ant") == control.get_expert_env_spec("Ant-v5")


def test_a_module_in_the_working_directory_that_wraps_taxi(tmp_path, monkeypatch):
    (tmp_path / "my_taxi.py").write_text(
        "import gymnasium as gym\n"
        f"gym.register('MyTaxi-v0', lambda: gym.wrappers.FlattenObservation(gym.make('{TAXI}')))\n"
    )
    x, u, _ = record_lists(gym.make(TAXI), lambda state: state % 6)
    np.savez(tmp_path / "taxi.npz", obs=x[0], acts=u[0], episode=[0] * len(u[0]), env_id=TAXI)
    monkeypatch.setattr(sys, "path", [path for path in sys.path if path not in ("", ".")])
    with pytest.raises(InputError, match="use --env module:id"):
        tasks.make("MyTaxi-v0")
    data = demos.load("taxi.npz", "my_taxi:MyTaxi-v0")
    assert data.observations.argmax(axis=1).tolist() == x[0][:-1]


def test_sizes_past_a_limit_are_refused_before_allocation():
    env = gym.make("Pendulum-v1")
    env.observation_space = Dict(cell=Discrete(10**12))
    with pytest.raises(InputError, match="limit is 4,096"):
        demos.from_arrays([[1, 2]], [[0.0]], terminated=[True], env=env)
    p = np.broadcast_to(np.float32(0), (10**6, 4, 10**6))
    with pytest.raises(InputError, match="limit of 5,000"):
        tabular.validate_mdp(p, p[0, 0], p[..., 0], 1, 1, 0.9)


# ---- Discrete, Dict and multi-dimensional observations ----


class PointEnv(gym.Env):
    """Move to a goal. The keys are not in alphabetical order, and one subspace is Discrete."""

    leaves = [("position", Box(-9, 9, (2,))), ("goal", Box(-9, 9, (2,))), ("lap", Discrete(3))]
    observation_space, action_space = Dict(leaves), Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.goal = self.np_random.uniform(-2, 2, (2, 2)).astype("f4")
        return {"goal": self.goal, "lap": 1, "position": self.position}, {}

    def step(self, action):
        self.position = self.position + 0.2 * action
        reward = -float(abs(self.goal - self.position).sum())
        return {"goal": self.goal, "lap": 1, "position": self.position}, reward, False, False, {}


def move_to_goal(observation):
    return (observation["goal"] - observation["position"]).clip(-1, 1)


@pytest.mark.parametrize(
    "space", [Discrete(4, start=-1), Dict(PointEnv.leaves), Tuple([Discrete(2), Box(0, 1, ())])]
)
def test_flatten_matches_gymnasium(space):
    stored = json.loads(json.dumps(spaces.list_subspaces(space)))
    subspaces = [spaces.Subspace(*leaf) for leaf in stored]
    for x in (space.sample() for _ in range(9)):
        assert np.array_equal(spaces.flatten(subspaces, x), gym.spaces.flatten(space, x))


def test_discrete_observations_and_one_hot_actions(tmp_path):
    def avoid_cliff(state):
        return 0 if state == 36 else 2 if state % 12 == 11 else 1

    env = gym.make(CLIFF, max_episode_steps=50)
    x, u, _ = record_lists(env, avoid_cliff, 4)
    rows = [f"{x},{u},{int(x == 47)}" for x, u in zip(x[0], [*u[0], ""], strict=True)]
    (tmp_path / "mine.csv").write_text("\n".join(["state,action,done", *rows * 4]))
    expected = record(env, avoid_cliff)
    assert demos.load(tmp_path / "mine.csv", env=env).has_same_rows(expected)
    for wrapped, actions in (env, u), (wrappers.FlattenObservation(env), np.eye(4)[u]):
        data = demos.from_arrays(x, actions, terminations=[True] * 4, env=wrapped)
        assert data.has_same_rows(expected)
    agent = baselines.train_bc(env, data, BC_CONFIG)
    assert [agent.act(state) for state in x[0][:-1]] == agent.act(x[0][:-1]).tolist() == u[0]
    with pytest.raises(InputError, match="observation 999 is not"):
        agent.act(999)


def test_stacked_frames_are_flattened_as_the_environment_does():
    stacked = wrappers.FrameStackObservation(make_rescaled(), 2)
    x, u, _ = record_lists(stacked, lambda x: -np.sign(x[-1, 2:]))
    data = demos.from_arrays(x, u, env=wrappers.FlattenObservation(stacked))
    assert np.array_equal(data.observations[:30], np.reshape(x[0][:30], (30, 6)))


def test_dict_observations_are_matched_by_key(tmp_path, monkeypatch):
    spec = gym.envs.registration.EnvSpec("Point-v0", f"{__name__}:PointEnv", max_episode_steps=20)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    env, reordered = gym.make(spec.id), gym.make(spec.id)
    reordered.unwrapped.observation_space = Dict(PointEnv.leaves[::-1])
    x, u, _ = record_lists(env, move_to_goal)
    data, first = demos.from_arrays(x, u, env=env), x[0][0]
    assert data.observations[0].tolist() == [*first["position"], *first["goal"], 0, 1, 0]
    rows = ["{lap};{goal};{position[0]};{position[1]};0;0".format(**step) for step in x[0]]
    header = "State Lap;State Goal;State Position X;State Position Y;act0;act1"
    (tmp_path / "mine.csv").write_text("\n".join([header, *rows[:20]]))
    actual = demos.load(tmp_path / "mine.csv", env=env, episode_length=20)
    assert np.allclose(actual.observations, data.observations[:19], atol=1e-6)
    path = write_minari(tmp_path, reordered, move_to_goal, monkeypatch)
    assert demos.load(path, env=wrappers.FlattenObservation(env)).has_same_rows(data)

    with pytest.raises(SystemExit, match="pass --env module:Point-v0"):
        eril.main(["--demos", str(path)])
    run = str(tmp_path / "run")
    eril.main([*TINY, "--env", f"{__name__}:Point-v0", "--demos", str(path), "--out", run])
    agent = eril.load(run)
    assert np.array_equal(agent.act(first), agent.policy.act(data.observations[0]))
    assert agent.reward(first) == agent.reward(data.observations[0])
    with pytest.raises(InputError, match="must have.*position"):
        agent.act({"goal": first["goal"]})
