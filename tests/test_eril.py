from dataclasses import dataclass, fields, replace

import gymnasium as gym
import numpy as np
import pytest
from conftest import has_same_policy, interrupt_at_checkpoint, random_net, random_policy
from scipy import optimize, special, stats

import eril
from benchmarks import tasks
from envs import control, demos
from envs.transitions import Batch
from nets import MLP, Adam, Checkpointable, Normaliser, check_gradient
from policies import CategoricalPolicy

KAPPA, ETA, GAMMA = 0.7, 2.0, 0.9
BETA = 1 / (KAPPA + ETA)
QUICK = eril.Config(
    steps=600,
    steps_per_epoch=200,
    cloning_steps=50,
    hidden=(16,),
    inverse_hidden=(16,),
    inverse_updates=5,
    batch_size=16,
    eval_episodes=1,
    final_eval_episodes=2,
)


@pytest.fixture
def mdp(rng):
    """A random r, ln b and p over 5 states and 3 actions."""
    r, log_b = rng.normal(size=(5, 3)), np.log(rng.dirichlet(np.ones(3), 5))
    return r, log_b, rng.dirichlet(np.ones(5), (5, 3))


# ---- Eqs. 1-6 ----


def test_eq_1(mdp, rng):
    (r, log_b, _), pi = mdp, rng.dirichlet(np.ones(3), 5)
    bonus = KAPPA * stats.entropy(pi, axis=1) - ETA * stats.entropy(pi, np.exp(log_b), axis=1)
    actual = eril.regularised_reward(r, pi, log_b, KAPPA, ETA)
    assert np.allclose(actual, r + bonus[:, None]), "entropy is a bonus, and the KL a penalty"


def test_eq_3():
    q = np.array([[0, np.log(3) / 2], [1000, 1000]])
    expected = [np.log(4) / 2, 1000 + np.log(2) / 2]
    assert np.allclose(eril.soft_value(q, 2), expected)


def test_eq_4(mdp):
    """Any policy's value, from a linear solve of Eq. 1, must be E_π [Q − (1/β) ln π]."""
    (r, log_b, p), pi = mdp, special.softmax(mdp[0] ** 2, axis=1)
    step_reward = (pi * r).sum(axis=1) + KAPPA * stats.entropy(pi, axis=1)
    step_reward -= ETA * stats.entropy(pi, np.exp(log_b), axis=1)
    v = np.linalg.solve(np.eye(5) - GAMMA * np.einsum("xu,xuy->xy", pi, p), step_reward)
    q = eril.soft_q(r, log_b, p, v, ETA, GAMMA)
    assert np.allclose((pi * (q - np.log(pi) / BETA)).sum(axis=1), v)


def test_eq_5(rng):
    q = rng.normal(size=(3, 3))
    expected = special.log_softmax(BETA * q, axis=1)
    assert np.allclose(eril.log_soft_policy(q, BETA), expected), "each state's row must sum to 1"


def test_eqs_3_to_5_maximise_eq_2(mdp):
    r, log_b, p = mdp
    log_pi, v = eril.solve(r, log_b, p, KAPPA, ETA, GAMMA)

    def backup(logits):
        pi = special.softmax(logits.reshape(5, 3), axis=1)
        r_tilde = eril.regularised_reward(r, pi, log_b, KAPPA, ETA)
        return eril.bellman_backup(r_tilde, pi, p, v, GAMMA)

    best = optimize.minimize(lambda logits: -backup(logits).sum(), np.zeros(15)).x
    np.testing.assert_allclose(backup(best), v, atol=1e-6)
    np.testing.assert_allclose(special.softmax(best.reshape(5, 3), 1), np.exp(log_pi), atol=1e-4)


def test_eq_6(mdp):
    r, log_b, p = mdp
    log_pi, v = eril.solve(r, log_b, p, KAPPA, ETA, GAMMA)
    ratio = eril.policy_log_ratio(r, v[:, None], p @ v, log_b, KAPPA, ETA, GAMMA)
    assert np.allclose(ratio, log_pi - log_b, 0, 1e-10)


def test_eta_0_is_soft_q_learning_and_iterating_b_converges_to_it(mdp):
    r, log_b, p = mdp
    q = np.zeros_like(r)
    for _ in range(400):
        q = r + GAMMA * p @ (KAPPA * special.logsumexp(q / KAPPA, 1))
    optimum = special.log_softmax(q / KAPPA, axis=1)
    np.testing.assert_allclose(eril.solve(r, log_b, p, KAPPA, 0, GAMMA)[0], optimum, atol=1e-10)
    for _ in range(45):
        log_b = eril.solve(r, log_b, p, KAPPA, ETA, GAMMA)[0]
    np.testing.assert_allclose(log_b, optimum, atol=1e-4)


def test_kappa_0_is_dynamic_policy_programming(mdp):
    """Azar et al.'s update of action preferences: Ψ += r + γ E LΨ(x') − LΨ(x)."""
    (r, _, p), psi = mdp, np.zeros((5, 3))
    q = psi.copy()
    for _ in range(20):
        soft_max = ETA * special.logsumexp(psi / ETA, axis=1)
        psi = psi + r + GAMMA * p @ soft_max - soft_max[:, None]
        log_b, v = eril.log_soft_policy(q, 1 / ETA), eril.soft_value(q, 1 / ETA)
        q = eril.soft_q(r, log_b, p, v, ETA, GAMMA)
    np.testing.assert_allclose(q, psi, atol=1e-10)


# ---- The inverse step ----


def test_eq_9_and_its_special_cases(rng):
    g, r, v, v_next, log_pi = rng.normal(size=(5, 8))

    def d(g, kappa=KAPPA, eta=ETA):
        return special.expit(eril.discriminator_logit(g, r, v, v_next, log_pi, kappa, eta, GAMMA))

    f = r + GAMMA * v_next - v
    numerator = np.exp(BETA * (f + g / BETA))
    expected = numerator / (numerator + np.exp(BETA * KAPPA * log_pi))
    assert np.allclose(d(g), expected), "g is already a log-ratio, so β does not scale it"
    airl = np.exp(f) / (np.exp(f) + np.exp(log_pi))
    np.testing.assert_allclose(d(0, kappa=1, eta=0), airl)
    logreg_irl = 1 / (1 + np.exp(-g - r - GAMMA * v_next + v))
    np.testing.assert_allclose(d(g, kappa=0, eta=1), logreg_irl)


def test_logistic_loss(rng):
    logit, (expert, learner) = 3 * rng.normal(size=6), rng.random((2, 6))
    d = stats.bernoulli(special.expit(logit))
    expected = -expert @ d.logpmf(1) - learner @ d.logpmf(0)
    assert eril.logistic_loss(logit, expert, learner)[0] == pytest.approx(expected)
    check_gradient(lambda: eril.logistic_loss(logit, expert, learner), logit)
    assert eril.balanced_loss(np.array([-1e3, 1e3]))[0] == 1e3, "large logits must not overflow"


def test_inverse_gradients(rng):
    r, v = random_net(rng, 3, 6, 1), random_net(rng, 3, 6, 1)
    x, x_next = rng.normal(size=(2, 8, 3))
    given = (*rng.normal(size=(2, 8)), Batch(x, None, x_next, None), KAPPA, ETA, GAMMA)
    check_gradient(lambda: eril.density_ratio_loss(r, x), r.params)
    check_gradient(lambda: eril.reward_loss(r, v, *given)[:2], r.params)
    check_gradient(lambda: eril.reward_loss(r, v, *given)[::2], v.params)


def test_logistic_regression_recovers_a_gaussian_log_ratio(rng):
    net, expert, learner = MLP.random((1, 32, 1), rng), stats.norm(0.5, 0.7), stats.norm(0, 1)
    adam = Adam(net.params, 0.01)
    for t in range(1500):
        adam.rate = 0.01 * (1 - t / 1500)
        x = np.append(rng.normal(0.5, 0.7, 256), rng.normal(0, 1, 256)).astype("f4")
        adam.step(eril.density_ratio_loss(net, x[:, None])[1])
    x = np.linspace(-1, 1.5, 20)
    expected = expert.logpdf(x) - learner.logpdf(x)
    np.testing.assert_allclose(net(x[:, None])[:, 0], expected, atol=0.12)


# ---- The forward step ----


def test_truncations_bootstrap_and_terminations_are_absorbing():
    # Two episodes of two steps: the first is truncated, and the second terminates.
    x = np.array([[0.0], [1], [10], [11]])
    batch = Batch(x, x, x + 1, np.array([False, False, False, True]))
    rewards, terminal_rewards = np.array([1.0, 2, 4, 8]), np.array([-50.0])
    one = eril.compute_n_step_targets(batch, rewards, terminal_rewards, 0.5, n=1)
    assert one.discount.tolist() == [0.5, 0.5, 0.5, 0]
    assert one.n_step_return.tolist() == [1, 2, 4, 8 - 50]
    three = eril.compute_n_step_targets(batch, rewards, terminal_rewards, 0.5, n=3)
    assert three.n_step_return.tolist() == [2, 2, 4 + 4 - 25, 8 - 50]
    assert three.discount.tolist() == [0.25, 0.5, 0, 0]
    assert three.x_bootstrap[:2, 0].tolist() == [2, 2]


def compute_sine_q(u):
    return np.sin(u).sum(axis=-1), np.cos(u)


def test_eq_10_for_a_gaussian(rng):
    (head, b_head), noise = rng.normal(size=(2, 30, 4)), rng.normal(size=(30, 2))
    arguments = head, b_head, compute_sine_q, noise, KAPPA, ETA
    check_gradient(lambda: eril.gaussian_objective(*arguments)[1], head)


def test_the_target_of_v_is_the_papers_expectation(rng):
    """E_π [Q − (1/β) ln π], with Q = Q0 + η ln b, by sampling."""
    policy, (head, b_head) = random_policy("gaussian", rng), 0.3 * rng.normal(size=(2, 1, 4))
    u, noise = policy.sample(head.repeat(100_000, 0), rng), rng.normal(size=(100_000, 2))
    q = compute_sine_q(u)[0] + ETA * policy.log_prob(b_head, u)[0]
    paper = q - policy.log_prob(head, u)[0] / BETA
    ours, _ = eril.gaussian_objective(head, b_head, compute_sine_q, noise, KAPPA, ETA)
    assert ours.mean() == pytest.approx(paper.mean(), abs=5 * stats.sem(paper))


def test_eq_10_for_discrete_actions(rng):
    head, b_head, q0 = rng.normal(size=(3, 5, 4))
    arguments = b_head, lambda u: (q0 @ u, q0), KAPPA, ETA
    check_gradient(lambda: eril.categorical_objective(head, *arguments)[1], head)
    q = q0 + ETA * special.log_softmax(b_head, axis=1)
    value, loss = eril.categorical_objective(BETA * q, *arguments)
    np.testing.assert_allclose(np.exp(BETA * value), np.exp(BETA * q).sum(axis=1))
    assert loss[0] == pytest.approx(0, abs=1e-12)


def test_q_is_differentiated_in_u_and_pulls_it_back_into_bounds(rng):
    x, u = rng.normal(size=(30, 3)), rng.normal(size=(30, 2))
    policy = random_policy("gaussian", rng)
    learner = eril.Learner(policy, Batch(x, u, x, None), QUICK, rng)
    learner.q = random_net(rng, 5, 6, 1)

    def compute_objective():
        q0, dq_du = learner.evaluate_q(x, policy.net(x), u)
        return q0.sum() - ((u - u.clip(-1, 1)) ** 2).sum() / 2, dq_du

    check_gradient(compute_objective, u)


def make_corridor_learner(rng, **settings):
    """Three states in a row. Action 0 stays, and action 1 advances, from the last to a terminal."""
    states, moves = np.tile(np.arange(3).repeat(2), 2), np.tile([0, 1], 6)
    one_hot = np.eye(4, dtype="f4")
    batch = Batch(one_hot[states], one_hot[moves, :2], one_hot[states + moves], states + moves == 3)
    normaliser = Normaliser(np.zeros(4), np.ones(4))
    policy = CategoricalPolicy(MLP.random((4, 16, 2), rng), normaliser, np.array(0), np.array(1))
    config = replace(QUICK, kappa=KAPPA, eta=ETA, gamma=0.6, lookahead=1, baseline_tau=1)
    config = replace(config, batch_size=64, policy_rate=0.003, critic_rate=0.002, **settings)
    return eril.Learner(policy, batch.select(slice(1)), config, rng), batch  # the expert stays


def test_the_forward_step_converges_to_the_tabular_optimum(rng):
    learner, batch = make_corridor_learner(rng, cloning_weight=0)
    learner.policy_optimizer.weight_decay = 0
    r, terminal_reward = np.array([1, -1, 0.5], "f4"), 2.0
    rewards = batch.x[:, :3] @ r
    for _ in range(40):
        learner.improve(batch, rewards, terminal_reward, 100)
    p = np.eye(4)[[[0, 1], [1, 2], [2, 3], [3, 3]]]
    r_table = np.append(r, terminal_reward - KAPPA * np.log(2))  # an absorbing state has no entropy
    log_pi, v = eril.solve(r_table[:, None] - rewards.mean(), np.zeros((4, 2)), p, KAPPA, 0, 0.6)
    x = np.eye(4, dtype="f4")[:3]
    np.testing.assert_allclose(learner.v(x)[:, 0], v[:3], atol=0.1)
    np.testing.assert_allclose(special.softmax(learner.b.net(x), 1), np.exp(log_pi[:3]), atol=0.05)


def test_b_averages_the_outputs_and_not_only_the_weights(rng):
    learner, batch = make_corridor_learner(rng, cloning_weight=0)
    learner.config = replace(learner.config, baseline_tau=0.5)
    learner.policy.net.params += rng.normal(0, 0.2, learner.policy.net.params.shape)
    old_b = learner.b.net.copy()
    expected = (old_b(batch.x) + learner.policy.net(batch.x)) / 2
    learner.update_b()
    bias = abs(learner.b.net(batch.x) - expected).mean()
    for _ in range(100):
        learner.distil_b(batch.x, old_b)
    assert abs(learner.b.net(batch.x) - expected).mean() < bias / 3


def test_q_skips_only_the_expert_rows_whose_successor_is_missing(rng):
    learner, _ = make_corridor_learner(rng)
    x = np.array([[0.0], [1], [5], [9], [20]])  # four expert rows, then one of the learner's
    batch = Batch(x, x, x + 1, np.arange(5) == 3)
    learner.expert = batch.select(slice(4))
    assert learner.get_q_mask(batch).tolist() == [True, False, False, True, True]


def test_the_cloning_regulariser_acts_only_in_the_experts_states(rng):
    stay_probabilities = []
    for weight in (0, 50):
        learner, batch = make_corridor_learner(rng, cloning_weight=weight)
        for _ in range(15):
            learner.improve(batch, 2 * batch.u[:, 1], 2, 100)  # advancing is rewarded
        stay_probabilities.append(special.softmax(learner.policy.net(np.eye(4)), axis=1)[:, 0])
    free, regularised = stay_probabilities
    assert free[0] < 0.2 and regularised[0] > 0.9 and regularised[2] < 0.3


# ---- Complete runs ----


def train_quickly(env, config=QUICK, **arguments):
    data = demos.from_teacher(control.make(env.spec.id), episodes=2, eval_episodes=2)
    return eril.train(env, data, config, **arguments)


@pytest.mark.filterwarnings("ignore::envs.storage.InputWarning")
@pytest.mark.parametrize("env_id", ["Pendulum-v1", "Gridworld-v0"])
def test_training_is_deterministic_and_ignores_environment_rewards(env_id, tmp_path):
    noise = np.random.default_rng(0)
    scrambled = gym.wrappers.TransformReward(gym.make(env_id), lambda _: noise.normal())
    first = train_quickly(gym.make(env_id), eval_env=gym.make(env_id))
    again = train_quickly(scrambled, replace(QUICK, eval_every=200))
    assert first.result["final_return"] != again.result["final_return"]
    assert has_same_policy(first, again)
    assert not has_same_policy(first, train_quickly(gym.make(env_id), replace(QUICK, seed=1)))
    assert not list(tmp_path.iterdir()), "nothing is written without `out`"


def test_a_callback_stops_a_run_at_a_shorter_runs_result():
    env = gym.make("InvertedPendulum-v5", max_episode_steps=1000)
    stopped = train_quickly(env, callback=lambda run, *_: run.env_steps < 400)
    assert stopped.result["env_steps"] == 400 and len(fields(eril.Config)) <= 25
    assert has_same_policy(stopped, train_quickly(env, replace(QUICK, steps=400)))


@dataclass(frozen=True)
class CustomConfig(eril.Config):
    note: str | None = None


class CountingDiscriminator(Checkpointable):
    def __init__(self, expert, learner, config, rng):
        self.count, self.unsaved = np.zeros(1), {"note": config.note}

    def update(self, expert, rollout, policy):
        self.count += 1
        return {"undefined": float("nan")}

    def compute_rewards(self, batch, policy):
        return np.sin(self.count) * batch.x[:, 0]

    def get_state(self):
        return {"Count": self.count}


def test_a_custom_discriminator_is_recorded_resumed_and_evaluated(tmp_path):
    env, config = gym.make("Pendulum-v1"), CustomConfig(**vars(QUICK), note="text")
    custom = {"make_discriminator": CountingDiscriminator}
    interrupt_at_checkpoint(lambda: train_quickly(env, config, out=tmp_path, **custom))
    with pytest.raises(ValueError, match="started with components.*CountingDiscriminator"):
        train_quickly(env, config, out=tmp_path, resume=True)
    with pytest.raises(SystemExit, match="started from Python with note, .*CountingDiscriminator"):
        eril.main(["--resume", "--out", str(tmp_path)])
    resumed = train_quickly(env, config, out=tmp_path, resume=True, **custom)
    assert has_same_policy(resumed, train_quickly(env, config, **custom))
    assert resumed.result["progress"][-1]["undefined"] is None
    assert resumed.result["settings"]["note"] == "text"
    eril.main(["--evaluate", str(tmp_path)])


def test_a_preference_is_a_cost():
    env, observations = gym.make("Pendulum-v1"), np.array([[1.0, 0, 0], [-1, 0, 0]])
    config = replace(QUICK, steps=2000, cloning_weight=0, reward_weight=0, policy_rate=0.01)
    for sign in (1, -1):
        agent = train_quickly(env, config, preference=lambda b, s=sign: 5 * s * b.u[:, 0])
        assert sign * agent.act(observations).mean() < -0.5


def test_a_goal_and_a_crash_get_different_terminal_rewards():
    data = tasks.load_demos("Lander-v0", 4, 0)
    config = replace(QUICK, steps=2000, inverse_updates=25, inverse_hidden=(32,), cloning_steps=0)
    agent = eril.train(tasks.make_env(data), data, config)
    landed, crashed = data.next_observations[-1], [0, -0.8]
    for reward in (agent.learned_reward, agent.discriminator["g"]):
        assert reward(landed, absorbing=True) > reward(crashed, absorbing=True) + 0.5


def test_a_short_run_learns_without_behaviour_cloning():
    env = control.make("InvertedPendulum-v5", {"max_episode_steps": 100})
    config = eril.Config(steps=8000, hidden=(64, 64), cloning_steps=0, cloning_weight=0)
    result = eril.train(env, demos.from_teacher(env), replace(config, baseline_tau=0.5)).result
    assert result["bc_score"] < 0.3 and result["score"] > 0.8
