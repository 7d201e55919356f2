import numpy as np
from scipy import optimize

import eril
from course.checks.hints import expect_close, expect_true, expect_tuple
from course.checks.inputs import sample_normal
from course.source import load_module

LN2, LN3 = np.log([2, 3])
P = np.random.default_rng(0).dirichlet(np.ones(4), (4, 3))  # dynamics of 4 states and 3 actions


def test_regularised_reward():
    for pi, kappa, eta, bonus, case in [
        ([[0.5, 0.5]], 0, 0, 0, "uniform π"),
        ([[0.5, 0.5]], 3, 0, 3 * LN2, "uniform π"),
        ([[0.2, 0.8]], 0, 2, 0, "π = b"),
        ([[0.5, 0.5]], 0, 2, -np.log(1.25**2), "π ≠ b"),
        ([[0, 1.0]], 3, 2, np.log(0.8**2), "an action of probability 0"),
        ([[0.5, 0.5], [1, 0]], 3, 0, [[3 * LN2], [0]], "two states with different π"),
    ]:
        r, b = np.tile([1.0, 2.0], (len(pi), 1)), np.tile([0.2, 0.8], (len(pi), 1))
        actual = eril.regularised_reward(r.copy(), np.array(pi), np.log(b), kappa, eta)
        expect_close(actual, r + bonus, f"κ = {kappa}, η = {eta}, {case}")


def test_soft_value():
    for q, beta, expected, case in [
        ([[3]], 1, [3], "one action"),
        ([[0, 0, 0]], 1, [LN3], "three equal actions"),
        ([[3]], 2, [3], "one action"),
        ([[0, LN3 / 2], [5, 5], [-1, -1]], 2, [LN2, 5 + LN2 / 2, LN2 / 2 - 1], "three states"),
        ([[1000, 0], [-1000, -2000]], 2, [1000, -1000], "Q = ±1000, where exp overflows"),
    ]:
        expect_close(eril.soft_value(np.array(q, float), beta), expected, f"β = {beta}, {case}")


def test_soft_q():
    r, log_b = np.array([[1.0, 2], [3, 4]]), np.log([[0.25, 0.75], [0.5, 0.5]])
    p, v = np.array([[[1, 0], [0.5, 0.5]], [[0, 1], [0.25, 0.75]]]), np.array([10.0, 50])
    expect_close(eril.soft_q(r, 0 * log_b, p, 0 * v, 1, 1), r, "only r")
    expect_close(eril.soft_q(0 * r, 0 * log_b, p, v, 1, 1), [[10, 30], [50, 40]], "only V, γ = 1")
    expect_close(eril.soft_q(r, 0 * log_b, p, v, 1, 0.9), [[10, 29], [48, 40]], "r and V, γ = 0.9")
    expect_close(eril.soft_q(0 * r, log_b, p, 0 * v, 2, 0.9), 2 * log_b, "only b, η = 2")


def test_log_soft_policy():
    q = np.array([[0, LN3]])
    expect_close(eril.log_soft_policy(q, 1), np.log([[0.25, 0.75]]), "ln π of one state, β = 1")
    expect_close(eril.log_soft_policy(q, 2), np.log([[0.1, 0.9]]), "ln π of one state, β = 2")
    pi = np.exp(eril.log_soft_policy(sample_normal(3, 3), 2))
    expect_close(pi.sum(axis=-1), np.ones(3), "the sum of π in each of three states")
    expect_close(eril.log_soft_policy(q + [0, 900], 1), [[-900 - LN3, 0]], "π underflows to 0")


def test_solve():
    for kappa, eta, gamma in [(1, 0, 0), (2, 3, 0), (1, 0, 0.5), (1, 0, 0.995)]:
        mdp = (np.ones((1, 1)), np.full((1, 2), -LN2), np.ones((1, 2, 1)))
        log_pi, v = expect_tuple(eril.solve(*mdp, kappa, eta, gamma), "ln π", "V")
        case = f"one state, two actions, r = 1, κ = {kappa}, η = {eta}, γ = {gamma}"
        expect_close(log_pi, [[-LN2, -LN2]], f"ln π for {case}")
        expect_close(v, [(1 + kappa * LN2) / (1 - gamma)], f"V for {case}", atol=1e-5)

    def evaluate_eq_2(pi):
        return eril.bellman_backup(eril.regularised_reward(r, pi, log_b, 0.7, 2), pi, P, v, 0.9)

    rng = np.random.default_rng(1)
    r, log_b = sample_normal(4, 3), np.log(rng.dirichlet(np.ones(3), 4))
    log_pi, v = eril.solve(r, log_b, P, 0.7, 2, 0.9)
    expect_close(np.exp(log_pi).sum(axis=1), np.ones(4), "the sum of π in each state")
    expect_close(v, evaluate_eq_2(np.exp(log_pi)), "V against the Bellman backup of π (Eq. 2)")
    for other_pi in rng.dirichlet(np.ones(3), (20, 4)):
        perturbed_v = evaluate_eq_2(0.99 * np.exp(log_pi) + 0.01 * other_pi)
        expect_true((perturbed_v <= v + 1e-7).all(), "π does not maximise Eq. 2")


def test_estimate_value():
    estimate_value = load_module("tutorials/bugs/conveyor.py").estimate_value
    for *args, atol in [
        (0.5, 0, 1000, 0.1),
        (0.9, 0.2, 20, 0.5),
        (0.95, 0.02, 10, 1),
        (0.9, 0.1, 2, 0.5),
    ]:
        expected = 1 / (1 - args[0] * (1 - args[1]))
        expect_close(estimate_value(*args), expected, f"estimate_value{tuple(args)}", atol)


def test_maxent_irl():
    """The oracle for μ is the finite-difference gradient of the soft value with respect to w."""
    start, features, gamma = np.array([0.7, 0.1, 0.1, 0.1]), 2 * sample_normal(4, 2), 0.6

    def compute_value(w):
        return start @ eril.solve((features @ w)[:, None], np.zeros((4, 3)), P, 1, 0, gamma)[1]

    maxent_irl = load_module("tutorials/04_maxent_irl.py").maxent_irl
    mu_0, mu_1 = (optimize.approx_fprime(w, compute_value, 1e-6) for w in ([0.0, 0], [0.5, -0.3]))
    for mu_expert, updates, rate, expected, case in [
        (mu_0, 0, 1, [0, 0], "the initial value"),
        (mu_0, 1, 1, [0, 0], "mu_expert equal to the learner's μ"),
        (mu_0 + [1, -2], 1, 0.5, [0.5, -1], "mu_expert equal to the learner's μ + (1, −2)"),
        (mu_1, 60, 2.5, [0.5, -0.3], "an expert that is soft-optimal for w = (0.5, −0.3)"),
    ]:
        w = maxent_irl(P, start, features, mu_expert, gamma, updates, rate)
        expect_close(w, expected, f"w with {updates=}, {rate=}, {case}", atol=0.02)
