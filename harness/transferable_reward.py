"""Our addition to ERIL: a reward that can train a new policy, fitted after training.

Eq. 9's r only separates the expert from a trained learner, so it cannot guide an untrained one.
This reward is Eq. 7's g again, against much worse policies.
"""

import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.random import Generator

from envs import control
from envs.transitions import Batch, Transitions, add_absorbing_states
from harness.agents import Reward
from harness.run import Run
from nets import Array, Normaliser
from policies import Policy


def collect_epsilon_greedy_rollouts(
    env: gym.Env, policy: Policy, step_count: int, seed: int, rng: Generator
) -> Transitions:
    """Return `step_count` transitions, a quarter each with 10%, 30%, 60% and all actions random."""
    random_actor = control.make_random_actor(env, seed)
    episodes = itertools.count(10**9)  # beyond those that a `Collector` reaches
    steps: list[control.Step] = []
    for epsilon in (0.1, 0.3, 0.6, 1):

        def actor(observation: Array, epsilon: float = epsilon) -> Any:
            return random_actor(observation) if rng.random() < epsilon else policy.act(observation)

        rollouts = (
            control.rollout_episode(env, actor, "training", seed, number) for number in episodes
        )
        steps += itertools.islice(itertools.chain.from_iterable(rollouts), step_count // 4)
    return control.stack_steps(steps)[0]


def add_random_terminations(batch: Batch, probability: float, rng: Generator) -> Batch:
    """Terminate each row with `probability`, and add noise to x_next, for negative examples.

    A discriminator that is no longer trained would extrapolate to the terminal states that it
    has not seen, and a new policy would seek out those that it overrates.
    """
    terminated = batch.terminated | (rng.random(len(batch.x)) < probability)
    noise = 0.7 * rng.standard_normal(batch.x_next.shape, np.float32)
    return Batch(batch.x, batch.u, batch.x_next + noise, terminated)


def fit_transferable_reward(run: Run, make_discriminator: Callable[..., Any]) -> tuple[Reward, int]:
    """Fit g to the run's demonstrations against ε-greedy rollouts. Returns it, and their length.

    That is a tenth of the run's steps, from 400 to 10,000. `make_discriminator` is
    `eril.Discriminator`. A strong gradient penalty makes g increase towards the expert from afar.
    """
    env, policy, config, demos = run.env, run.policy, run.config, run.demos
    assert demos is not None
    rng, step_count = np.random.default_rng(config.seed), min(max(run.env_steps // 10, 400), 10_000)
    noisy = collect_epsilon_greedy_rollouts(env, policy, step_count, config.seed, rng)
    # On the expert's narrow scale, every slow robot would be clipped to the same speed.
    normaliser = Normaliser.fit(np.vstack([demos.observations, noisy.observations]))
    encoder = replace(policy, normaliser=normaliser)
    expert = add_absorbing_states(Batch.from_transitions(demos, encoder), config.gamma)
    rollout = add_random_terminations(Batch.from_transitions(noisy, encoder), 1 - config.gamma, rng)
    config = replace(config, penalty=2, inverse_updates=40 * config.inverse_updates)
    discriminator = make_discriminator(expert, None, config, rng)
    discriminator.fit_state_ratio(expert, add_absorbing_states(rollout, config.gamma))

    # Standardise it, or the errors of a new value function would be larger than its differences.
    reward = Reward(discriminator.g, normaliser)
    values = reward(noisy.observations)
    _, output_bias = reward.net.layers[-1]
    output_bias -= values.mean()
    reward.net.scale_output(1 / (values.std() + 1e-6))
    return reward, len(noisy)
