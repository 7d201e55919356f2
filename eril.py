"""Entropy-regularized imitation learning (Uchibe), in three parts.

    1. The paper's equations, on plain arrays.
    2. `exact`: the whole paper on a tabular MDP, where it recovers the expert and its reward.
    3. `train`: the same loop with networks. Try `python eril.py --help`.

x is a state, u an action, x' the next state, πE the expert and πG the learner. β = 1/(κ + η).
docs/eril.md derives the equations, and docs/departures.md measures each line marked "Departure".
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.random import Generator
from scipy.special import expit, log_softmax, logsumexp, xlogy

import harness  # noqa: F401  (it reports a module of yours that shadows one of ours)
from envs import control, tabular
from envs.demos import validate_demos
from envs.storage import PathLike
from envs.tabular import occupancy as occupancy
from envs.transitions import (
    Batch,
    ReplayBuffer,
    Targets,
    Transitions,
    add_absorbing_states,
    sample_rows,
)
from envs.transitions import sample_balanced_batch as sample_balanced_batch
from harness import hyperparameters as defaults
from harness.agents import Agent
from harness.agents import load as load
from harness.hyperparameters import ACTION_GAIN, Config
from harness.run import Run, limit_blas_threads
from harness.transferable_reward import fit_transferable_reward
from nets import MLP, Adam, Array, Checkpointable, Loss, squared_error
from policies import CategoricalPolicy, GaussianPolicy, Policy, backpropagate_clip, pretrain_policy

# ======== Part 1. The equations ========
# In a tabular MDP, r, π, the baseline policy b and Q are (states, actions), V is (states,), and the
# dynamics p(x' | x, u) are (states, actions, states). So `p @ v` is E V(x').


def regularised_reward(r: Array, pi: Array, log_b: Array, kappa: float, eta: float) -> Array:
    """Eq. 1: r̃ = r + κ H(π) − η KL(π ‖ b)."""
    entropy = -xlogy(pi, pi).sum(axis=-1, keepdims=True)
    kl = (xlogy(pi, pi) - pi * log_b).sum(axis=-1, keepdims=True)
    return r + kappa * entropy - eta * kl


def bellman_backup(r_tilde: Array, pi: Array, p: Array, v: Array, gamma: float) -> Array:
    """Eq. 2 before the max over π: E_π [r̃ + γ E V(x')]. Eqs. 3-5 are that max, solved."""
    return (pi * (r_tilde + gamma * (p @ v))).sum(axis=-1)


def soft_value(q: Array, beta: float) -> Array:
    """Eq. 3: V(x) = (1/β) ln Σ_u exp(β Q(x, u)).  (states, actions) -> (states,)"""
    return logsumexp(beta * q, axis=-1) / beta


def soft_q(r: Array, log_b: Array, p: Array, v: Array, eta: float, gamma: float) -> Array:
    """Eq. 4: Q(x, u) = r(x, u) + η ln b(u|x) + γ E V(x')."""
    return r + eta * log_b + gamma * (p @ v)


def log_soft_policy(q: Array, beta: float) -> Array:
    """Eq. 5, as a logarithm: ln π(u|x) = β (Q(x, u) − V(x))."""
    return beta * (q - soft_value(q, beta)[:, None])


# Section 3.1 supposes that the expert is Eq. 5's π, with the learner as its baseline: b = πG.
# From here on r is a function of x alone, as in the paper's experiments.


def policy_log_ratio(
    r: Array, v: Array, v_next: Array, log_pi: Array, kappa: float, eta: float, gamma: float
) -> Array:
    """Eq. 6: ln πE(u|x)/πG(u|x) = β (r − κ ln πG(u|x) + γ E V(x') − V(x)). `log_pi` is πG's."""
    beta = 1 / (kappa + eta)
    return beta * (r - kappa * log_pi + gamma * v_next - v)


def state_log_ratio(expert: Array, learner: Array) -> Array:
    """Eq. 7's last term, g(x) = ln πE(x)/πG(x), from two tables of π(x, u, x').

    Eq. 7 says that g(x) and Eq. 6 add up to the log-ratio of transitions. That is the logit
    of the best classifier D(x, u, x') between the two, which gives Eq. 8.
    """
    return np.log(expert.sum(axis=(1, 2)) / learner.sum(axis=(1, 2)))


def discriminator_logit(
    g: Array,
    r: Array,
    v: Array,
    v_next: Array,
    log_pi: Array,
    kappa: float,
    eta: float,
    gamma: float,
) -> Array:
    """Eq. 9: D = exp(β f) / (exp(β f) + exp(β κ ln πG)), with f = r + g/β + γ V(x') − V(x).

    D is the probability that (x, u, x') is the expert's. This returns ln D/(1 − D): Eq. 8, times β.
    Eq. 6's expectation is estimated from one x', which is exact only for deterministic dynamics.
    """
    beta = 1 / (kappa + eta)
    f = r + g / beta + gamma * v_next - v
    return beta * f - beta * kappa * log_pi


def logistic_loss(logit: Array, expert: Array, learner: Array) -> Loss:
    """−J(D) = −E_expert ln D − E_learner ln(1 − D), and its gradient in the logit of D.

    `expert` and `learner` are each row's weight in the two expectations.
    """
    log_d, log_not_d = -np.logaddexp(0, -logit), -np.logaddexp(0, logit)
    loss = -float(expert @ log_d + learner @ log_not_d)
    return loss, learner * expit(logit) - expert * expit(-logit)


def policy_kl(logits: Array, q: Array, beta: float) -> Loss:
    """Eq. 10: J(π) = E KL(π ‖ π̂E), where π̂E = exp β(Q − V), and its gradient in π's logits."""
    log_pi = log_softmax(logits, axis=1)
    log_ratio = log_pi - log_soft_policy(q, beta)
    kl = (np.exp(log_pi) * log_ratio).sum(axis=1, keepdims=True)
    return float(kl.mean()), np.exp(log_pi) * (log_ratio - kl) / len(q)


# ======== Part 2. The paper exactly, on a tabular MDP ========


def inverse_step(
    expert: Array, learner: Array, g: Array, log_pi: Array, kappa: float, eta: float, gamma: float
) -> Array:
    """Fit Eq. 9 to two `occupancy` measures π(x, u, x'), with g and πG fixed. Returns r, (states,).

    The logit is linear in the tables r and V, so this is a logistic regression with one row for
    each possible transition, and Newton's method solves it.
    """
    x, u, x_next = np.nonzero(expert + learner)
    expert, learner = expert[x, u, x_next], learner[x, u, x_next]
    one_hot = np.eye(len(g))
    df_dr, df_dv = one_hot[x], gamma * one_hot[x_next] - one_hot[x]
    jacobian = np.hstack([df_dr, df_dv]) / (kappa + eta)  # of the logit, (rows, 2 states)

    parameters = np.zeros(2 * len(g))
    r, v = np.split(parameters, 2)  # views
    for _ in range(100):
        logit = discriminator_logit(g[x], r[x], v[x], v[x_next], log_pi[x, u], kappa, eta, gamma)
        _, gradient = logistic_loss(logit, expert, learner)
        # With J the Jacobian, Newton's step solves Jᵀ diag(weight²) J step = −Jᵀ gradient.
        # That is weighted least squares. It is rank-deficient: a constant can be added to r.
        weight = np.sqrt((expert + learner) * expit(logit) * expit(-logit))
        step = np.linalg.lstsq(weight[:, None] * jacobian, -gradient / weight)[0]
        max_change = abs(jacobian @ step).max()
        parameters += step / max(1, max_change)  # damped: no logit moves by more than 1
        if max_change < 1e-9:
            break
    return r


def solve(
    r: Array, log_b: Array, p: Array, kappa: float, eta: float, gamma: float
) -> tuple[Array, Array]:
    """Soft value iteration: Eqs. 4 and 3 in turn. Returns ln π, at which Eq. 10 is 0, and V."""
    beta, v = 1 / (kappa + eta), np.zeros(len(p))
    for _ in range(tabular.count_backups(gamma)):  # each multiplies V's error by γ or less
        q = soft_q(r, log_b, p, v, eta, gamma)
        v = soft_value(q, beta)
    return log_soft_policy(q, beta), v


def exact(
    p: Array,
    start: Array,
    log_pi_expert: Array,
    kappa: float,
    eta: float,
    gamma: float,
    rounds: int,
    use_g: bool = True,
    samples: int = 0,
    seed: int = 0,
) -> tuple[Array, Array]:
    """ERIL as printed, from a uniform learner. Returns ln πG, (states, actions), and r, (states,).

    `start` is the initial state distribution. With deterministic dynamics, one round recovers a
    soft-optimal expert, and two its r up to a constant. With `samples`, the expert's occupancy
    measure is estimated from that many transitions.
    """
    p, start, log_pi_expert = tabular.validate_mdp(p, start, log_pi_expert, kappa, eta, gamma)
    expert = occupancy(p, start, log_pi_expert, gamma)
    if samples:
        expert = tabular.sample_occupancy(expert, p, samples, seed)
    log_pi = log_softmax(np.zeros_like(log_pi_expert), axis=1)
    r = np.zeros(len(p))
    for _ in range(rounds):
        learner = occupancy(p, start, log_pi, gamma)
        g = state_log_ratio(expert, learner) if use_g else np.zeros(len(p))
        r = inverse_step(expert, learner, g, log_pi, kappa, eta, gamma)
        log_pi, _ = solve(r[:, None], log_pi, p, kappa, eta, gamma)  # forward, with b = πG
    return log_pi, r


# ======== Part 3. With networks ========
# A `Batch` has one row for each transition: x, u, x_next and `terminated`. x is standardised, and
# u is one-hot or clipped to ±1. `add_absorbing_states` appends an indicator to x and x_next.

# ---- The inverse step (Section 3.1): two logistic regressions ----


def balanced_loss(logit: Array) -> Loss:
    """`logistic_loss` as a mean over a balanced batch. `logit` is (batch,), expert rows first."""
    is_expert = (np.arange(len(logit)) < len(logit) // 2).astype(logit.dtype)
    return logistic_loss(logit, is_expert / len(logit), (1 - is_expert) / len(logit))


def density_ratio_loss(net: MLP, x: Array) -> Loss:
    """The first regression, D(x) = sigmoid(net(x)). At its minimum, `net` is Eq. 7's g(x)."""
    g, inputs = net.forward(x)
    loss, d_logit = balanced_loss(g[:, 0])
    return loss, net.backward(inputs, d_logit[:, None])


def reward_loss(
    r_net: MLP,
    v_net: MLP,
    g: Array,
    log_pi: Array,
    batch: Batch,
    kappa: float,
    eta: float,
    gamma: float,
) -> tuple[float, Array, Array]:
    """The second regression: Eq. 9, with g and πG fixed. Returns the loss, d_r and d_v."""
    r, r_inputs = r_net.forward(batch.x)
    v, v_inputs = v_net.forward(batch.x)
    v_next, v_next_inputs = v_net.forward(batch.x_next)
    logit = discriminator_logit(g, r[:, 0], v[:, 0], v_next[:, 0], log_pi, kappa, eta, gamma)
    loss, d_logit = balanced_loss(logit)
    d_f = d_logit[:, None] / (kappa + eta)
    d_r = r_net.backward(r_inputs, d_f)
    d_v = v_net.backward(v_next_inputs, gamma * d_f) + v_net.backward(v_inputs, -d_f)
    return loss, d_r, d_v


def compute_gradient_penalty(net: MLP, x: Array, rng: Generator) -> Loss:
    """Departure: a zero-centred gradient penalty, the mean of |d net/dx|².

    As in Gulrajani et al. (2017), it is taken between the expert and learner halves of `x`.
    """
    expert_x, learner_x = np.split(x, 2)
    mixing_weight = rng.random((len(expert_x), 1), np.float32)
    return net.gradient_penalty(expert_x + mixing_weight * (learner_x - expert_x))


def compute_log_pi(policy: Policy, batch: Batch) -> Array:
    """Return ln πG(u|x), (batch,). It is 0 in an absorbing state, which has only one action."""
    x, indicator = batch.x[:, :-1], batch.x[:, -1]
    log_pi, _ = policy.log_prob(policy.net(x), batch.u)
    return np.where(indicator, 0, log_pi)


class Discriminator(Checkpointable):
    """The inverse step. Departure: Eq. 9 has its own V, as AIRL's does (Fu et al., 2018).

    Eq. 9 is unchanged when r, V, κ and η are all multiplied by β. So the networks `r` and `v`
    represent β r and β V, which have the scale of a logit. `learner` is for subclasses.
    """

    def __init__(self, expert: Batch, learner: Any, config: Config, rng: Generator):
        self.config, self.rng = config, rng
        beta = 1 / (config.kappa + config.eta)
        self.kappa, self.eta = beta * config.kappa, beta * config.eta  # in those units
        sizes = (expert.x.shape[1], *config.inverse_hidden, 1)
        self.g, self.r, self.v = (MLP.random(sizes, rng) for _ in range(3))
        self.g_optimizer = Adam(self.g.params, defaults.DISCRIMINATOR_RATE)
        self.r_optimizer = Adam(self.r.params, defaults.DISCRIMINATOR_RATE)
        self.v_optimizer = Adam(self.v.params, defaults.DISCRIMINATOR_RATE)

    def update(self, expert: Batch, rollout: Batch, policy: Policy) -> dict[str, float]:
        """Fit g, then r and V, to tell `expert` from the learner's `rollout`. Returns metrics."""
        return self.fit_state_ratio(expert, rollout) | self.fit_reward(expert, rollout, policy)

    def fit_state_ratio(self, expert: Batch, rollout: Batch) -> dict[str, float]:
        """Eq. 7's g(x)."""
        for _ in range(self.config.inverse_updates):
            x = sample_balanced_batch(expert, rollout, self.rng).x
            loss, d_g = density_ratio_loss(self.g, x)
            self.g_optimizer.step(d_g + self.compute_regulariser_gradient(self.g, x))
        return {"g_loss": loss, "g_size": abs(self.g(x)).mean()}

    def fit_reward(self, expert: Batch, rollout: Batch, policy: Policy) -> dict[str, float]:
        """Eq. 9's r(x) and V(x)."""
        for _ in range(self.config.inverse_updates):
            batch = sample_balanced_batch(expert, rollout, self.rng)
            g, log_pi = self.g(batch.x)[:, 0], compute_log_pi(policy, batch)
            loss, d_r, d_v = reward_loss(
                self.r, self.v, g, log_pi, batch, self.kappa, self.eta, self.config.gamma
            )
            self.r_optimizer.step(d_r + self.compute_regulariser_gradient(self.r, batch.x))
            self.v_optimizer.step(d_v + self.compute_regulariser_gradient(self.v, batch.x))
        return {"d_loss": loss}

    def compute_regulariser_gradient(self, net: MLP, x: Array) -> Array:
        return self.config.penalty * compute_gradient_penalty(net, x, self.rng)[1]

    def compute_rewards(self, batch: Batch, policy: Policy) -> Array:
        """Departure: the reward, (batch,), is not r but Eq. 9's D, without V and ln πG.

        Where only the learner goes, g explains the difference, so r alone would not penalise
        those states. The sigmoid bounds the reward. `policy` is for subclasses.
        """
        return expit(self.r(batch.x) + self.g(batch.x))[:, 0]

    def get_r_and_g(self) -> dict[str, MLP]:
        """Return the two networks to save, with r in the paper's units."""
        factor = (self.config.kappa + self.config.eta) / (self.kappa + self.eta)  # 1/β
        return {"r": self.r.copy().scale_output(factor), "g": self.g}

    def get_state(self) -> dict[str, Any]:
        optimizers = dict(g_adam=self.g_optimizer, r_adam=self.r_optimizer, v_adam=self.v_optimizer)
        return dict(g=self.g, r=self.r, v=self.v, **optimizers)


# ---- The forward step (Section 3.2): Soft Actor-Critic with a baseline policy ----
# The critic is Q0 = Q − η ln b. Adding ln b outside the network is the same algebra, and saves
# the network from fitting a sharp log-density.


def compute_n_step_targets(
    batch: Batch, rewards: Array, terminal_rewards: Array | float, gamma: float, n: int
) -> Targets:
    """Departure: n-step returns (Sutton and Barto, 2018, ch. 7). The paper has `n` = 1.

    `batch` is in time order, with one of `rewards` for each row. `terminal_rewards` has one for
    each terminated row: that of its absorbing state, whose value is that reward / (1 − γ).
    """
    rewards = rewards.astype(batch.x.dtype)  # a copy
    rewards[batch.terminated] += gamma * terminal_rewards / (1 - gamma)
    continues = batch.get_continuation_mask()
    last = np.arange(len(rewards))  # the last row in each sum so far
    n_step_return, discount = rewards.copy(), np.full_like(rewards, gamma)
    for _ in range(n - 1):
        active = continues[last]
        last[active] += 1
        n_step_return[active] += discount[active] * rewards[last[active]]
        discount[active] *= gamma
    discount[batch.terminated[last]] = 0  # a truncation still bootstraps
    return Targets(batch.x, batch.u, n_step_return, discount, batch.x_next[last])


def q_tilde(targets: Targets, v: MLP) -> Array:
    """Q̃, a sample of Eq. 4 over n steps, (batch,), less its η ln b, which Q0 omits."""
    # The paper's Q̃ has 1/η in place of η, which is a misprint.
    return targets.n_step_return + targets.discount * v(targets.x_bootstrap)[:, 0]


def v_tilde(q0: Array, entropy: Array, kl: Array, kappa: float, eta: float) -> Array:
    """Ṽ = E_π [Q − (1/β) ln π], which is E_π Q0 + κ H(π) − η KL(π ‖ b)."""
    return q0 + kappa * entropy - eta * kl


Critic = Callable[[Array], tuple[Array, Array]]  # in fixed states: u -> Q0, (batch,), and dQ0/du


def gaussian_objective(
    head: Array, b_head: Array, critic: Critic, noise: Array, kappa: float, eta: float
) -> tuple[Array, Loss]:
    """Eq. 10 for a Gaussian: KL(π ‖ exp β(Q − V)) / β = V − Ṽ, so the policy should raise Ṽ.

    V is Eq. 3's, which π cannot change. E_π Q0 uses the reparameterisation trick, with standard
    normal `noise`. Returns Ṽ, (batch,), and the mean of −Ṽ with its gradient in π's `head`.
    """
    mean, log_std, d_log_std_ds = GaussianPolicy.moments(head)
    b_mean, b_log_std, _ = GaussianPolicy.moments(b_head)
    std, b_std = np.exp(log_std), np.exp(b_log_std)
    q0, dq_du = critic(mean + std * noise)
    entropy = (log_std + 0.5 * math.log(2 * math.pi * math.e)).sum(axis=1)
    value = v_tilde(q0, entropy, GaussianPolicy.kl(head, b_head), kappa, eta)

    d_mean = -dq_du + eta * (mean - b_mean) / b_std**2
    d_log_std = -dq_du * std * noise - kappa + eta * (std**2 / b_std**2 - 1)
    return value, (-float(value.mean()), np.hstack([d_mean, d_log_std * d_log_std_ds]) / len(head))


def categorical_objective(
    head: Array, b_head: Array, critic: Critic, kappa: float, eta: float
) -> tuple[Array, Loss]:
    """Eq. 10 for discrete actions. Q is evaluated for each, so V's target can be Eq. 3 itself."""
    q = eta * log_softmax(b_head, axis=1)
    for action, one_hot in enumerate(np.eye(head.shape[1], dtype=head.dtype)):
        q[:, action] += critic(one_hot)[0]
    beta = 1 / (kappa + eta)
    kl, d_head = policy_kl(head, q, beta)
    return soft_value(q, beta), (kl / beta, d_head / beta)


def critic_input(x: Array, u: Array, b_mean: Array) -> Array:
    """Departure: Q sees u − E_b u, as a compatible critic does (Silver et al., 2014).

    u is mostly a function of x, so a network of (x, u) would credit u with differences in x.
    """
    return np.hstack([x, ACTION_GAIN * (u - b_mean)])


class Learner(Checkpointable):
    """The forward step: the policy πG, its baseline b, and the critics. It takes any reward."""

    def __init__(self, policy: Policy, expert: Batch, config: Config, rng: Generator):
        self.policy, self.expert, self.config, self.rng = policy, expert, config, rng
        self.kappa, self.eta = config.kappa, config.eta
        self.b = policy.copy()
        x_size, u_size = expert.x.shape[1], expert.u.shape[1]
        self.q = MLP.random((x_size + u_size, *config.hidden, 1), rng).scale_output(0)
        self.v = MLP.random((x_size, *config.hidden, 1), rng).scale_output(0)
        self.v_target = self.v.copy()
        # Departure: weight decay (Loshchilov and Hutter, 2019), as in `policies.clone`.
        self.policy_optimizer = Adam(policy.net.params, config.policy_rate, weight_decay=0.25)
        self.b_optimizer = Adam(self.b.net.params, defaults.DISTILLATION_RATE)
        self.q_optimizer = Adam(self.q.params, config.critic_rate)
        self.v_optimizer = Adam(self.v.params, config.critic_rate)

    def improve(
        self, batch: Batch, rewards: Array, terminal_rewards: Array | float, steps: int
    ) -> dict[str, float]:
        """Run the updates for an epoch of `steps`, and return metrics.

        `batch` has `self.expert`'s rows, then the learner's. `rewards` has one entry for each row,
        and `terminal_rewards` one for each terminated row.
        """
        config, q_mask = self.config, self.get_q_mask(batch)
        targets = self.compute_targets(batch, rewards, terminal_rewards)
        expert_count = round(config.expert_share * config.batch_size)
        for update in range(math.ceil(config.updates_per_step * steps)):
            rows = sample_rows(batch, self.expert, expert_count, config.batch_size, self.rng)
            q_loss = self.update_q(targets.select(rows[q_mask[rows]]))
            if update % 2 == 0:  # delayed policy updates, as in TD3
                value = self.update_policy(targets.select(rows), expert_count)
                v_loss = self.update_v(targets.x[rows], value)
        x, old_b = batch.x[-steps:], self.b.net.copy()
        kl = float(self.policy.kl(self.policy.net(x), old_b(x)).mean())
        self.update_b()
        for _ in range(config.distillation_steps):
            rows = sample_rows(batch, self.expert, expert_count, config.batch_size, self.rng)
            self.distil_b(batch.x[rows], old_b)
        return {"q_loss": q_loss, "v_loss": v_loss, "kl": kl}

    def compute_targets(self, batch: Batch, rewards: Array, terminal_rewards: Any) -> Targets:
        """Departure: reward centring (Naik et al., 2024), so that V is near 0, where it starts."""
        mean, gamma, n = rewards.mean(), self.config.gamma, self.config.lookahead
        return compute_n_step_targets(batch, rewards - mean, terminal_rewards - mean, gamma, n)

    def get_q_mask(self, batch: Batch) -> Array:
        """Departure: Q skips the non-terminal expert rows whose x' is not in the next row.

        V has no data there, and bootstrapping amplifies its error (Fujimoto et al., 2019).
        """
        is_learner = np.arange(len(batch.x)) >= len(self.expert.x)
        return is_learner | batch.get_continuation_mask() | batch.terminated

    def update_q(self, batch: Targets) -> float:
        """Take one step on J(Q) = ½ (Q − Q̃)², and return that loss."""
        inputs = critic_input(batch.x, batch.u, self.b.compute_mean_u(self.b.net(batch.x)))
        loss, gradient = squared_error(self.q, inputs, q_tilde(batch, self.v_target))
        self.q_optimizer.step(gradient)
        return loss

    def evaluate_q(self, x: Array, b_head: Array, u: Array) -> tuple[Array, Array]:
        """Return Q0(x, clip(u)), (batch,), and dQ0/du, which outside ±1 points back inside."""
        b_mean = self.b.compute_mean_u(b_head)
        q0, inputs = self.q.forward(critic_input(x, u.clip(-1, 1), b_mean))
        dq_du = ACTION_GAIN * self.q.input_gradient(inputs, np.ones_like(q0))[:, x.shape[1] :]
        return q0[:, 0], backpropagate_clip(u, dq_du)

    def update_policy(self, batch: Targets, expert_count: int) -> Array:
        """Take one step on Eq. 10, and return V's target. `expert_count` expert rows come first."""
        policy, kappa, eta = self.policy, self.kappa, self.eta
        head, inputs = policy.net.forward(batch.x)
        b_head = self.b.net(batch.x)
        critic = partial(self.evaluate_q, batch.x, b_head)
        if isinstance(policy, CategoricalPolicy):
            value, (_, d_head) = categorical_objective(head, b_head, critic, kappa, eta)
        else:
            noise = self.rng.standard_normal(batch.u.shape, np.float32)
            value, (_, d_head) = gaussian_objective(head, b_head, critic, noise, kappa, eta)
        if expert_count:  # Departure: a behaviour-cloning regulariser (Fujimoto and Gu, 2021)
            _, d_cloning = policy.cloning_loss(head[:expert_count], batch.u[:expert_count])
            d_head[:expert_count] += self.config.cloning_weight * d_cloning
        self.policy_optimizer.step(policy.net.backward(inputs, d_head))
        return value

    def update_v(self, x: Array, value: Array) -> float:
        """Take one step on J(V) = ½ (V − Ṽ)², update the target network, and return that loss."""
        loss, gradient = squared_error(self.v, x, value)
        self.v_optimizer.step(gradient)
        self.v_target.polyak_update(self.v, self.config.target_rate)
        return loss

    def update_b(self) -> None:
        """Departure: b is a Polyak average of πG (Polyak and Juditsky, 1992), not a copy of it."""
        self.b.net.polyak_update(self.policy.net, self.config.baseline_tau)

    def distil_b(self, x: Array, old_b: MLP) -> None:
        """Departure: averaging weights is biased, so distil the average of the outputs into b."""
        old_head = old_b(x)
        target = old_head + self.config.baseline_tau * (self.policy.net(x) - old_head)
        head, inputs = self.b.net.forward(x)
        self.b_optimizer.step(self.b.net.backward(inputs, (head - target) / len(x)))

    def get_state(self) -> dict[str, Any]:
        networks = dict(b=self.b, q=self.q, v=self.v, v_target=self.v_target)
        optimizers = dict(q_adam=self.q_optimizer, v_adam=self.v_optimizer, b_adam=self.b_optimizer)
        return dict(**networks, **optimizers, policy_adam=self.policy_optimizer)


# ---- The loop (Section 4) ----


@limit_blas_threads()
def train(
    env: gym.Env,
    demos: Transitions,
    config: Config = Config(),
    out: PathLike | None = None,
    resume: bool = False,
    preference: Callable[[Batch], Array] | None = None,
    start_from: Agent | None = None,
    *,
    make_discriminator: Callable[..., Any] = Discriminator,
    make_learner: Callable[..., Any] = Learner,
    callback: Callable[[Run, Any, Any], bool | None] | None = None,
    eval_env: gym.Env | None = None,
) -> Agent:
    """Imitate `demos` in `env`. Return b, with a transferable reward that is fitted afterwards.

    `out` is an output directory, whose run `resume` continues. `start_from` replaces behaviour
    cloning. `preference(batch)` is the MMP paper's idea: a cost to subtract from each reward.
    The factories take `Discriminator`'s and `Learner`'s arguments. `callback(run, learner,
    discriminator)` follows each epoch, and returns False to stop. It must not step `env`.
    """
    demos, rng = validate_demos(demos, env), np.random.default_rng(config.seed)
    arguments = dict(start_from=start_from, preference=preference, callback=callback)
    factories = dict(make_discriminator=make_discriminator, make_learner=make_learner)
    with Run(env, demos, config, out, resume, eval_env, **arguments, **factories) as run:
        if start_from:
            policy = start_from.copy_policy(env)
        else:
            policy = pretrain_policy(env.action_space, demos, config, rng)  # behaviour cloning
        expert = Batch.from_transitions(demos, policy)
        absorbing_expert = add_absorbing_states(expert, config.gamma)
        collector = control.Collector(env, policy, config.seed, rng)
        replay = ReplayBuffer(defaults.REPLAY_CAPACITY, like=expert)
        learner = make_learner(policy, expert, config, rng)
        discriminator = make_discriminator(absorbing_expert, learner, config, rng)
        components = dict(inverse=discriminator, forward=learner)
        run.start(learner.b, collector=collector, replay=replay, **components)

        while step_count := min(config.steps_per_epoch, config.steps - run.env_steps):
            # Departure: the last steps have no noise, like the final policy. Rewards are unused.
            transitions, _ = collector.collect(step_count, config.noiseless_share)
            replay.add(Batch.from_transitions(transitions, policy))

            # The inverse step: Eqs. 7 and 9
            rollout = add_absorbing_states(replay.get_latest(defaults.ROLLOUT_WINDOW), config.gamma)
            metrics = discriminator.update(absorbing_expert, rollout, policy)

            # The forward step: Eqs. 3, 4 and 10. An absorbing state's reward is in an appended row
            batch = expert.join(replay.get_all())
            rewards = discriminator.compute_rewards(add_absorbing_states(batch), policy)
            rewards, terminal_rewards = np.split(config.reward_weight * rewards, [len(batch.x)])
            if preference:
                costs = preference(batch)
                rewards -= costs - np.mean(costs)  # centred, so that terminating avoids no cost
            metrics |= learner.improve(batch, rewards, terminal_rewards, step_count)

            run.end_epoch(step_count, metrics)
            if callback and callback(run, learner, discriminator) is False:
                break
            run.save_checkpoint()

        reward, reward_steps = fit_transferable_reward(run, Discriminator)
        networks = discriminator.get_r_and_g() if isinstance(discriminator, Discriminator) else {}
        return run.finish(reward, reward_steps, networks)


def main(argv: list[str] | None = None) -> None:
    from harness.cli.train import run_command

    run_command(["eril"], argv)


if __name__ == "__main__":
    main()
