"""Demonstration layouts and file formats, and the diagnosis of invalid data."""

import json
import pickle
import sys
import warnings
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest

from envs import control, demos, storage, tasks
from envs.demos import csv_format, layouts
from envs.storage import InputError, InputWarning
from harness.cli import demos as demos_command

pytestmark = pytest.mark.filterwarnings("error::envs.storage.InputWarning")

PENDULUM = control.make("Pendulum-v1")
EXPERT = demos.from_teacher(PENDULUM, episodes=4, per_episode=None, eval_episodes=1)

# Two of its episodes, of 200 steps (the time limit) and 3 (which is marked as terminated).
LENGTHS = (200, 3)
PARTS = EXPERT[:200], EXPERT[200:203]
OBS = [np.vstack([part.observations, part.next_observations[-1]]) for part in PARTS]
ACTS = [part.actions.clip(-2, 2) for part in PARTS]
X, X_NEXT = np.vstack([o[:-1] for o in OBS]), np.vstack([o[1:] for o in OBS])
U, EPISODE, ROW = np.vstack(ACTS), np.repeat([0, 1], LENGTHS), np.arange(203)
TRUNCATED, TERMINATED = ROW == 199, ROW == 202
COLUMNS = dict(
    observations=X, actions=U, next_observations=X_NEXT, terminations=TERMINATED, episode=EPISODE
)


@pytest.fixture
def load(tmp_path):
    def from_npz(arrays, env_id="Pendulum-v1", **options):
        np.savez(tmp_path / "demos.npz", **arrays)
        return demos.load(tmp_path / "demos.npz", env_id, **options)

    return from_npz


def assert_has_columns(actual):
    for name, expected in COLUMNS.items():
        np.testing.assert_array_equal(getattr(actual, name), expected, name)


LAYOUTS = {
    "native": COLUMNS,
    "terminal at the limit": dict(
        obs=X, actions=U, next_obs=X_NEXT, terminals=TRUNCATED | TERMINATED
    ),
    "timeouts": dict(
        Observations=X, actions=U, next_obs=X_NEXT, terminals=TERMINATED, timeouts=TRUNCATED
    ),
    "dones": dict(
        obs=np.vstack(OBS), acts=U[:, 0], dones=TRUNCATED | TERMINATED, timeouts=TRUNCATED
    ),
    "imitation": dict(
        obs=np.vstack(OBS), acts=U, indices=[200], terminal=[True, True], infos=np.array([{}] * 203)
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_transitions(load, layout):
    actual = load(LAYOUTS[layout] | {"rewards": np.ones(203)})
    assert_has_columns(actual)
    assert actual.expert_return == 101.5


def test_a_next_state_never_comes_from_the_following_episode(load):
    actual = load(dict(obs=X, actions=U, episode_starts=np.isin(ROW, (0, 200))))
    np.testing.assert_array_equal(actual.next_observations, X_NEXT[~TRUNCATED & ~TERMINATED])
    assert "dropped 2" in demos.describe(actual)


def test_episodes_that_contradict_the_time_limit_are_reported():
    with pytest.warns(InputWarning, match="1 short episodes count as truncated"):
        demos.from_arrays(OBS[::-1], ACTS[::-1], env=PENDULUM)
    env = gym.make("Pendulum-v1", max_episode_steps=100)
    with pytest.warns(InputWarning, match="set max_episode_steps to 200"):
        assert demos.from_arrays(OBS, ACTS, rewards=ACTS, env=env).expert_return is None


def test_a_termination_is_kept_with_no_next_state_or_with_a_truncation(load):
    actual = load(dict(obs=X, actions=U, terminals=TERMINATED, timeouts=TRUNCATED))
    assert len(actual) == 202 and actual.terminations[-1]
    assert load(COLUMNS | {"terminations": TRUNCATED, "truncations": TRUNCATED}).terminations[199]


def test_unfinished_and_subsampled_episodes_do_not_count_in_the_return(load):
    actual = load(dict(obs=X, actions=U, next_obs=X_NEXT, dones=TRUNCATED, rewards=np.ones(203)))
    assert (len(actual), actual.episode_count, actual.expert_return) == (203, 2, 200)
    subsampled = {name: column[200::2] for name, column in COLUMNS.items()}
    assert load(subsampled | {"rewards": np.ones(2)}).expert_return is None


@pytest.mark.parametrize("flags", [{}, {"terminals": np.zeros(203)}])
def test_episode_length_is_required_if_nothing_marks_episodes(load, flags):
    with pytest.raises(InputError, match="--episode-length"):
        load(dict(obs=X, actions=U, **flags))
    assert load(dict(obs=X, actions=U, **flags), episode_length=200).episode_count == 2


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_loads_without_actions_only_on_request(load, layout):
    arrays = {k: v for k, v in LAYOUTS[layout].items() if k[:3] != "act"} | {"rewards": ROW}
    with pytest.raises(InputError, match="no actions.*model_based.py --states-only"):
        load(arrays)
    for actual in (load(each, states_only=True) for each in (arrays, LAYOUTS[layout])):
        assert actual.has_same_rows(load(COLUMNS).remove_actions())


@pytest.mark.parametrize("name", ["saved.npz", "saved.csv", "tracker.csv"])
def test_states_without_actions_from_arrays_and_files(tmp_path, name):
    expected = EXPERT.remove_actions()
    parts = [EXPERT[EXPERT.episode == number] for number in range(4)]
    episodes = [np.vstack([part.observations, part.next_observations[-1]]) for part in parts]
    assert demos.from_arrays(episodes, None, env=PENDULUM).has_same_rows(expected)
    demos.save(path := tmp_path / name, expected)
    if name == "tracker.csv":  # 201 rows in an episode, and `done` at the time limit
        rows = [(i, *x, t == 200) for i, e in enumerate(episodes) for t, x in enumerate(e)]
        lines = ["Expert state log", "Episode;Obs x;Obs y;Obs speed;Done"]
        path.write_text("\n".join(lines + [";".join(map(str, row)) for row in rows]))
    assert demos.load(path, "Pendulum-v1", states_only=True).has_same_rows(expected)


def test_lists_of_episodes_with_t_or_t_plus_one_observations():
    assert_has_columns(demos.from_arrays(OBS, ACTS, terminations=[False, True]))
    mixed = demos.from_arrays([OBS[0][:-1].tolist(), OBS[1]], ACTS)
    np.testing.assert_array_equal(mixed.next_observations, X_NEXT[~TRUNCATED])
    assert_has_columns(demos.from_arrays(**COLUMNS))
    with pytest.raises(InputError, match="episode 1 has 3 steps but 2 observations"):
        demos.from_arrays([OBS[0], OBS[1][:2]], ACTS)
    actual = demos.from_arrays([[0, 1, 2], [0, 4]], [[2, 2], [1]])
    assert actual.next_observations.tolist() == [[1], [2], [4]]


def test_actions_are_clipped_and_counted(load):
    actual = load(COLUMNS | {"actions": np.where(ROW < 7, 5.0, 0)})
    assert actual.actions.max() == 2 and "clipped 7 of 203" in demos.describe(actual)


ANT = dict(obs=np.zeros((3, 27)), actions=np.zeros((3, 8)), episode=[0, 0, 0])
CARTPOLE = dict(obs=np.zeros((3, 4)), actions=[0, 0.5, 1], episode=[0, 0, 0])


@pytest.mark.parametrize(
    "arrays, env_id, message",
    [
        (COLUMNS, "Hopper-v5", "observations have size 3, but Hopper-v5's have 11"),
        (ANT, "Ant-v5", "include_cfrc_ext_in_observation"),
        (CARTPOLE, "CartPole-v1", "action 0.5 in row 1"),
        (COLUMNS | {"env_id": "Hopper-v5"}, "Pendulum-v1", "recorded in Hopper-v5"),
        (COLUMNS | {"actions": np.where(ROW == 9, np.nan, 0)}, None, "NaN or .* in row 9"),
        (COLUMNS | {"actions": U[:-1]}, None, "202 steps but 203"),
        (COLUMNS | {"actions": U[:0]}, None, "no actions"),
        (COLUMNS | {"observations": np.array(OBS, object)}, None, "pickled"),
        (COLUMNS | {"terminations": ROW}, None, "true or false"),
        (COLUMNS | {"format_version": 99}, None, "format version 99"),
        (COLUMNS | {"env_kwargs": "[1"}, None, "JSON object"),
        (dict(obs=X, actions=U, episode=ROW % 2), None, "not contiguous"),
        (dict(obs=X, torque=U), None, "no actions"),
    ],
)
def test_invalid_arrays_are_refused(load, arrays, env_id, message):
    with pytest.raises(InputError, match=message):
        load(arrays, env_id)


@pytest.mark.parametrize(
    "name, content, message",
    [
        ("a.npz", b"", "empty"),
        ("a.npz", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("a.npz", pickle.dumps([1]), "pickle"),
        ("a.npz", b"PK\x03\x04 and no more", "truncated"),
        ("a.xlsx", b"PK", "expected an .npz or .csv"),
        ("a.csv", b"0.1 0.2\n0.3 0.4\n", "from_arrays"),
        ("a.csv", "episode,obs,action\n甲,1,2\n乙,1,2\n".encode("shift_jis"), "not UTF-8"),
        ("a.csv", b"episode,x,torque\n0,1,2\n", "Rename the columns"),
        ("a.csv", b"obs,action\n1,2\n#N/A,2\n1,2\n", "line 3, column 'obs': '#N/A'"),
        ("a.csv", b"obs,action\n1,2\n# 1,2\n1,2\n", "line 3"),
        ("a.csv", b"obs,action\n[1 2],2\n[1],2\n", "line 3 has 1 observations, not 2"),
        ("a.csv", b"obs_x,obs_y,action,next_obs_x,next_obs_z\n", "next observations are"),
        ("a.csv", b"obs_x,Obs X,action\n", "second column"),
        ("a.csv", b"obs,action\n", "no rows"),
        ("a.csv", b"obs,action\n1,2\n,3\n", "line 3, column 'obs'"),
        ("a.csv", b"obs,action\n1,2\n1,5,3\n", "line 3 has 3 fields"),
        ("a.csv", b"obs;action\n1,234;2.5\n", "has a comma"),
        ("a.csv", b"obs,action,reward\n1,2,3\n1,,3\n", "line 3 has rewards but no action"),
        ("a.csv", b"obs_0,obs_2,action\n1,2,3\n", "missing, repeated"),
        ("a.csv", b"episode,obs,action\n0,1,2\n0,1,\n0,1,2\n", "line 3 has no action"),
        ("a.csv", b"obs_0,obs_1,action,score\n1,2,3,4\n1,3,4\n", "line 3 has 3 fields"),
        ("a.txt", b"obs_0 obs_1 action done\n1  3 0\n1 2 3 1\n", "line 2 has 3 fields"),
    ],
)
def test_an_invalid_file_is_refused(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(SystemExit, match=f"error: .*{name}.*{message}"):
        demos_command.main([str(tmp_path / name)])


def test_a_minari_id_and_a_hugging_face_directory_get_advice(tmp_path):
    with pytest.raises(InputError, match="minari download mujoco/hopper/expert-v0"):
        demos.load("mujoco/hopper/expert-v0")
    (tmp_path / "dataset_info.json").touch()
    with pytest.raises(InputError, match="load_from_disk.*from_arrays.*env=env"):
        demos.load(tmp_path)


def test_columns_are_ordered_by_number_and_next_observations_by_label():
    header = "obs_q0 obs_q10 obs_q2 obs_x1 obs_y1 obs_x2 act_2 act_1".split()
    indices = csv_format.locate_columns(header + [f"next_{name}" for name in header[5::-1]])
    assert (indices["observations"], indices["actions"]) == ([0, 2, 1, 3, 4, 5], [7, 6])
    assert indices["next_observations"] == [13, 11, 12, 10, 9, 8]


def test_in_stable_baselines_layout_a_short_episode_is_a_termination(load):
    starts = np.isin(ROW, (0, 200))
    actual = load(dict(obs=X, actions=U, episode_starts=starts, episode_returns=[-100, -20]))
    assert (len(actual), actual.terminations.sum(), actual.expert_return) == (202, 1, -60)


def test_a_flag_that_stays_set_ends_the_episode_once():
    flags = [np.arange(n) >= n - 10 for n in LENGTHS]
    assert_has_columns(demos.from_arrays(OBS, ACTS, dones=flags, env=PENDULUM))
    with pytest.warns(InputWarning, match="have one step"):
        demos.from_arrays(X, U, dones=np.concatenate(flags))


# ---- Episode boundaries and terminations ----


def record_cart_pole(lengths):
    """Return contiguous CartPole episodes of a balancing policy, cut to `lengths`."""
    env = gym.make("CartPole-v1", max_episode_steps=max(lengths))
    data = control.demonstrate(env, lambda x: int(x[2] + x[3] > 0), len(lengths), eval_episodes=1)
    steps = np.tile(np.arange(max(lengths)), len(lengths))
    return data[steps < np.repeat(lengths, max(lengths))]


def read_unmarked(data, env_id, **columns):
    columns |= {"next_obs": data.next_observations, "env": gym.make(env_id)}
    return demos.from_arrays(data.observations, data.actions, **columns)


@pytest.mark.parametrize(
    "lengths, termination_count", [((30, 30, 30), 0), ((9, 70, 70, 21, 70), 2), ((7, 9, 8, 9), 4)]
)
def test_done_is_a_truncation_where_episode_lengths_accumulate(lengths, termination_count):
    data = record_cart_pole(lengths)
    actual = read_unmarked(data, "CartPole-v1", terminal=data.is_episode_end)
    assert actual.terminations.sum() == termination_count


def test_done_is_a_termination_if_a_replay_terminates():
    env = tasks.make("Gridworld-v0", {"map": "S....G\n", "slip": 0})
    data = demos.from_teacher(env, eval_episodes=1)
    actual = demos.from_arrays(data.observations, data.actions, done=data.terminations, env=env)
    assert actual.terminations.sum() == 4


def test_done_without_evidence_is_reported():
    data = record_cart_pole([40])
    with pytest.warns(InputWarning, match="ambiguous.*`terminated` and `truncated`"):
        read_unmarked(data, "CartPole-v1", done=data.is_episode_end)
    with pytest.raises(InputError, match="subsampled or shuffled"):
        read_unmarked(data[::-1], "CartPole-v1", done=data.is_episode_end[::-1])
    flags = {"terminated": data.terminations, "truncated": data.is_episode_end}
    assert read_unmarked(data, "CartPole-v1", **flags).has_same_rows(data)


def test_a_discontinuity_ends_an_episode_unless_rows_are_subsampled():
    assert read_unmarked(EXPERT, "Pendulum-v1").has_same_rows(EXPERT)
    subsampled = EXPERT.subsample(20)
    assert read_unmarked(subsampled, "Pendulum-v1", episode_length=20).has_same_rows(subsampled)


@pytest.mark.parametrize("name", ["frame_index", "timestep", "time"])
def test_rows_are_sorted_by_step(load, name):
    columns = COLUMNS | {name: np.r_[:200, :3] * (0.05 if name == "time" else 1)}
    order = np.r_[199:-1:-1, 202:199:-1] if name == "time" else np.r_[1:203:2, 0:203:2]
    assert_has_columns(load({key: values[order] for key, values in columns.items()}))


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
@pytest.mark.parametrize("next_name", ["next_states", "unused"])
def test_a_vector_environments_resets_are_not_transitions(load, mode, next_name):
    env = gym.make_vec("MountainCar-v0", 1, "sync", {"autoreset_mode": mode})
    x, rows = env.reset(seed=0)[0][0], []
    for _ in range(500):
        action = 2 * int(x[1] > 0)
        x_next, *outcome, _ = env.step([action])
        rows.append((x, action, x := x_next[0], *np.concatenate(outcome)))
    names = "states", "acts", next_name, "rews", "terminated", "truncated"
    actual = load(dict(zip(names, zip(*rows, strict=True), strict=True)), "MountainCar-v0")
    assert actual.terminations.sum() == 3 and len(actual) >= 496
    assert abs(actual.next_observations - actual.observations).max() <= 0.0701  # the speed limit


# ---- Validation against the environment ----

X4, U4, EPISODE4 = EXPERT.observations, EXPERT.actions, EXPERT.episode
BY_EPISODE = X4.reshape(4, 200, 3), U4.reshape(4, 200, 1)
INTERLEAVED = np.arange(800).reshape(4, 200).T.ravel()
SHUFFLED = np.lexsort((np.random.default_rng(0).random(800), EPISODE4))
UNEQUAL = np.r_[:150, 200:800]


def test_an_axis_of_episodes_or_of_one_environment(load):
    expected = demos.from_arrays(X4, U4, episode_length=200, env=PENDULUM)
    assert len(expected) == 796
    assert load(dict(obs=BY_EPISODE[0], acts=BY_EPISODE[1])).has_same_rows(expected)
    columns = dict(obs=X4[:, None], acts=U4[:, None], dones=EXPERT.is_episode_end[:, None])
    assert load(columns, None).has_same_rows(expected)


@pytest.mark.parametrize(
    "x, u, columns, message",
    [
        (X4[SHUFFLED], U4[SHUFFLED], {"episode": EPISODE4}, "not consecutive"),
        (X4[INTERLEAVED], U4[INTERLEAVED], {"episode_length": 200}, "not consecutive"),
        (X4[:3], U4[:3], {"episode": [0, 0, 0], "step": [0, 1, 3]}, "not consecutive"),
        (*(array.swapaxes(0, 1) for array in BY_EPISODE), {}, "episodes, steps, size"),
        (X4[UNEQUAL], U4[UNEQUAL], {"episode_length": 200}, "jump after row 149"),
        (X4, U4, {"episode": np.zeros(800)}, "as at a reset"),
        (X4 * [1, 1, 57.3], U4, {"episode": EPISODE4}, "column 2 of the observations"),
        ((X4 - X4.mean(0)) / X4.std(0), U4, {"episode": EPISODE4}, "far outside"),
        (X4, U4 * 100, {"episode": EPISODE4}, "actions reach 200"),
        (X4 * 0, U4, {"episode": EPISODE4}, "never change"),
    ],
)
def test_misordered_or_rescaled_rows_are_refused(x, u, columns, message):
    with warnings.catch_warnings(action="ignore"), pytest.raises(InputError, match=message):
        demos.from_arrays(x, u, env=PENDULUM, **columns)


@pytest.mark.parametrize(
    "env_id, transform, message",
    [
        ("Pendulum-v1", lambda x, u: (x, np.roll(u, 1)), "one row late"),
        ("InvertedPendulum-v5", lambda x, u: (x, np.roll(u, -1)), "one row early"),
        ("Hopper-v5", lambda x, u: ((x - x.mean(0)) / x.std(0), u), "look standardised"),
        ("InvertedPendulum-v5", lambda x, u: (x, u / 3), "scale of the actions"),
        ("InvertedPendulum-v5", lambda x, u: (x[:, [2, 3, 0, 1]], u), "order and units"),
    ],
)
def test_data_that_contradict_the_dynamics_are_reported(env_id, transform, message):
    env = tasks.make(env_id, {"max_episode_steps": 300})
    data = demos.from_teacher(env, None, 1, None, eval_episodes=1)
    with pytest.warns(InputWarning, match=message):
        demos.from_arrays(*transform(data.observations, data.actions), env=env, episode_length=300)


@pytest.mark.parametrize("env_id", [*control.list_experts(), "Gridworld-v0", "Reacher-v5"])
def test_valid_recordings_cause_no_warning(env_id):
    env = control.make(*control.get_expert_env_spec(env_id))
    if env_id == "Reacher-v5":  # a linear policy's next action reveals x′, like a shifted one
        data = control.demonstrate(env, lambda x: 3 * x[[9, 8]] - 0.1 * x[[6, 7]], eval_episodes=1)
    else:
        data = demos.from_teacher(env, None, 1, None, eval_episodes=1)
    data = replace(data, expert_evaluation=None)  # as if from a file, so that all checks run
    for rows in data, data.subsample(50):
        assert demos.validate_demos(rows, env).has_same_rows(rows)


def test_an_expert_may_exceed_bounds_that_random_actions_do_not():
    env = gym.make("MountainCar-v0")
    env.unwrapped.observation_space = gym.spaces.Box(-1, -0.2, (2,))
    env.unwrapped.observation_space.high[1] = 1
    data = control.demonstrate(env, lambda x: 2 * int(x[1] > 0), eval_episodes=1)
    with pytest.warns(InputWarning, match="column 0 of the observations"):
        assert len(demos.validate_demos(replace(data, expert_evaluation=None), env)) == len(data)


def test_validation_leaves_the_environment_unchanged():
    env = gym.wrappers.NormalizeReward(gym.make("Pendulum-v1"))
    statistics, state = env.return_rms.count, env.action_space.np_random.bit_generator.state
    demos.from_arrays(X4, U4, episode=EPISODE4, env=env)
    assert env.return_rms.count == statistics
    assert env.action_space.np_random.bit_generator.state == state


def test_size_limits(load, monkeypatch):
    monkeypatch.setattr(layouts, "MAX_TRANSITIONS", 100)
    with pytest.raises(InputError, match="limit of 100"):
        load(COLUMNS)
    monkeypatch.setattr(storage, "MAX_BYTES", 1000)
    with pytest.raises(InputError, match="larger than the limit"):
        load(COLUMNS)


CSV = "episode,obs_0,obs_1,action,terminated\n"
CSV += "0,0.5,1,2,0\n0,1.5,2,3,1\n0,2.5,3,,\n1,-7,8,9,0\n1,8,9,,\n"


@pytest.mark.parametrize(
    "text",
    [
        CSV,
        "\ufeff" + CSV.replace("\n", "\r\n"),
        CSV.replace(",", ";").replace(".", ","),
        CSV.replace(",", "\t").upper(),
        CSV.replace(",", " , ").replace("obs_", "Obs "),
        "Runs of 3 May,,\n\n" + CSV.replace("\n", "\n,,,,\n"),
        CSV.replace(",0\n", ",FALSE\n").replace(",1\n", ",TRUE\n").replace("-", "\u2212"),
        CSV.replace("\n0,", "\nfirst,").replace("\n1,", "\nsecond,").replace(",,\n", "\n"),
        CSV.replace("ed\n", "ed\n,m,m/s,N,-\n").replace("3,1\n0,2.5,3,,", "3,0\n0,2.5,3,,1"),
        "# " + CSV.replace(",", " ").replace("\n1 -7", "\n# episode 2 of 2\n1 -7"),
        CSV.replace("\n0,0", "\n#１.,0").replace("\n0,", "\n#1,").replace("\n1,", "\n#2,"),
        CSV.replace("ed\n", "ed,action_name\n").replace(",0\n", ",0,left\n"),
        "episode_index,frame_index,observation.state,action,terminated\n"
        '0,0,"[0.5, 1]",[2],False\n0,1,"[1.5, 2]",[3],True\n0,2,"[2.5, 3]"\n'
        "1,0,[-7.  8.],[9],False\n1,1,[8. 9.]\n",
        "obs_1,note,obs_0,act,termination\n1,a,.5,2,0\n2,b,1.5,3,1\n3,,2.5\n8,,-7,9,0\n9,,8\n",
    ],
)
def test_a_csv_reads_the_same_however_it_was_saved(tmp_path, text):
    (tmp_path / "demos.CSV").write_bytes(text.encode())
    actual = demos.load(tmp_path / "demos.CSV")
    assert actual.observations.tolist() == [[0.5, 1], [1.5, 2], [-7, 8]]
    assert actual.next_observations.tolist() == [[1.5, 2], [2.5, 3], [8, 9]]
    assert actual.actions.tolist() == [[2], [3], [9]]
    assert actual.terminations.tolist() == [False, True, False]


@pytest.mark.parametrize("name", ["demos.npz", "demos.csv"])
def test_recorded_demonstrations_round_trip(tmp_path, name, env_id="Gridworld-v0"):
    command = [str(tmp_path / name), "--record", env_id, "--episodes", "2", "--per-episode", "9"]
    demos_command.main(command)
    actual = demos.load(tmp_path / name)
    expected = demos.from_teacher(control.make(env_id), None, 2, 9)
    assert actual.has_same_rows(expected)
    assert (actual.env_id, actual.expert_return) == (env_id, expected.expert_return)
    with pytest.raises(SystemExit, match="never overwritten"):
        demos_command.main(command)


def test_grouped_digits():
    fields = ["-1,234.5", "-1.234,5", "-1\xa0234,5", "-1'234.5", "−１２３４．５"]
    assert set(map(csv_format.parse_number, fields)) == {-1234.5}


def test_text_in_a_csv_is_never_a_formula(tmp_path):
    data = demos.from_arrays(**COLUMNS)
    data.env_id = "=1+1"
    demos.save(tmp_path / "demos.csv", data)
    assert ",'=1+1," in (tmp_path / "demos.csv").read_text("utf-8")
    assert demos.load(tmp_path / "demos.csv").env_id == "=1+1"


@pytest.fixture
def forbidden_module(tmp_path, monkeypatch):
    """The name of an importable module that must stay unimported."""
    (tmp_path / "forbidden_module.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    yield "forbidden_module"
    assert "forbidden_module" not in sys.modules


def test_a_file_cannot_choose_a_module_to_import(load, forbidden_module):
    actual = load(COLUMNS | {"env_id": f"{forbidden_module}:Pendulum-v1"}, None)
    with pytest.raises(InputError, match="pass --env module:"):
        tasks.merge_env_spec(actual.env_id, {}, None, None)


def test_minari_metadata_cannot_import_a_module(tmp_path, monkeypatch, forbidden_module):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    columns = dict(actions=U, rewards=np.ones(203), terminations=TERMINATED, truncations=TRUNCATED)
    episodes = [
        minari.data_collector.EpisodeBuffer(
            observations=OBS[i], **{name: rows[EPISODE == i] for name, rows in columns.items()}
        )
        for i in (0, 1)
    ]
    with warnings.catch_warnings(action="ignore"):  # about missing author details
        minari.create_dataset_from_buffers("swing-v0", episodes, gym.make("Pendulum-v1"))
    path = tmp_path / "swing-v0/data/metadata.json"
    text = path.read_text("utf-8").replace(
        "gymnasium.envs.classic_control.pendulum", forbidden_module
    )
    path.write_text(text)
    assert_has_columns(demos.load(tmp_path / "swing-v0"))
    path.write_text(json.dumps(json.loads(text) | {"action_space": None}))
    with pytest.raises(InputError, match="would import"):
        demos.load(tmp_path / "swing-v0")
