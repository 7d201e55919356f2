import numpy as np

import mmp_preference as mmp
from course.checks.hints import expect_close, expect_gradient, expect_loss
from course.checks.inputs import sample_normal
from envs.gridworld import Gridworld


def make_problem(slip=0.0):
    """Return a one-step problem from state 1. The expert moves to 2; the alternative is 0."""
    return mmp.Problem(Gridworld(".SG", slip, absorbing=False), [[1, 2]], gamma=1.0)


def test_discounted_visits():
    for demos, gamma, expected in [
        ([[0, 2]], 1.0, [1, 0, 1, 0]),
        ([[0, 1, 2]], 0.9, [1, 0.9, 0.81, 0]),
        ([[0, 1, 1]], 1.0, [1, 2, 0, 0]),
        ([[0, 1, 2], [3]], 0.9, [0.5, 0.45, 0.405, 0.5]),
    ]:
        visits = mmp.discounted_visits([np.array(demo) for demo in demos], 4, gamma)
        expect_close(visits, expected, f"{demos=}, {gamma=}")


def test_violation():
    for reward, loss, margin, h, subgradient in [
        ([4, 0, 1], [0, 0, 0], 0, 3, [1, 0, -1]),
        ([4, 0, 1], [0, 0, 0], 2, 5, [1, 0, -1]),
        ([4, 0, 1], [2, 0, 0], 0, 5, [1, 0, -1]),
        ([1, 0, 2], [3, 0, 0], 0, 2, [1, 0, -1]),
        ([1, 0, 2], [0, 0, 3], 0, 3, [0, 0, 0]),
        ([1, 0, 2], [0, 0, 0], -1, -1, [0, 0, 0]),
    ]:
        result = mmp.violation(make_problem(), *np.array([reward, loss], float), margin)
        expect_loss(result, h, f"expert path 1 → 2, {reward=}, {loss=}, {margin=}", subgradient)
    problem, reward = make_problem(slip=0.3), sample_normal(3)
    expect_gradient(lambda: mmp.violation(problem, reward, np.ones(3), 1), reward, "slip=0.3")


def test_hinge():
    for violations, value, subgradient in [
        ([3], 3, [1, 0, -1]),
        ([-2], 0, [0, 0, 0]),
        ([3, 5], 4, [1, 0, -1]),
        ([3, -2], 1.5, [0.5, 0, -0.5]),
    ]:
        constraints = [(make_problem(), np.zeros(3), h - 3) for h in violations]
        result = mmp.hinge(constraints, np.array([4.0, 0, 1]))
        expect_loss(result, value, f"constraints with h = {violations}", subgradient)


def test_subgradient_step():
    """From any initial w, step k gives the mean of the first k subgradients, divided by −λ."""
    subgradients = sample_normal(4, 3)
    for initial_w, lam in [(0.0, 1), (0.0, 0.3), (2.0, 0.3)]:
        w = np.full(3, initial_w)
        for k, subgradient in enumerate(subgradients, 1):
            w = mmp.subgradient_step(w, subgradient, lam, k)
            expect_close(w, subgradients[:k].mean(axis=0) / -lam, f"{k=}, {lam=}, {initial_w=}")


def test_descend():
    """The alternative has a loss of 2, so the expert's reward must exceed its by 2 + margin."""
    mixed_phi = np.array([[0, 1, 0], [0, 0, 1], [2, 0, 0.0]])
    for phi, lam, margin, w, objective, is_satisfied, features in [
        (np.eye(3), 4, 0, [-0.25, 0, 0.25], 1.75, False, "one-hot"),
        (mixed_phi, 5, 0, [0.4, -0.2, 0], 1.5, False, "permuted and scaled"),
        (mixed_phi[:, :2], 0.5, 0, [0.8, -0.4], 0.2, True, "two"),
        (np.eye(3), 0.5, -0.5, [-0.75, 0, 0.75], 0.28, True, "one-hot"),
    ]:
        fit = mmp.descend([(make_problem(), np.array([2.0, 0, 0]), margin)], phi, lam, 400)
        case = f"with {features} features, {lam=}, {margin=}"
        expect_close(fit.w, w, f"w {case}", atol=0.03)
        expect_close(fit.reward, phi @ fit.w, f"reward {case}")
        expect_close(fit.objective, objective, f"objective {case}", atol=0.03)
        expect_close(fit.objective - fit.gap, objective, f"objective − gap {case}", atol=0.02)
        expect_close(fit.margin_mattered, is_satisfied, f"margin_mattered {case}")
