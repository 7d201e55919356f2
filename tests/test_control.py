import itertools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, MultiDiscrete

from envs import control, storage, tasks
from envs.storage import InputError
from nets import Normaliser
from policies import make_policy


class Counter(gym.Env):
    """It counts steps, in one array that it keeps reusing, and terminates at `end`."""

    observation_space, action_space = Box(0, np.inf, (1,)), Box(2, 3, (1,))

    def __init__(self, end=np.inf):
        self.end, self.count = end, np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        self.count[:] = 0
        return self.count, {}

    def step(self, action):
        assert action in self.action_space
        self.count += 1
        return self.count, 1.0, self.count[0] >= self.end, False, {}


def make_collector(env, seed=0):
    size, rng = env.observation_space.shape[0], np.random.default_rng(seed)
    normaliser = Normaliser(np.zeros(size, "f4"), np.ones(size, "f4"))
    policy = make_policy(env.action_space, normaliser, (4,), 1.0, rng)
    return control.Collector(env, policy, seed, rng)


@pytest.mark.parametrize("end, terminates", [(3, True), (4, False)])
def test_a_truncation_is_not_a_termination_unless_both_happen(end, terminates):
    data, _ = make_collector(gym.wrappers.TimeLimit(Counter(end), 3)).collect(7)
    assert data.observations[:, 0].tolist() == [0, 1, 2, 0, 1, 2, 0]
    assert data.next_observations[:, 0].tolist() == [1, 2, 3, 1, 2, 3, 1]
    assert data.terminations.tolist() == [False, False, terminates] * 2 + [False]
    assert data.episode.tolist() == [0, 0, 0, 1, 1, 1, 2]


def test_only_the_last_share_of_the_steps_is_noiseless():
    data, _ = (collector := make_collector(Counter())).collect(10, noiseless_share=0.2)
    is_mode = data.actions == collector.policy.act(data.observations)
    assert is_mode[:, 0].tolist() == [False] * 8 + [True] * 2


def test_a_nan_reward_is_refused():
    env = gym.wrappers.TransformReward(Counter(3), lambda _: np.nan)
    with pytest.raises(InputError, match="reward that is NaN"):
        control.random_return(env, 0)


def test_an_endless_episode_is_capped():
    length = control.evaluate_policy(Counter(), lambda _: np.zeros(1, "f4"), episodes=1).length
    assert length == control.MAX_EPISODE_STEPS


@pytest.mark.parametrize("env_id", ["HalfCheetah-v5", "Gridworld-v0"])
def test_the_current_episode_can_be_restored(env_id, tmp_path):
    straight, restored = (make_collector(control.make(env_id)) for _ in range(2))
    restored.collect(30)
    restored.env.reset(seed=9)
    restored.restore_episode()
    assert restored.collect(30)[0].has_same_rows(straight.collect(60)[0][30:])
    assert not list(tmp_path.iterdir()), "MuJoCo left a log file"


def test_scoring_never_reuses_a_training_seed():
    arguments = itertools.product(control.SEED_STREAMS, range(5), range(50))
    assert len(set(itertools.starmap(control.get_reset_seed, arguments))) == 1000


@pytest.mark.parametrize(
    "name, space, message",
    [
        ("observation_space", Box(0, 1, (4, 4)), "flat Box"),
        ("observation_space", Dict(a=MultiDiscrete([2, 2])), "FlattenObservation"),
        ("action_space", Box(-np.inf, np.inf, (2,)), "finite bounds"),
        ("action_space", MultiDiscrete([2, 2]), "Discrete with at most"),
    ],
)
def test_unsupported_spaces(name, space, message):
    env = Counter()
    setattr(env, name, space)
    with pytest.raises(InputError, match=message):
        tasks.check_spaces(env)


@pytest.mark.parametrize(
    "env_id, floor",
    [
        ("Hopper-v5", 3000),
        ("Walker2d-v5", 4000),
        ("HalfCheetah-v5", 4000),
        ("Ant-v5", 4000),
        ("InvertedPendulum-v5", 1000),
        ("Pendulum-v1", -300),
    ],
)
def test_the_bundled_experts_are_experts(env_id, floor):
    env, expert = control.make(*control.get_expert_env_spec(env_id)), control.expert(env_id)
    assert storage.load_arrays(control.EXPERTS / f"{env_id}.npz")["final_return"] >= floor
    returns = [control.evaluate_policy(env, expert.act, seed, 1).mean for seed in range(3)]
    assert np.median(returns) >= floor
