"""The paper as printed, on tables."""

import numpy as np
import pytest
from scipy import optimize, special

import eril
from envs.storage import InputError

KAPPA, ETA, GAMMA = 1, 10, 0.9  # the paper's κ and η


def random_task(rng, states=8, actions=3, slip=0.0, kappa=KAPPA):
    """Action 0 stays, and action 1 goes round a ring. Returns p, start, ln πE and its r."""
    successors = rng.integers(states, size=(states, actions))
    successors[:, 0], successors[:, 1] = np.arange(states), np.roll(np.arange(states), 1)
    p, r = np.eye(states)[successors], rng.normal(size=states)
    p = (1 - slip) * p + slip * p.mean(axis=1, keepdims=True)
    q = np.zeros((states, actions))
    for _ in range(400):  # soft Q-learning, sharing nothing with `eril`
        q = r[:, None] + GAMMA * p @ (kappa * special.logsumexp(q / kappa, axis=1))
    return p, rng.dirichlet(np.ones(states)), special.log_softmax(q / kappa, axis=1), r


@pytest.mark.parametrize("states, actions, kappa, eta", [(8, 3, 1, 10), (25, 4, 0.4, 1)])
def test_one_round_gives_the_expert_and_two_its_reward(rng, states, actions, kappa, eta):
    p, start, expert, true_r = random_task(rng, states, actions, kappa=kappa)
    for rounds in (1, 2, 3):
        log_pi, r = eril.exact(p, start, expert, kappa, eta, GAMMA, rounds)
        np.testing.assert_allclose(log_pi, expert, atol=1e-6)
        # The first round's baseline is uniform, so its r has to overcome η as well as κ.
        scale = (kappa + eta) / kappa if rounds == 1 else 1
        assert np.ptp(r - scale * true_r) < 1e-6


def test_without_g_it_finds_neither(rng):
    p, start, expert, true_r = random_task(rng)
    for rounds in (1, 2, 3):
        log_pi, r = eril.exact(p, start, expert, KAPPA, ETA, GAMMA, rounds, use_g=False)
        assert abs(log_pi - expert).max() > 0.1 and np.ptp(r - true_r) > 0.1


def test_under_stochastic_dynamics_the_sampled_next_state_biases_a_round(rng):
    p, start, expert, _ = random_task(rng, slip=0.3)
    errors = [
        abs(np.exp(eril.exact(p, start, expert, KAPPA, ETA, GAMMA, n)[0]) - np.exp(expert)).max()
        for n in (1, 20)
    ]
    assert errors[0] > 0.01 and errors[1] < errors[0]


def test_occupancy_is_the_discounted_sum_over_time(rng):
    p, state_distribution, log_pi, _ = random_task(rng, slip=0.3)
    claimed, total = eril.occupancy(p, state_distribution, log_pi, GAMMA), 0
    for t in range(300):
        joint = np.einsum("x,xu,xuy->xuy", state_distribution, np.exp(log_pi), p)
        total, state_distribution = total + (1 - GAMMA) * GAMMA**t * joint, joint.sum(axis=(0, 1))
    np.testing.assert_allclose(claimed, total, atol=1e-12)


def test_inverse_step_agrees_with_a_general_minimiser(rng):
    """Under slip no r and V fit exactly, so this is a real regression."""
    p, start, log_pi_expert, _ = random_task(rng, states=4, slip=0.3)
    log_pi = np.log(rng.dirichlet(3 * np.ones(3), 4))
    expert, learner = (eril.occupancy(p, start, each, GAMMA) for each in (log_pi_expert, log_pi))
    g = eril.state_log_ratio(expert, learner)

    def minus_j(z):
        r, v = z[:4], z[4:]
        f = (r + 3 * g - v)[:, None, None] + GAMMA * v
        d = np.exp(f / 3) / (np.exp(f / 3) + np.exp(log_pi / 3)[:, :, None])
        return -(expert * np.log(d) + learner * np.log(1 - d)).sum()

    best = optimize.minimize(minus_j, np.zeros(8), jac="3-point", options={"gtol": 1e-10}).x
    assert np.ptp(eril.inverse_step(expert, learner, g, log_pi, 1, 2, GAMMA) - best[:4]) < 1e-3


def test_more_samples_come_closer(rng):
    p, start, expert, _ = random_task(rng)
    errors = []
    for samples in (100, 1_000_000):
        log_pi, _ = eril.exact(p, start, expert, KAPPA, ETA, GAMMA, 3, samples=samples)
        errors.append(abs(np.exp(log_pi) - np.exp(expert)).max())
    assert errors[1] < 0.03 < errors[0]


def test_an_expert_who_never_visits_some_states():
    p = np.eye(3)[[[0, 1], [1, 0], [2, 0]]]  # nothing leads to state 2
    with np.errstate(divide="ignore"):
        always_stays = np.log([[1.0, 0]] * 3)
    log_pi, r = eril.exact(p, [1, 0, 0], always_stays, KAPPA, ETA, GAMMA, 2)
    assert np.isfinite(r).all() and np.exp(log_pi[0, 0]) > 0.999


@pytest.mark.parametrize(
    "index, change, message",
    [
        (0, lambda p: p.transpose(1, 0, 2), "p must be"),
        (1, lambda start: 2 * start, "start must hold"),
        (2, np.exp, "log_pi_expert"),
        (5, lambda _: 1, "gamma must"),
    ],
)
def test_bad_tables_get_a_message(rng, index, change, message):
    given = [*random_task(rng)[:3], KAPPA, ETA, GAMMA]
    given[index] = change(given[index])
    with pytest.raises(InputError, match=message):
        eril.exact(*given, rounds=1)
