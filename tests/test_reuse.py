"""The transferable reward of an ERIL run, and new policies that are trained on it."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from conftest import has_same_policy
from test_eril import QUICK

import baselines
import eril
from envs import demos, tasks


@pytest.fixture(scope="module")
def maze(tmp_path_factory):
    directory = tmp_path_factory.mktemp("maze")
    text = "S" + "." * 11 + "\n" + "##########..\n" * 3 + "##########.G\n"
    env = tasks.make("Gridworld-v0", {"map": text, "max_episode_steps": 50})
    config = replace(QUICK, steps=3000, steps_per_epoch=1000, cloning_steps=500, inverse_updates=20)
    return env, eril.train(env, demos.from_teacher(env), config, directory), eril.load(directory)


def train_new_policy(env, reward, steps):
    config = baselines.TRPOConfig(steps=steps, steps_per_epoch=1000, hidden=(32,), gamma=0.98)
    return baselines.train_trpo(env, None, config, reward=reward)


def test_the_transferable_reward_leads_to_a_goal(maze):
    env, _, source = maze
    assert source.result["reward_steps"] == 400
    assert train_new_policy(env, source, 30_000).result["final_terminations"] > 40
    zero = replace(source.learned_reward, net=source.learned_reward.net.copy().scale_output(0))
    control = train_new_policy(env, replace(source, learned_reward=zero), 5000)
    assert control.result["final_terminations"] < 10


def test_only_the_experts_termination_is_worth_more_than_continuing(maze):
    reward, corridor = maze[1].learned_reward, np.array([[x, 4] for x in range(8)])
    assert (reward(corridor, absorbing=True) < reward(corridor)).all()
    assert reward([11, 0], absorbing=True) > reward(corridor).max()


def test_rewards_are_the_same_after_loading(maze):
    env, trained, loaded = maze
    x = np.mgrid[:12, :5].reshape(2, -1).T
    assert np.array_equal(trained.reward(x), loaded.reward(x))
    for name in "rg":
        assert np.array_equal(trained.discriminator[name](x), loaded.discriminator[name](x))


def test_the_new_policy_keeps_the_rewards_observation_statistics(maze):
    env, _, source = maze
    normaliser = train_new_policy(env, source, 2000).policy.normaliser
    np.testing.assert_equal(vars(normaliser), vars(source.learned_reward.normaliser))


def test_the_new_policy_ignores_environment_rewards(maze):
    (env, _, source), noise = maze, np.random.default_rng(0)
    scrambled = gym.wrappers.TransformReward(env, lambda _: noise.normal())
    first, again = (train_new_policy(each, source, 2000) for each in (env, scrambled))
    assert first.result["final_return"] != again.result["final_return"]
    assert has_same_policy(first, again)
