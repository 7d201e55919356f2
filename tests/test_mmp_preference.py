import itertools
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from conftest import ROOT
from scipy import optimize
from test_gridworld import make_dense_transitions

import mmp_preference as mmp
from benchmarks import maps
from envs import gridworld, routes, terrain
from envs.gridworld import Gridworld
from envs.storage import InputError
from mmp_preference import Config, Problem
from nets import MLP, check_gradient

TINY = "...G\n....\n....\n....\n"
DEMOS = [[0, 1, 5, 6], [12, 13, 14, 15], [3, 7, 11, 15]]
UPPER_LOSS = (np.arange(16) // 4 > np.arange(16) % 4) * 1.0
POND = "S.~~.G\n..~~..\n......\n"


def make_map_config(**changes):
    return Config(**mmp.FOR_MAPS | changes)


def make_tiny_problem(features=None):
    world = Gridworld(TINY, absorbing=False)
    return Problem(world, DEMOS, 0.9, features, start=world.start)


def solve_eq_4(loss, features, margin=3):
    """Eq. 4 as a quadratic programme in w and V_0..V_3, with no planner."""
    p, k = make_dense_transitions(TINY, 0.3, False), features.shape[1]
    mu_expert = sum(0.9**t * features[s] for demo in DEMOS for t, s in enumerate(demo)) / 3
    unknowns = np.eye(k + 64)
    w, v = unknowns[:k], unknowns[k:].reshape(4, 16, -1)
    rows = [v[3] - features @ w]
    rows += [v[t] - features @ w - 0.9 * p[a] @ v[t + 1] for t in range(3) for a in range(4)]
    a = np.vstack([*rows, mu_expert @ w - v[0].mean(axis=0)])
    b = np.append(np.tile(loss, 13), margin)
    start = optimize.linprog(np.zeros(k + 64), -a, -b, bounds=(None, None)).x
    solution = optimize.minimize(
        lambda z: (z[:k] @ z[:k] / 2, z[:k] @ w),
        start,
        jac=True,
        method="SLSQP",
        constraints=optimize.LinearConstraint(a, b),
        options={"ftol": 1e-10, "maxiter": 1000},
    )
    return solution.x[:k]


@pytest.mark.parametrize("margin", [3, -100])  # h is above 0, and below it
def test_violation(rng, margin):
    problem, p = make_tiny_problem(), make_dense_transitions(TINY, 0.3, False)
    reward = rng.normal(size=16)
    values = reward + UPPER_LOSS
    for _ in range(3):
        values = reward + UPPER_LOSS + 0.9 * (p @ values).max(axis=0)
    expert = np.mean([reward[demo] @ 0.9 ** np.arange(4) for demo in DEMOS])
    h, _ = mmp.violation(problem, reward, UPPER_LOSS, margin)
    assert h == pytest.approx(values.mean() + margin - expert), "plan on the reward plus the loss"
    check_gradient(lambda: mmp.violation(problem, reward, UPPER_LOSS, margin), reward)


@pytest.mark.parametrize("tolerance, error", [(0, 0.02), (1e-4, 0.01)], ids=["descend", "cut"])
@pytest.mark.parametrize("is_one_hot", [True, False])
def test_both_solvers_solve_the_quadratic_programme(is_one_hot, tolerance, error):
    rng, features, loss = np.random.default_rng(0), np.eye(16), UPPER_LOSS
    if not is_one_hot:
        features = np.hstack([features + 0.2 * rng.random((16, 16)), rng.random((16, 3))])
        loss = 0.3 * rng.normal(size=16)
    config = Config(lam=0.01, iterations=5000, tolerance=tolerance)
    exact, fit = solve_eq_4(loss, features), mmp.fit(make_tiny_problem(features), loss, config)
    assert np.linalg.norm(fit.w - exact) < error * np.linalg.norm(exact)
    assert fit.objective - fit.gap - 1e-6 <= 0.005 * exact @ exact <= fit.objective + 1e-6
    assert fit.gap < (tolerance or 0.05) * fit.objective and fit.margin_mattered


@pytest.mark.parametrize("by_terrain", [True, False])
def test_growing_margins_match_a_qp_over_all_paths(by_terrain):
    world, margin, lam = Gridworld("..G\n.M.\n.~.", slip=0), 0.5, 0.01
    demos, loss = [[0, 3, 6, 7], [0, 1, 2, 5], [0, 1, 4, 7]], 0.7 * world.disliked
    if by_terrain:  # from here, three steps can reach the goal
        demos = [[3, 6, 7, 4], [3, 0, 1, 2]]
    phi = terrain.features(world) if by_terrain else np.eye(9)
    k, paths = phi.shape[1], []
    for actions in itertools.product(range(4), repeat=3):
        steps = itertools.accumulate(
            actions, lambda s, a: world.successors[a, s], initial=demos[0][0]
        )
        paths.append(np.bincount(list(steps), minlength=9))
    demo_visits = [np.bincount(demo, minlength=9) for demo in demos]
    constraints = [(visits, (visits == 0) & ~world.goal) for visits in demo_visits]
    constraints += [(np.mean(demo_visits, axis=0), cells) for cells in (world.goal, ~world.goal)]
    # The unknowns are w and one slack for each constraint: slack − w·(μ − μ_E) ≥ margin and loss.
    n, a, b = len(constraints), [], []
    for slack, (visits, cells) in zip(np.eye(n), constraints, strict=True):
        for difference in np.unique(paths, axis=0) - visits:
            a.append(np.append(-difference @ phi, slack))
            b.append(difference @ (margin * cells + loss))
    exact = optimize.minimize(
        lambda z: lam * k / margin / 2 * z[:k] @ z[:k] + z[k:].mean(),
        np.append(np.zeros(k), np.full(n, 10)),
        method="SLSQP",
        bounds=[(None, None)] * k + [(0, None)] * n,
        constraints=optimize.LinearConstraint(np.array(a), b),
        options={"ftol": 1e-12},
    )
    config = make_map_config(margin=margin, lam=lam, tolerance=3e-4)
    fit = mmp.fit(Problem(world, demos, features=phi), loss, config)
    assert fit.objective == pytest.approx(exact.fun, rel=3e-4)
    np.testing.assert_allclose(fit.w, exact.x[:k], atol=0.02)


def test_margin_has_no_effect_while_the_constraint_is_violated():
    fits = [mmp.fit(make_tiny_problem(), UPPER_LOSS, Config(margin=m, lam=1)) for m in (3, 10)]
    assert not fits[0].margin_mattered and np.array_equal(fits[0].w, fits[1].w)


def test_feature_matching_finds_the_closest_achievable_point(rng):
    problem = make_tiny_problem()
    distance = 3 / np.linalg.norm(solve_eq_4(np.zeros(16), np.eye(16)))  # M / |w| of Eq. 4
    assert np.linalg.norm(mmp.feature_matching(problem, 0, 999)[0]) == pytest.approx(distance, 0.01)
    problem.mu_expert = sum(map(problem.compute_optimal_occupancy, rng.normal(size=(5, 16)))) / 5
    assert np.linalg.norm(mmp.feature_matching(problem, 0.01, 2000)[1] - problem.mu_expert) <= 0.01


@pytest.mark.parametrize("budget", [0.01, 0.1])
def test_the_budget_is_on_the_frontier_of_the_occupancy_lp(budget):
    world, p, horizon, gamma = Gridworld(POND), make_dense_transitions(POND, 0.3, True), 40, 0.97
    reward, loss = world.goal * 1.0, world.disliked * 1.0
    # The unknowns are the occupancy measure of each (time, action, state).
    outflow, inflow = np.tile(np.eye(18), 4), gamma * p.reshape(72, 18).T
    flow = np.kron(np.eye(horizon + 1), outflow) - np.kron(np.eye(horizon + 1, k=-1), inflow)
    balance = {"A_eq": flow, "b_eq": np.append(world.start, np.zeros(18 * horizon))}
    rewards, losses = (np.tile(each, 4 * (horizon + 1)) for each in (reward, loss))
    best = -optimize.linprog(-rewards, **balance).fun
    random_powers = (np.linalg.matrix_power(gamma * p.mean(axis=0), t) for t in range(horizon + 1))
    min_value = best - budget * (best - world.start @ sum(random_powers) @ reward)

    def compute_visits(weight):
        policy = world.plan(reward - weight * loss, gamma, horizon)
        return world.compute_occupancy(policy, {horizon: world.start}, gamma)

    def compute_min_loss(value):
        return optimize.linprog(losses, [-rewards], [-value], **balance).fun

    weight = mmp.budget_weights(world, reward, loss, [budget], gamma, horizon)[0]
    actual = compute_visits(weight)
    assert reward @ actual >= min_value
    assert loss @ actual == pytest.approx(compute_min_loss(reward @ actual), abs=1e-5)
    # The LP mixes these two policies.
    assert loss @ compute_visits(weight + 3e-3) <= compute_min_loss(min_value) <= loss @ actual


@pytest.mark.filterwarnings("ignore:the routes seem")
def test_demonstrations_of_unequal_length():
    world = Gridworld(POND)
    problem = Problem(world, [[12, 13, 14, 15, 16, 17], [12, 6, 7], [0, 1, 2, 3, 4, 5, 11, 17]])
    occupancy = problem.compute_optimal_occupancy(np.zeros(18))
    assert occupancy.sum() == pytest.approx(problem.expert_visits.sum())
    assert mmp.Outcome.of(mmp.fit(problem).reward, problem).reach > 0.95


@pytest.mark.parametrize(
    "demo, message",
    [([0, 2], "no move"), ([0, 99], "off the map"), ([(0, 0)], "list of states"), ([0], "two")],
)
def test_invalid_demonstration_raises_input_error(demo, message):
    with pytest.raises(InputError, match=message):
        Problem(Gridworld(POND), [demo])


@pytest.mark.parametrize("tolerance, label", [(0, "subgradient descent"), (0.1, "cutting planes")])
def test_progress_is_shown_without_a_terminal(monkeypatch, capsys, tolerance, label):
    monkeypatch.setattr(mmp, "show_progress", partial(mmp.show_progress, delay=0))
    mmp.fit(make_tiny_problem(), None, Config(iterations=3, tolerance=tolerance))
    assert label in capsys.readouterr().err


def test_plan_size_limit(monkeypatch):
    monkeypatch.setattr(gridworld, "MAX_PLAN_SIZE", 100)
    with pytest.raises(InputError, match="exceeds the limit"):
        routes.demonstrate(Gridworld(POND), 10, np.random.default_rng(0))


def test_smaller_margin_strengthens_the_preference():
    world, rng = Gridworld.load("field"), np.random.default_rng(0)
    problem = Problem(world, routes.demonstrate(world, 20, rng), features=terrain.features(world))
    fits = [mmp.fit(problem, world.disliked, make_map_config(margin=m)) for m in (30, 1, 0.1)]
    large, medium, small = (mmp.Outcome.of(fit.reward, problem) for fit in fits)
    assert large.disliked_steps > medium.disliked_steps > small.disliked_steps
    assert small.disliked_steps < large.disliked_steps / 4 and small.reach > 0.95


CLIFF = Gridworld.load("cliff").text.replace("C", "~"), "0,0 UUU RRRRRRRRRRR DDD"
RIVER = ".....\n" * 3 + "..~..\n" * 8 + "S.~.G", "0,0 UUUUUUUUUU RRRR DDDDDDDDDD"


@pytest.mark.parametrize("text, route", [CLIFF, RIVER], ids=["cliff", "river"])
@pytest.mark.parametrize("by_terrain", [True, False])
def test_learner_avoids_the_terrain_that_a_detour_avoids(text, route, by_terrain):
    world = Gridworld(text, slip=0)
    features = terrain.features(world) if by_terrain else None
    problem = Problem(world, routes.read(route, world), features=features)
    outcome = mmp.Outcome.of(mmp.fit(problem, None, make_map_config()).reward, problem)
    assert (outcome.disliked_steps, outcome.reach) == (0, 1)


def test_the_networks_subgradient(rng):
    problem = make_tiny_problem(rng.normal(size=(16, 3)))
    constraints = mmp.growing_margins(problem, UPPER_LOSS, 0.3)
    net = MLP.random((3, 5, 1), rng, np.float64)
    check_gradient(lambda: mmp.compute_network_hinge(constraints, net), net.params)


def test_a_network_learns_the_binaryworld_that_a_linear_reward_cannot():
    best, linear, network = maps.measure_binaryworld(np.random.default_rng(0))
    assert network < linear / 4 and linear > best / 2


def test_demonstrations_are_selected_by_regret():
    world = Gridworld("..~~G\n###.#\n.....", slip=0)
    texts = ["0,2 RRRR", "0,0 RRRUUR", "0,0 RRRUULRR", "3,1 ULRR"]  # on ~ for 2, 1, 3 and 3 steps
    demos = routes.read("\n".join(texts), world)
    selected = mmp.select_demonstrations(Problem(world, demos), world.disliked * 1.0, 0.5).demos
    assert [routes.strip_padding(world, demo).tolist() for demo in selected] == demos[:2]


def test_mujoco_is_never_imported():
    code = "import sys, mmp_preference; sys.exit('mujoco' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0
