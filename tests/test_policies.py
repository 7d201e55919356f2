import numpy as np
import pytest
from conftest import random_policy, random_u
from scipy import special, stats

from envs import policy_files
from nets import check_gradient
from policies import GaussianPolicy


def test_log_prob(policy, rng):
    head, u = rng.normal(size=(5, 4)), random_u(policy, rng, 5)
    if isinstance(policy, GaussianPolicy):
        std = 0.3 * np.exp(1.5 * np.tanh(head[:, 2:]))
        expected = stats.norm.logpdf(u, head[:, :2], std).sum(axis=1)
    else:
        expected = stats.multinomial.logpmf(u, 1, special.softmax(head, axis=1))
    np.testing.assert_allclose(policy.log_prob(head, u)[0], expected, err_msg="sum over dimensions")
    check_gradient(lambda: (policy.log_prob(head, u)[0].sum(), policy.log_prob(head, u)[1]), head)


def test_cloning_loss(policy, rng):
    head, u = 2 * rng.normal(size=(9, 4)), random_u(policy, rng, 9)
    check_gradient(lambda: policy.cloning_loss(head, u), head)


def test_a_mean_past_the_experts_bound_has_zero_loss(rng):
    policy, u = random_policy("gaussian", rng), np.array([[1.0, -1.0]])
    assert policy.cloning_loss(np.array([[3.0, -2, 0, 0]]), u)[0] == 0
    assert policy.cloning_loss(np.array([[3.0, 2, 0, 0]]), u)[0] == 4.5


def test_kl_matches_samples(policy, rng):
    head, other = (np.tile(0.3 * rng.normal(size=4), (100_000, 1)) for _ in range(2))
    u = policy.encode(policy.sample(head, rng))
    ratio = policy.log_prob(head, u)[0] - policy.log_prob(other, u)[0]
    assert policy.kl(head, other)[0] == pytest.approx(ratio.mean(), abs=4 * stats.sem(ratio))


def test_the_fisher_matrix_is_the_hessian_of_the_kl(policy, rng):
    head, direction = rng.normal(size=(2, 5, 4))
    curvature = sum(policy.kl(head, head + h * direction) for h in (1e-4, -1e-4)) / 1e-8
    analytic = (direction * policy.compute_fisher_vector_product(head, direction)).sum(axis=1)
    np.testing.assert_allclose(analytic, curvature, rtol=1e-4)


def test_any_bounds_map_to_plus_and_minus_one(rng):
    policy = random_policy("gaussian", rng)
    policy.low, policy.high = np.array([10.0, -3]), np.array([14.0, -3])
    u = policy.encode(np.array([[10.0, -3], [13, -3], [14, -3]]))
    assert u[:, 0].tolist() == [-1, 0.5, 1]
    assert policy.decode(u).tolist() == [[10, -3], [13, -3], [14, -3]]
    assert np.isfinite(policy.log_prob(np.full((3, 4), -50.0), 5 * u)[0]).all()


def test_a_saved_policy_carries_its_normaliser_and_env_spec(policy, rng, tmp_path):
    policy.normaliser.mean += 2
    policy.env_id, policy.env_kwargs = "Ant-v5", {"a": [1, False]}
    policy_files.save(tmp_path / "policy.npz", policy)
    loaded, observations = policy_files.load(tmp_path / "policy.npz"), rng.normal(size=(20, 3))
    assert type(loaded) is type(policy)
    assert (loaded.env_id, loaded.env_kwargs) == (policy.env_id, policy.env_kwargs)
    assert np.array_equal(loaded.act(observations), policy.act(observations))
