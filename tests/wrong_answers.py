"""Plausible wrong answers, as (exercise name, part of the expected hint, wrapper).

A wrapper takes the reference function `f` and its arguments, and perturbs them or the result.
"""

import inspect
from copy import copy, deepcopy
from dataclasses import replace
from unittest import mock

import numpy as np
from scipy.special import logit

from nets import MLP


def replace_args(**changes):
    """Return a wrapper that sets each named argument to a constant, or applies a function to it."""

    def call(f, *args, **kwargs):
        arguments = inspect.signature(f).bind(*args, **kwargs).arguments
        for name, change in changes.items():
            arguments[name] = change(arguments[name]) if callable(change) else change
        return f(**arguments)

    return call


def map_result(transform):
    return lambda f, *args, **kwargs: transform(f(*args, **kwargs))


def scale_results(*factors):
    return map_result(lambda results: [a * b for a, b in zip(factors, results, strict=True)])


def remove_biases(net):
    return MLP(net.sizes, np.concatenate([[*w.flat, *(0 * b)] for w, b in net.layers]))


def set_attributes(instance, **attributes):
    vars(instance).update(attributes)
    return instance


def terminate_at_truncations(batch):
    return batch._replace(terminated=~batch.get_continuation_mask())


def map_rewards(transform):
    """Return a wrapper of `imitate` whose learner gets `transform(rewards, x, expert_x)`."""

    def call(f, learner, collect, expert_x, *args):
        improve = learner.improve
        learner.improve = lambda batch, r, *a: improve(batch, transform(r, batch.x, expert_x), *a)
        return f(learner, collect, expert_x, *args)

    return call


def remove_penalty(f, *args):
    with mock.patch("eril.compute_gradient_penalty", return_value=(0, 0)):
        return f(*args)


ZERO_NOISE = mock.Mock(standard_normal=np.zeros)
WRONG_ANSWERS = [
    ("forward", "must return (y, inputs)", map_result(lambda result: result[0])),
    ("forward", "a bias in the first layer", replace_args(self=remove_biases)),
    ("forward", "a negative output", map_result(lambda result: (result[0].clip(0), result[1]))),
    ("deltas", "inactive ReLU", replace_args(inputs=lambda inputs: [x + 1e-9 for x in inputs])),
    ("deltas", "two layers, active", map_result(lambda deltas: deltas[::-1])),
    ("deltas", "width 4", replace_args(dy=lambda dy: dy / len(dy))),
    ("backward", "one weight and one bias", map_result(np.flip)),
    ("backward", "3 x 2 weight matrix", replace_args(dy=np.fliplr)),
    ("backward", "batch size 6", replace_args(dy=lambda dy: dy / len(dy))),
    ("squared_error", "one row with error 3", scale_results(2, 2)),
    ("squared_error", "two rows with error 3", lambda f, n, x, y: (len(x) * f(n, x, y)[0], 0)),
    ("squared_error", "batch size 6", scale_results(1, 6)),
    ("step", "updated in place", lambda f, s, g: f(set_attributes(s, params=+s.params), g)),
    ("step", "three equal gradients", lambda f, s, g: f(set_attributes(s, t=0), g)),
    ("step", "weight_decay=0.5", lambda f, s, g: f(set_attributes(s, weight_decay=0), g)),
    ("fit_curve", "is a constant", replace_args(target=lambda y: np.full_like(y, y.mean()))),
    ("fit_curve", "x²: mean squared error", replace_args(target=np.negative)),
    ("fit_curve", "target |x − 1|", lambda f, x, target: f(x, x[:, 0] ** 2)),
    ("dagger", "not the expert", lambda f, x, e, fit, run, n: f(x, e, fit, lambda _: run(e), n)),
    ("dagger", "the expert's actions", replace_args(expert=lambda expert: np.positive)),
    ("dagger", "fit 2", lambda f, x, e, fit, *a: f(x, e, lambda x, u: fit(x[-2:], u[-2:]), *a)),
    ("dagger", "the returned policies", map_result(lambda policies: policies[1:])),
    ("regularised_reward", "π ≠ b", replace_args(eta=np.negative)),
    ("regularised_reward", "κ = 3, η = 0, uniform", replace_args(kappa=np.negative)),
    ("regularised_reward", "probability 0", lambda f, r, pi, *a: f(r, pi, *a) + 0 * np.log(pi)),
    ("soft_value", "β = 2, one action", lambda f, q, beta: beta * f(q, beta)),
    ("soft_value", "overflows", map_result(lambda v: np.log(np.exp(v)))),
    ("soft_value", "three equal actions", replace_args(beta=1e9)),
    ("soft_q", "only b", replace_args(eta=lambda eta: 1 / eta)),
    ("soft_q", "γ = 0.9", replace_args(gamma=1)),
    ("soft_q", "only V", replace_args(v=np.flip)),
    ("log_soft_policy", "β = 1", map_result(lambda log_pi: log_pi - log_pi.max())),
    ("log_soft_policy", "β = 2", replace_args(beta=1)),
    ("log_soft_policy", "underflows", map_result(lambda log_pi: np.log(np.exp(log_pi)))),
    ("solve", "ln π for one state", map_result(lambda result: (np.exp(result[0]), result[1]))),
    ("solve", "γ = 0.995", replace_args(gamma=lambda gamma: min(gamma, 0.99))),
    ("solve", "Bellman backup", replace_args(eta=0)),
    ("estimate_value", "(0.9, 0.2, 20)", replace_args(termination_probability=0)),
    ("estimate_value", "(0.95, 0.02, 10)", lambda f, gamma, p, n: f(gamma, max(p, 1 / n), n)),
    ("estimate_value", "(0.9, 0.1, 2)", lambda f, gamma, p, n: f(gamma, p * (n > 2), n)),
    ("maxent_irl", "equal to the learner's μ:", replace_args(mu_expert=lambda mu: mu / 0.4)),
    ("maxent_irl", "μ + (1, −2)", replace_args(rate=np.negative)),
    ("maxent_irl", "updates=60", replace_args(updates=lambda count: min(count, 1))),
    ("logistic_loss", "expert row, D = 3/4", replace_args(logit=np.negative)),
    ("logistic_loss", "weights 2 and 3", replace_args(expert=np.sign, learner=np.sign)),
    ("logistic_loss", "overflows", replace_args(logit=lambda logit: logit.clip(-30, 30))),
    ("logistic_loss", "six rows", scale_results(1, -1)),
    ("balanced_loss", "2 rows, D = 1/2", scale_results(2, 2)),
    ("balanced_loss", "D = 3/4 (expert)", replace_args(logit=np.flip)),
    ("balanced_loss", "2 expert rows", replace_args(logit=lambda y: np.r_[y[::2], y[1::2]])),
    ("density_ratio_loss", "g = 0", scale_results(2, 2)),
    ("density_ratio_loss", "g = ±ln 3", replace_args(x=np.flipud)),
    ("density_ratio_loss", "a hidden layer", scale_results(1, 1 / 8)),
    ("gradient_penalty", "no hidden layer", scale_results(1, 0.5)),
    ("gradient_penalty", "six rows", lambda f, net, x: (len(x) * f(net, x)[0], 0)),
    ("gradient_penalty", "value, hidden layers", replace_args(self=remove_biases)),
    ("advantages", "last=[0, 1, 0, 1]", replace_args(last=np.zeros_like)),
    ("advantages", "gamma=0.9", replace_args(gamma=1)),
    ("advantages", "v_next=10", replace_args(v_next=np.zeros_like)),
    ("gail_reward", "D = 1/2", map_result(lambda reward: np.log(-np.expm1(-reward)))),
    ("gail_reward", "±1000", map_result(lambda reward: -np.log(np.exp(-reward)))),
    ("gail_reward", "only on x", lambda f, net, x, u: f(net, u, x)),
    ("policy_log_ratio", "(0, 1, 0)", lambda f, *a: f(*a[:4], a[5], a[4], a[6])),
    ("policy_log_ratio", "(1, 0, 0.9)", replace_args(v_next=np.zeros_like)),
    ("policy_log_ratio", "(0.7, 2, 0.9)", lambda f, *a: f(*a) * (a[4] + a[5])),
    ("state_log_ratio", "x' ≠ x", replace_args(expert=np.transpose, learner=np.transpose)),
    ("state_log_ratio", "x' = x", map_result(np.negative)),
    ("state_log_ratio", "action distributions", lambda f, e, g: f(e[:, :1], g[:, :1])),
    ("discriminator_logit", "(0.7, 2, 0.9)", lambda f, g, *a: f(g / (a[4] + a[5]), *a)),
    ("discriminator_logit", "g = 0", replace_args(log_pi=np.zeros_like)),
    ("discriminator_logit", "the true g", replace_args(g=np.negative)),
    ("inverse_step", "g = 0", lambda f, expert, learner, *a: f(learner, expert, *a)),
    ("inverse_step", "g ≠ 0", replace_args(g=np.zeros_like)),
    ("inverse_step", "learner-only", lambda f, e, learner, *a: f(e, learner * (e > 0), *a)),
    ("reward_loss", "parameters of r", scale_results(1, 2.7, 1)),
    ("reward_loss", "parameters of V", scale_results(1, 1, -1)),
    ("reward_loss", "only V(x)", replace_args(batch=lambda b: b._replace(x_next=b.x))),
    ("compute_n_step_targets", "terminal_reward=-10", replace_args(terminal_rewards=0)),
    ("compute_n_step_targets", "n_step_return, n=3", replace_args(n=1)),
    ("compute_n_step_targets", "discount, n=1", replace_args(batch=terminate_at_truncations)),
    ("q_tilde", "[0.9, 0.5]", replace_args(targets=lambda t: t._replace(x_bootstrap=t.x))),
    ("q_tilde", "[0.0, 0.0]", replace_args(targets=lambda t: t._replace(discount=0.9))),
    ("q_tilde", "got (2, 1)", map_result(np.vstack)),
    ("v_tilde", "κ = 0, η = 2", replace_args(eta=np.negative)),
    ("v_tilde", "κ = 0, η = 2", lambda f, q0, h, kl, kappa, eta: f(q0, h, kl, kappa + eta, eta)),
    ("v_tilde", "κ = 0.7, η = 0", replace_args(kappa=np.negative)),
    ("policy_kl", "three states", lambda f, logits, q, beta: (len(q) * f(logits, q, beta)[0], 0)),
    ("policy_kl", "the logits", scale_results(1, 5)),
    ("policy_kl", "β = 2", replace_args(beta=1)),
    ("categorical_objective", "κ = 2, η = 3", replace_args(eta=0, kappa=1)),
    ("categorical_objective", "Q0 = [0.  1.1]", replace_args(critic=lambda q: lambda u: q(0 * u))),
    ("categorical_objective", "uniform π", map_result(lambda r: (r[0], (r[1][0] / 2, r[1][1])))),
    ("gaussian_objective", "noise=1", replace_args(noise=np.zeros_like)),
    ("gaussian_objective", "b_mean=0.2", replace_args(b_head=np.zeros_like)),
    ("gaussian_objective", "κ = 2", replace_args(kappa=np.negative)),
    ("gaussian_objective", "zero noise", map_result(lambda r: (r[0], (r[1][0], r[1][1] / 4)))),
    ("update_q", "v_target = 4", lambda f, s, batch: f(set_attributes(s, v_target=s.v), batch)),
    ("update_q", "Q after 200", replace_args(self=deepcopy)),
    ("update_q", "the loss", map_result(lambda loss: 2 * loss)),
    ("update_v", "v after one step", replace_args(value=np.negative)),
    ("update_v", "v_target with", lambda f, s, *a: f(set_attributes(copy(s), v_target=s.v), *a)),
    ("update_v", "the returned loss", map_result(lambda loss: None)),
    ("update_policy", "η = 0.3", lambda f, s, *a: f(set_attributes(copy(s), b=s.policy), *a)),
    ("update_policy", "expert_count=32", replace_args(expert_count=0)),
    ("update_policy", "the shape of", map_result(np.mean)),
    ("update_policy", "is the noise", lambda f, s, *a: f(set_attributes(s, rng=ZERO_NOISE), *a)),
    ("update_b", "b from 0", lambda f, s: set_attributes(s, b=s.policy.copy())),
    ("update_b", "b from 0", replace_args(self=deepcopy)),
    ("update_b", "b from 0", lambda f, s: (f(s), f(s))),
    ("imitate", "D at x", map_rewards(lambda r, x, expert: np.exp(-abs(x - expert.mean()))[:, 0])),
    ("imitate", "D at x", map_rewards(lambda r, x, expert: np.exp(-abs(x - expert.T).min(1)))),
    ("imitate", "D at x", map_rewards(lambda r, *_: logit(r))),
    ("imitate", "D at x", map_rewards(lambda r, *_: 1 - r)),
    ("imitate", "under the gradient penalty", remove_penalty),
    ("discounted_visits", "gamma=1.0", replace_args(gamma=lambda gamma: 1 - gamma)),
    ("discounted_visits", "[[0, 1, 1]]", replace_args(demos=lambda d: [*map(np.unique, d)])),
    ("discounted_visits", "[3]]", lambda f, demos, *a: len(demos) * f(demos, *a)),
    ("violation", "margin=-1", map_result(lambda result: (max(0, result[0]), result[1]))),
    ("violation", "loss=[2, 0, 0]", replace_args(loss=np.zeros_like)),
    ("violation", "gradient, expert path", scale_results(1, -1)),
    ("hinge", "with h = [3, 5]: expected", lambda f, c, r: (len(c) * f(c, r)[0], f(c, r)[1])),
    ("hinge", "gradient, constraints with h = [-2]", map_result(lambda r: (r[0], [1, 0, -1]))),
    ("hinge", "h = [3, 5]", replace_args(constraints=lambda constraints: constraints[:1])),
    ("subgradient_step", "k=2", lambda f, w, *a: w + f(0 * w, *a)),
    ("subgradient_step", "lam=0.3", replace_args(lam=1)),
    ("subgradient_step", "k=1", replace_args(k=lambda k: k + 1)),
    ("descend", "w with permuted", replace_args(phi=lambda phi: np.eye(3))),
    ("descend", "reward with permuted", map_result(lambda fit: replace(fit, reward=fit.w))),
    ("descend", "objective − gap", map_result(lambda fit: replace(fit, gap=fit.objective))),
]
