import numpy as np

import baselines
import eril
from course.checks.hints import expect_close, expect_gradient, expect_loss
from course.checks.inputs import make_linear_net, make_random_net, sample_normal
from course.source import load_module

LN2, LN3, LN4 = np.log([2, 3, 4])


def test_logistic_loss():
    for rows, expected, case in [  # a row is (logit, expert weight, learner weight)
        ([(0, 1, 0)], LN2, "one expert row, D = 1/2"),
        ([(0, 2, 0), (0, 0, 3)], 5 * LN2, "two rows with weights 2 and 3, D = 1/2"),
        ([(LN3, 1, 0)], LN4 - LN3, "one expert row, D = 3/4"),
        ([(LN3, 0, 1)], LN4, "one learner row, D = 3/4"),
    ]:
        expect_loss(eril.logistic_loss(*np.array(rows, float).T), expected, case)
    logit, weights = 3 * sample_normal(6), abs(sample_normal(2, 6, seed=2))
    expect_gradient(lambda: eril.logistic_loss(logit, *weights), logit, "six rows")
    result = eril.logistic_loss(np.array([-1000.0, 1000]), *np.eye(2))
    expect_loss(result, 2000, "logits of ±1000, where exp overflows", gradient=[-1, 1])


def test_balanced_loss():
    logit = np.array([LN3, -LN3])
    expect_loss(eril.balanced_loss(np.zeros(2)), LN2, "2 rows, D = 1/2")
    expect_loss(eril.balanced_loss(np.zeros(6)), LN2, "6 rows, D = 1/2")
    expect_loss(eril.balanced_loss(logit), LN4 - LN3, "D = 3/4 (expert) and 1/4 (learner)")
    expect_loss(eril.balanced_loss(logit.repeat(2)), LN4 - LN3, "2 expert rows, 2 learner rows")
    logit = sample_normal(6)
    expect_gradient(lambda: eril.balanced_loss(logit), logit, "six rows")


def test_density_ratio_loss():
    x = np.array([[1.0], [-1.0]])
    expect_loss(eril.density_ratio_loss(make_linear_net(0), x), LN2, "g = 0")
    expect_loss(eril.density_ratio_loss(make_linear_net(LN3), x), LN4 - LN3, "g = ±ln 3")
    net, x = make_random_net(3, 5, 1), sample_normal(8, 3)
    expect_gradient(lambda: eril.density_ratio_loss(net, x), net.params, "a hidden layer")


def test_gradient_penalty():
    linear, deep, x = make_linear_net(3, 4), make_random_net(2, 5, 4, 1), sample_normal(6, 2)
    expect_loss(linear.gradient_penalty(x[:1]), 25, "y = 3 x₁ + 4 x₂, one row")
    expect_loss(linear.gradient_penalty(x), 25, "y = 3 x₁ + 4 x₂, six rows")
    dy_dx = np.hstack([(deep(x + h) - deep(x - h)) / 2e-6 for h in 1e-6 * np.eye(2)])
    expect_loss(deep.gradient_penalty(x), np.linalg.norm(dy_dx) ** 2 / 6, "hidden layers")
    expect_gradient(lambda: linear.gradient_penalty(x), linear.params, "no hidden layer")
    expect_gradient(lambda: deep.gradient_penalty(x), deep.params, "hidden layers")


def test_advantages():
    for rewards, last, v, v_next, gamma, lam, expected in [
        ([1, 2], [0, 1], 0, 0, 1, 0, [1, 2]),
        ([1, 2, 4], [0, 0, 1], 0, 0, 1, 1, [7, 6, 4]),
        ([0, 0, 1], [0, 0, 1], 0, 0, 0.9, 1, [0.81, 0.9, 1]),
        ([0, 0, 1], [0, 0, 1], 0, 0, 1, 0.8, [0.64, 0.8, 1]),
        ([1, 2, 4, 8], [0, 1, 0, 1], 0, 0, 1, 1, [3, 2, 12, 8]),
        ([1], [1], 3, 10, 0.9, 1, [7]),
        ([1, 1], [0, 1], 3, 10, 0.9, 0.5, [10.15, 7]),
    ]:
        r, ones = np.array(rewards, float), np.ones(len(rewards))
        actual = baselines.advantages(r, v * ones, v_next * ones, np.array(last) > 0, gamma, lam)
        expect_close(r, rewards, "rewards must not be modified")
        expect_close(actual, expected, f"{rewards=}, {last=}, {v=}, {v_next=}, {gamma=}, {lam=}")


def test_gail_reward():
    gail_reward = load_module("tutorials/06_gail.py").gail_reward
    for net, x, u, expected, case in [
        (make_linear_net(0, 0), [1, 2], [3, 4], [LN2, LN2], "two rows, D = 1/2"),
        (make_linear_net(0, 0, bias=LN3), [1], [2], [LN4], "D = 3/4"),
        (make_linear_net(LN3, 0), [1], [0], [LN4], "D depends only on x"),
        (make_linear_net(0, LN3), [0], [1], [LN4], "D depends only on u"),
        (make_linear_net(1, 0), [1000, -1000], [0, 0], [1000, 0], "logits of ±1000"),
    ]:
        expect_close(gail_reward(net, np.c_[x] * 1.0, np.c_[u] * 1.0), expected, case)
