"""What ERIL is compared with: behaviour cloning, GAIL and AIRL, and the TRPO that they use.

python baselines.py {bc,trpo,gail,airl} --help
"""

import math
from collections.abc import Callable
from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.random import Generator

import eril
from envs import control, tasks
from envs.demos import validate_demos
from envs.storage import InputError, PathLike, warn
from envs.transitions import Batch, Transitions, add_absorbing_states, remove_self_loops
from harness.agents import Agent, Reward
from harness.hyperparameters import (
    DISCRIMINATOR_RATE,
    FOR_LEARNED_REWARDS,
    AIRLConfig,
    BCConfig,
    GAILConfig,
    TRPOConfig,
)
from harness.run import Run, limit_blas_threads
from nets import MLP, Adam, Array, Checkpointable, Loss, Normaliser, squared_error
from policies import Policy, make_policy, pretrain_policy

# ---- TRPO (Schulman et al., 2015) ----


def advantages(
    rewards: Array, v: Array, v_next: Array, last: Array, gamma: float, lam: float
) -> Array:
    """Generalised advantage estimation: a discounted sum of TD errors within each episode.

    All arrays are (steps,). `v_next` is the absorbing state's value at a termination, and V(x')
    otherwise. `last` stops the sum at both a termination and a truncation. `lam` is λ.
    """
    advantage = rewards + gamma * v_next - v
    for t in reversed(range(len(v) - 1)):
        if not last[t]:
            advantage[t] += gamma * lam * advantage[t + 1]
    return advantage


def conjugate_gradient(product: Callable[[Array], Array], b: Array, iterations: int = 10) -> Array:
    """Solve A x = b for a positive definite A, given only `product(v)` = A v."""
    x, residual, direction = np.zeros_like(b), b, b
    for _ in range(iterations):
        squared_norm = residual @ residual
        if squared_norm < 1e-20:
            break
        a_direction = product(direction)
        step = squared_norm / (direction @ a_direction)
        x = x + step * direction
        residual = residual - step * a_direction
        direction = residual + (residual @ residual) / squared_norm * direction
    return x


def make_fisher_vector_product(
    policy: Policy, x: Array, damping: float
) -> Callable[[Array], Array]:
    """Return v -> (F + damping I) v, where F is the Hessian of the mean KL in the weights."""
    head, inputs = policy.net.forward(x)

    def product(v: Array) -> Array:
        tangent = policy.net.compute_jacobian_vector_product(inputs, v)
        return (
            policy.net.backward(
                inputs, policy.compute_fisher_vector_product(head, tangent) / len(x)
            )
            + damping * v
        )

    return product


def compute_surrogate_objective(
    policy: Policy, x: Array, u: Array, advantage: Array, old_log_prob: Array
) -> Loss:
    """Return the mean of A π(u|x) / π_old(u|x), which TRPO maximises, and its gradient."""
    head, inputs = policy.net.forward(x)
    log_prob, d_head = policy.log_prob(head, u)
    weight = advantage * np.exp(log_prob - old_log_prob) / len(x)
    return float(weight.sum()), policy.net.backward(inputs, weight[:, None] * d_head)


def trust_region_step(
    policy: Policy, x: Array, u: Array, advantage: Array, max_kl: float, damping: float
) -> float:
    """Follow the natural gradient as far as the KL limit allows. Returns the step's KL."""
    net = policy.net
    old_params, old_head = net.params.copy(), net(x)
    old_log_prob = policy.log_prob(old_head, u)[0]
    before, gradient = compute_surrogate_objective(policy, x, u, advantage, old_log_prob)
    product = make_fisher_vector_product(policy, x[::5], damping)  # F from a fifth of the states
    direction = conjugate_gradient(product, gradient)
    step = direction * math.sqrt(2 * max_kl / (direction @ product(direction) + 1e-20))
    for attempt in range(10):  # line search
        net.params[:] = old_params + 0.8**attempt * step
        kl = float(policy.kl(old_head, net(x)).mean())
        after, _ = compute_surrogate_objective(policy, x, u, advantage, old_log_prob)
        if kl <= max_kl and after > before:
            return kl
    net.params[:] = old_params
    return 0.0


class TRPO(Checkpointable):
    """A policy, its value function, and their update from an epoch of on-policy transitions."""

    def __init__(self, policy: Policy, config: TRPOConfig | GAILConfig, rng: Generator):
        self.policy, self.config, self.rng = policy, config, rng
        self.v = MLP.random((policy.net.sizes[0], *config.hidden, 1), rng)
        self.v_optimizer = Adam(self.v.params, 1e-3)

    def update(
        self, data: Transitions, rewards: Array, terminal_rewards: Array | float = 0
    ) -> dict[str, float]:
        """Update the policy and V, given a reward for each row of `data`. Returns metrics.

        `terminal_rewards` are those of the terminated rows' absorbing states. They are also
        those states' values, because V is scaled by 1 − γ.
        """
        config, policy = self.config, self.policy
        x, _, x_next, terminated = Batch.from_transitions(data, policy)
        v, v_next = self.v(x)[:, 0], self.v(x_next)[:, 0]
        v_next[terminated] = terminal_rewards
        rewards = ((1 - config.gamma) * rewards).astype(v.dtype)
        last = data.is_episode_end
        advantage = advantages(rewards, v, v_next, last, config.gamma, config.gae_lambda)

        standardised = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
        u = policy.encode(data.actions)  # as sampled: ln π must not see the clipping
        kl = trust_region_step(policy, x, u, standardised, config.max_kl, config.damping)

        target = v + advantage
        for _ in range(1 + 10 * len(x) // 256):  # ten passes over the data
            rows = self.rng.integers(len(x), size=256)
            v_loss, gradient = squared_error(self.v, x[rows], target[rows])
            self.v_optimizer.step(gradient)
        return {"v_loss": v_loss, "kl": kl}

    def get_state(self) -> dict[str, Any]:
        return {"v": self.v, "v_adam": self.v_optimizer}


def get_transferable_reward(source: Agent, env: gym.Env) -> Reward:
    """Return a finished run's reward, or raise `InputError` if it does not apply to `env`."""
    size, expected_size = gym.spaces.flatdim(env.observation_space), source.policy.net.sizes[0]
    if not (reward := source.learned_reward):
        raise InputError(f"{source.result['method']} does not learn a reward r(x)")
    if size != expected_size:
        raise InputError(f"the reward is for observations of size {expected_size}, not {size}")
    tasks.check_wrappers("the reward was learned", source.policy.env_kwargs, env, "Action")
    if not reward.scores_terminations:
        warn("this reward has none for terminal states, so they get the mean of the others")
    return reward


@limit_blas_threads()
def train_trpo(
    env: gym.Env,
    demos: None = None,
    config: TRPOConfig | None = None,
    out: PathLike | None = None,
    resume: bool = False,
    reward: Agent | None = None,
    start_from: Agent | None = None,
    *,
    eval_env: gym.Env | None = None,
) -> Agent:
    """Train a policy on the learned reward of the finished run `reward`.

    Without one, it trains an expert on the environment's reward, which nothing else here learns
    from. The other arguments are as in `eril.train`.
    """
    config = config or TRPOConfig(**(FOR_LEARNED_REWARDS if reward else {}))
    learned_reward = reward and get_transferable_reward(reward, env)
    sources = {"start_from": start_from, "reward_from": reward}
    with Run(env, None, config, out, resume, eval_env, **sources) as run:
        rng, size = np.random.default_rng(config.seed), gym.spaces.flatdim(env.observation_space)
        if start_from:
            policy = start_from.copy_policy(env)
        else:
            identity = Normaliser(np.zeros(size, np.float32), np.ones(size, np.float32))
            normaliser = deepcopy(learned_reward.normaliser) if learned_reward else identity
            policy = make_policy(env.action_space, normaliser, config.hidden, config.std, rng)
        collector = control.Collector(env, policy, config.seed, rng)
        trpo = TRPO(policy, config, rng)
        run.start(policy, collector=collector, forward=trpo)

        while step_count := min(config.steps_per_epoch, config.steps - run.env_steps):
            data, rewards = collector.collect(step_count)
            if learned_reward:
                metrics = trpo.update(data, *learned_reward.relabel(data))
            else:
                metrics = trpo.update(data, rewards)
            # New statistics change the policy too, which can undo TRPO's step. So they are
            # estimated only if no earlier run supplies them.
            if not (start_from or learned_reward):
                fraction = step_count / (run.env_steps + step_count)
                policy.normaliser.update_statistics(data.observations, fraction)
            run.end_epoch(step_count, metrics)
            run.save_checkpoint()
        return run.finish()


# ---- Behaviour cloning ----


@limit_blas_threads()
def train_bc(
    env: gym.Env,
    demos: Transitions,
    config: BCConfig = BCConfig(),
    out: PathLike | None = None,
    resume: bool = False,
    *,
    eval_env: gym.Env | None = None,
) -> Agent:
    """Train only the initial policy of ERIL, GAIL and AIRL. Arguments are as in `eril.train`."""
    demos, rng = validate_demos(demos, env), np.random.default_rng(config.seed)
    with Run(env, demos, config, out, resume, eval_env) as run:
        run.start(pretrain_policy(env.action_space, demos, config, rng))
        return run.finish()


# ---- GAIL (Ho and Ermon, 2016) and AIRL (Fu et al., 2018): TRPO on a discriminator's reward ----


class GAIL(Checkpointable):
    """An unstructured discriminator D(x, u). Its batches have absorbing states."""

    def __init__(self, expert: Batch, config: GAILConfig, rng: Generator):
        self.config, self.rng = config, rng
        input_size = expert.x.shape[1] + expert.u.shape[1]
        self.net = MLP.random((input_size, *config.inverse_hidden, 1), rng)
        self.optimizer = Adam(self.net.params, config.inverse_rate)

    def update(self, expert: Batch, rollout: Batch, policy: Policy) -> dict[str, float]:
        for _ in range(self.config.inverse_updates):
            batch = eril.sample_balanced_batch(expert, rollout, self.rng)
            pairs = np.hstack([batch.x, batch.u])
            loss, gradient = eril.density_ratio_loss(self.net, pairs)
            _, d_penalty = eril.compute_gradient_penalty(self.net, pairs, self.rng)
            self.optimizer.step(gradient + self.config.penalty * d_penalty)
        return {"d_loss": loss}

    def compute_rewards(self, batch: Batch, policy: Policy) -> Array:
        """Return −ln(1 − D), (batch,)."""
        logit = self.net(np.hstack([batch.x, batch.u]))[:, 0]
        return np.logaddexp(0, logit)

    def get_state(self) -> dict[str, Any]:
        return {"net": self.net, "adam": self.optimizer}


class AIRL(Checkpointable):
    """ERIL's Eq. 9 with g = 0, κ = 1 and η = 0."""

    def __init__(self, expert: Batch, config: Any, rng: Generator):
        self.config, self.rng = config, rng
        sizes = (expert.x.shape[1], *config.inverse_hidden, 1)
        self.r, self.v = MLP.random(sizes, rng), MLP.random(sizes, rng)
        self.r_optimizer = Adam(self.r.params, config.inverse_rate)
        self.v_optimizer = Adam(self.v.params, config.inverse_rate)

    def update(self, expert: Batch, rollout: Batch, policy: Policy) -> dict[str, float]:
        config, rng = self.config, self.rng
        for _ in range(config.inverse_updates):
            batch = eril.sample_balanced_batch(expert, rollout, rng)
            log_pi = eril.compute_log_pi(policy, batch)
            g = np.zeros_like(log_pi)
            loss, d_r, d_v = eril.reward_loss(self.r, self.v, g, log_pi, batch, 1, 0, config.gamma)
            _, d_r_penalty = eril.compute_gradient_penalty(self.r, batch.x, rng)
            _, d_v_penalty = eril.compute_gradient_penalty(self.v, batch.x, rng)
            self.r_optimizer.step(d_r + config.penalty * d_r_penalty)
            self.v_optimizer.step(d_v + config.penalty * d_v_penalty)
        return {"d_loss": loss}

    def compute_rewards(self, batch: Batch, policy: Policy) -> Array:
        """Return r(x) + γ V(x') − V(x) with an entropy bonus, (batch,)."""
        f = self.r(batch.x) + self.config.gamma * self.v(batch.x_next) - self.v(batch.x)
        return f[:, 0] - self.config.entropy_weight * eril.compute_log_pi(policy, batch)

    def get_state(self) -> dict[str, Any]:
        return {"r": self.r, "v": self.v, "r_adam": self.r_optimizer, "v_adam": self.v_optimizer}


@limit_blas_threads()
def train_adversarial(
    env: gym.Env,
    demos: Transitions,
    config: GAILConfig = GAILConfig(),
    out: PathLike | None = None,
    resume: bool = False,
    start_from: Agent | None = None,
    *,
    eval_env: gym.Env | None = None,
) -> Agent:
    """Train GAIL, or AIRL if given an `AIRLConfig`. The arguments are as in `eril.train`."""
    demos, rng = validate_demos(demos, env), np.random.default_rng(config.seed)
    make_discriminator = AIRL if isinstance(config, AIRLConfig) else GAIL
    with Run(env, demos, config, out, resume, eval_env, start_from=start_from) as run:
        if start_from:
            policy = start_from.copy_policy(env)
        else:
            policy = pretrain_policy(env.action_space, demos, config, rng)
        expert = add_absorbing_states(Batch.from_transitions(demos, policy), config.gamma)
        collector = control.Collector(env, policy, config.seed, rng)
        trpo = TRPO(policy, config, rng)
        discriminator = make_discriminator(expert, config, rng)
        run.start(policy, collector=collector, inverse=discriminator, forward=trpo)

        while step_count := min(config.steps_per_epoch, config.steps - run.env_steps):
            data, _ = collector.collect(step_count)  # the environment's rewards are unused
            batch = Batch.from_transitions(data, policy)
            metrics = discriminator.update(
                expert, add_absorbing_states(batch, config.gamma), policy
            )
            rewards = discriminator.compute_rewards(add_absorbing_states(batch), policy)
            metrics |= trpo.update(data, *np.split(rewards, [step_count]))
            run.end_epoch(step_count, metrics)
            run.save_checkpoint()
        if isinstance(discriminator, AIRL):
            return run.finish(Reward(discriminator.r, policy.normaliser))
        return run.finish()


# ---- ERIL's inverse step as printed, for `python eril.py --preset paper` ----


class SharedValue(MLP):
    """The forward step's V, on inputs that have the absorbing-state indicator."""

    def forward(self, x: Array) -> tuple[Array, list[Array]]:
        return super().forward(x[:, :-1])


class PaperDiscriminator(eril.Discriminator):
    """Both steps share V, the reward is r itself, and a terminal state has the value 0."""

    def __init__(self, expert: Batch, learner: eril.Learner, config: eril.Config, rng: Generator):
        super().__init__(expert, learner, config, rng)
        self.kappa, self.eta = config.kappa, config.eta  # so that r and V are in the same units
        self.v = SharedValue(learner.v.sizes, learner.v.params)
        self.v_optimizer = Adam(self.v.params, DISCRIMINATOR_RATE)

    def update(self, expert: Batch, rollout: Batch, policy: Policy) -> dict[str, float]:
        return super().update(remove_self_loops(expert), remove_self_loops(rollout), policy)

    def compute_rewards(self, batch: Batch, policy: Policy) -> Array:
        return np.where(batch.x[:, -1], 0, self.r(batch.x)[:, 0])


def main(argv: list[str] | None = None) -> None:
    from harness.cli.train import run_command

    run_command(["bc", "trpo", "gail", "airl"], argv)


if __name__ == "__main__":
    main()
