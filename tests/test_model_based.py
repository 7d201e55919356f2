import gymnasium as gym
import numpy as np
import pytest
from conftest import TINY, has_same_policy, interrupt_at_checkpoint, random_net, random_policy

import eril
import model_based
from envs import demos
from envs.transitions import Batch
from nets import check_gradient

CONFIG = model_based.StatesOnlyConfig(hidden=(32,), horizon=4, gamma=0.9, model_updates=4)


def test_backpropagation_through_time(rng):
    x, u, policy = rng.normal(size=(9, 3)), rng.normal(size=(9, 2)), random_policy("gaussian", rng)
    learner = model_based.Learner(policy, Batch(x, u, x, None), CONFIG, rng)
    learner.dynamics.net, learner.dynamics.scale = random_net(rng, 5, 8, 3), rng.random(3)
    learner.reward.net, learner.v = random_net(rng, 3, 8, 1), random_net(rng, 3, 8, 1)
    policy.net.scale_output(3)  # so that some later actions are clipped

    def compute_objective():
        learner.rng = np.random.default_rng(0)
        q0, dq_du = learner.evaluate_q(x, None, u)
        return q0.sum() - ((u - u.clip(-1, 1)) ** 2).sum() / 2, dq_du

    check_gradient(compute_objective, u)


def test_the_models_recover_linear_dynamics_and_the_experts_actions(rng):
    x, u = rng.uniform(-1, 1, (2, 500, 2)).astype("f4")
    batch = Batch(x, u * (np.arange(500) >= 20)[:, None], x + 0.1 * u, np.zeros(500, bool))
    policy = eril.GaussianPolicy(random_net(rng, 2, 8, 4), None, -np.ones(2), np.ones(2))
    learner = model_based.StatesOnlyLearner(policy, batch.select(slice(20)), CONFIG, rng)
    seen, compute_targets = [], learner.compute_targets
    learner.compute_targets = lambda *args: seen.append(args[0]) or compute_targets(*args)
    learner.improve(batch, x[:, 0], 0, 300)
    np.testing.assert_allclose(learner.dynamics.forward(x, u)[0], batch.x_next, atol=0.02)
    np.testing.assert_allclose(seen[0].u, u, atol=0.1)
    assert (learner.evaluate_q(x, None, u)[1][:, 0] > 0).mean() > 0.9, "u₀ raises the reward x₀"


@pytest.mark.parametrize("states_only", [False, True])
def test_a_run_resumes_exactly_and_states_only_ignores_actions(states_only):
    data = demos.from_teacher(gym.make("Pendulum-v1"), episodes=1, per_episode=25, eval_episodes=1)
    demos.save("a.npz", data)
    demos.save("b.npz", data.remove_actions() if states_only else data)
    flags = TINY + ["--states-only"] * states_only
    flags[flags.index("--cloning-steps")] = "--seed"
    model_based.main([*flags, "--demos", "a.npz", "--out", "a"])
    interrupt_at_checkpoint(lambda: model_based.main([*flags, "--demos", "b.npz", "--out", "b"]))
    for _ in range(2):  # the second time, it has finished
        model_based.main(["--resume", "--out", "b"])
    assert has_same_policy(eril.load("a"), eril.load("b"))
    assert (np.load("a/demos.npz")["actions"].size == 0) == states_only
    model_based.main(["--evaluate", "b"])


def test_refusals_name_what_to_run(tmp_path):
    with pytest.raises(SystemExit, match="discrete actions; use eril.py"):
        model_based.main(["--env", "Gridworld-v0", "--out", str(tmp_path / "run")])
    data = demos.from_teacher(env := gym.make("Pendulum-v1"), eval_episodes=1).remove_actions()
    for train in (eril.train, model_based.train):
        with pytest.raises(ValueError, match="no actions; use model_based.StatesOnlyConfig"):
            train(env, data)
    assert not any(tmp_path.iterdir())
