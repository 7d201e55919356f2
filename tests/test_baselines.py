import gymnasium as gym
import numpy as np
import pytest
from conftest import has_same_policy, interrupt_at_checkpoint, random_u

import baselines
import eril
from benchmarks import tasks
from envs import control, demos
from harness.cli import demos as demos_command
from nets import MLP, check_gradient


def test_advantages(rng):
    """With λ = 1 they are the return less V, and each episode's return ends at its own V(x')."""
    rewards, v = rng.normal(size=(2, 5))
    v_next = np.array([v[1], v[2], 7.0, v[4], 0])  # a truncation, and then a termination
    last = np.array([False, False, True, False, True])
    first = rewards[0] + 0.9 * rewards[1] + 0.81 * rewards[2] + 0.729 * 7
    result = baselines.advantages(rewards, v, v_next, last, 0.9, 1)
    assert result[0] == pytest.approx(first - v[0]), "the sum must stop at a truncation too"
    assert result[3] == pytest.approx(rewards[3] + 0.9 * rewards[4] - v[3])
    one_step = baselines.advantages(rewards, v, v_next, last, 0.9, 0)
    assert np.allclose(one_step, rewards + 0.9 * v_next - v), "λ = 0 leaves the TD errors"


def test_conjugate_gradient(rng):
    root, b = rng.normal(size=(6, 6)), rng.normal(size=6)
    a = root @ root.T + np.eye(6)
    np.testing.assert_allclose(baselines.conjugate_gradient(a.dot, b), np.linalg.solve(a, b))


def test_the_fisher_product_is_the_hessian_of_the_kl(policy, rng):
    net, x = policy.net, rng.normal(size=(7, 3))
    v, w = rng.normal(size=(2, len(net.params)))

    def kl(direction):
        return policy.kl(net(x), MLP(net.sizes, net.params + 1e-4 * direction)(x)).mean()

    mixed = (kl(v + w) - kl(v - w) - kl(w - v) + kl(-v - w)) / 4e-8
    product = baselines.make_fisher_vector_product(policy, x, 0)
    assert w @ product(v) == pytest.approx(mixed, rel=1e-4)


def test_a_trpo_step_gains_within_the_trust_region(policy, rng):
    x, u, advantage = rng.normal(size=(200, 3)), random_u(policy, rng, 200), rng.normal(size=200)
    old = policy.net(x)
    given = (policy, x, u, advantage, policy.log_prob(old, u)[0])
    baselines.trust_region_step(policy, x, u, advantage, 0.01, 0.1)
    assert 0.002 < policy.kl(old, policy.net(x)).mean() <= 0.01
    assert baselines.compute_surrogate_objective(*given)[0] > advantage.mean()
    check_gradient(lambda: baselines.compute_surrogate_objective(*given), policy.net.params)


def test_trpo_learns_from_the_reward():
    config = baselines.TRPOConfig(steps=15_000, steps_per_epoch=1000)
    assert baselines.train_trpo(gym.make("CartPole-v1"), None, config).result["final_return"] > 200


@pytest.mark.parametrize("config", [baselines.GAILConfig, baselines.AIRLConfig])
def test_adversarial_methods_learn_without_behaviour_cloning(config):
    budget = dict(steps=15_000, steps_per_epoch=1000, cloning_steps=0)
    settings = config(**budget, hidden=(32,), inverse_updates=20)
    data = tasks.load_demos("CartPole-v1", 2, 0)
    result = baselines.train_adversarial(tasks.make_env(data), data, settings).result
    assert result["bc_score"] < 0.1 and result["score"] > 0.5


@pytest.mark.parametrize("method", ["trpo", "gail", "airl"])
def test_resume_is_exact(method, tmp_path):
    flags = [method, *"--env Pendulum-v1 --steps 900 --steps-per-epoch 300 --hidden 8".split()]
    flags += ["--final-eval-episodes", "1"]
    flags += [] if method == "trpo" else ["--cloning-steps", "10", "--inverse-updates", "3"]
    baselines.main([*flags, "--out", str(tmp_path / "complete")])
    interrupt_at_checkpoint(lambda: baselines.main([*flags, "--out", str(tmp_path / "resumed")]))
    baselines.main([method, "--resume", "--out", str(tmp_path / "resumed")])
    assert has_same_policy(eril.load(tmp_path / "complete"), eril.load(tmp_path / "resumed"))


def test_bc_is_erils_start_and_a_run_can_be_recorded():
    baselines.main("bc --env Pendulum-v1 --cloning-steps 300 --out bc".split())
    env, bc = control.make("Pendulum-v1"), eril.load("bc")
    config = eril.Config(steps=0, cloning_steps=300, inverse_updates=1)
    start = eril.train(env, demos.from_teacher(env), config)
    assert bc.result["final_return"] == start.result["bc_return"]
    demos_command.main("clone.csv --record bc --episodes 1".split())
    recorded = demos.load("clone.csv")
    np.testing.assert_allclose(recorded.actions, bc.act(recorded.observations), atol=1e-5)
