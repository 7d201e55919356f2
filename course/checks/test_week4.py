import numpy as np

import eril
from course.checks.hints import expect_close, expect_gradient, expect_tuple
from course.checks.inputs import make_linear_net, make_random_net, sample_normal
from envs.transitions import Batch

LN3 = np.log(3)
R, START = np.array([0.0, 1, -1, 2]), np.full(4, 0.25)
X, U = np.divmod(np.arange(12), 3)  # every state-action pair
X_NEXT = (X + np.array([0, 1, -1])[U]) % 4  # a cycle of 4 states; the actions are 0, +1 and −1
P = np.eye(4)[X_NEXT].reshape(4, 3, 4)
LOG_PI = np.log([[0.2, 0.3, 0.5], [0.6, 0.2, 0.2], [0.1, 0.7, 0.2], [0.3, 0.3, 0.4]])  # ln πG
SETTINGS = [(0, 1, 0), (1, 0, 0), (1, 0, 0.9), (0.5, 0.5, 0.9), (0.7, 2, 0.9)]  # κ, η, γ


def test_policy_log_ratio():
    """The oracle is the log-ratio of the soft-optimal policy whose baseline policy is πG."""
    for setting in SETTINGS:
        log_pi_expert, v = eril.solve(R[:, None], LOG_PI, P, *setting)
        ratio = eril.policy_log_ratio(R[X], v[X], v[X_NEXT], LOG_PI[X, U], *setting)
        expect_close(ratio, (log_pi_expert - LOG_PI)[X, U], f"(κ, η, γ) = {setting}")


def test_state_log_ratio():
    expert, learner = np.array([[[[0.6, 0]], [[0, 0.4]]], [[[0.2, 0]], [[0, 0.8]]]]) + 1e-12
    for occupancies, case in [
        ((expert, learner), "x' = x in every transition"),
        ((expert[:, :, ::-1], learner[:, :, ::-1]), "x' ≠ x in every transition"),
        ((expert * [[0.9], [0.1]], learner * [[0.3], [0.7]]), "different action distributions"),
    ]:
        expect_close(eril.state_log_ratio(*occupancies), np.log([3, 0.5]), case)


def test_discriminator_logit():
    """With the true r, V and g, the logit is the log-ratio of the occupancy measures."""
    for setting in SETTINGS:
        log_pi_expert, v = eril.solve(R[:, None], LOG_PI, P, *setting)
        args = (R[X], v[X], v[X_NEXT], LOG_PI[X, U], *setting)
        logit = eril.discriminator_logit(np.zeros(12), *args)
        expect_close(logit, (log_pi_expert - LOG_PI)[X, U], f"g = 0, (κ, η, γ) = {setting}")
        expert, learner = (eril.occupancy(P, START, pi, 0.9) for pi in (log_pi_expert, LOG_PI))
        logit = eril.discriminator_logit(eril.state_log_ratio(expert, learner)[X], *args)
        expected = np.log(expert[X, U, X_NEXT] / learner[X, U, X_NEXT])
        expect_close(logit, expected, f"the true g, (κ, η, γ) = {setting}")


def test_inverse_step():
    def check_reward(expert, learner, g, expected, case):
        r = eril.inverse_step(expert, learner, g, LOG_PI, *setting)
        expect_close(np.shape(r), [4], "the shape of r, for 4 states")
        expect_close(r - r[0], expected, f"r − r[0], (κ, η, γ) = {setting}, {case}", atol=1e-3)

    learner = np.exp(LOG_PI)[:, :, None] * P / 4  # both state distributions are uniform, so g = 0
    for setting in SETTINGS[2:]:
        expert = np.exp(eril.solve(R[:, None], LOG_PI, P, *setting)[0])[:, :, None] * P / 4
        check_reward(expert, learner, np.zeros(4), R, "g = 0")
    g = np.array([0.5, -1, 0, 0.3])
    expert = expert * np.exp(g)[:, None, None]
    check_reward(expert, learner, g, R, "g ≠ 0")
    check_reward(expert, learner, g + 8, R, "g offset by 8, so an undamped Newton step diverges")

    p = 0.6 * P + 0.1  # no r fits exactly, so the expected values minimise the logistic loss
    log_pi_expert, _ = eril.solve(R[:, None], LOG_PI, p, *setting)
    expert, learner = (eril.occupancy(p, START, pi, 0.9) for pi in (log_pi_expert, LOG_PI))
    check_reward(expert, learner, g, [0, 4.22676, 0.85719, 1.20354], "stochastic dynamics")
    check_reward(expert * P, learner, g, [0, 5.03729, 0.49532, 2.53622], "learner-only transitions")


def test_reward_loss():
    """In each case, one term makes D = 3/4 on the expert row and 1/4 on the learner row."""
    sign, zero = np.array([1.0, -1.0]), np.zeros(2)

    def check_term(term, r=0, v=0, g=zero, log_pi=zero, x=zero, x_next=zero):
        batch, nets = (
            Batch(x[:, None], None, x_next[:, None], zero > 0),
            map(make_linear_net, (r, v)),
        )
        result = eril.reward_loss(*nets, g, log_pi, batch, 0.5, 1.5, 0.8)
        loss, _, _ = expect_tuple(result, "loss", "gradient of r", "gradient of V")
        expect_close(loss, np.log(4 / 3), f"the loss when only {term} is non-zero")

    check_term("g", g=LN3 * sign)
    check_term("ln πG", log_pi=-4 * LN3 * sign)
    check_term("r(x)", r=2 * LN3, x=sign)
    check_term("V(x)", v=-2 * LN3, x=sign)
    check_term("V(x')", v=2.5 * LN3, x_next=sign)

    r, v = make_random_net(3, 6, 1), make_random_net(3, 6, 1, seed=5)
    x, x_next = sample_normal(2, 8, 3)
    args = (r, v, *sample_normal(2, 8), Batch(x, None, x_next, np.zeros(8, bool)), 0.7, 2, 0.9)
    expect_gradient(lambda: eril.reward_loss(*args)[:2], r.params, "the parameters of r")
    expect_gradient(lambda: eril.reward_loss(*args)[::2], v.params, "the parameters of V")
