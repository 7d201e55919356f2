import numpy as np

import nets
from course.checks.hints import (
    expect_close,
    expect_gradient,
    expect_loss,
    expect_true,
    expect_tuple,
)
from course.checks.inputs import make_linear_net, make_random_net, sample_normal
from course.source import load_module
from nets import MLP, Adam


def make_scalar_net(layers):
    """Return a network of width 1 from each layer's (weight, bias)."""
    return MLP([1] * (len(layers) + 1), np.ravel(layers).astype(float))


def test_forward():
    for layers, expected, case in [
        ([(2, 0), (3, 0)], 6, "no biases or negative values"),
        ([(2, 1), (3, 0)], 9, "a bias in the first layer"),
        ([(2, 0), (3, 1)], 7, "a bias in the last layer"),
        ([(-2, 0), (3, 1)], 1, "a negative pre-activation"),
        ([(2, 0), (-3, 0)], -6, "a negative output"),
        ([(2, 0), (1, -3), (5, 4)], 4, "two hidden layers"),
    ]:
        y, _ = expect_tuple(make_scalar_net(layers).forward(np.ones((1, 1))), "y", "inputs")
        expect_close(y, [[expected]], case)
    net = MLP((1, 2, 1), np.array([1.0, -1, 0, 1, 1, -2, 0.5]))  # relu(x) − 2 relu(1 − x) + 0.5
    y, inputs = net.forward(x := np.array([[-2.0], [3.0]]))
    expect_close(x, [[-2], [3]], "x must not be modified")
    expect_close(y, [[-5.5], [3.5]], "two hidden units, batch size 2")
    expect_close(len(inputs), 2, "len(inputs) for 2 layers")
    expect_close(inputs[0], x, "the first layer's input")
    expect_close(inputs[1], [[0, 3], [3, 0]], "the second layer's input")
    expect_close(net.forward(x[1])[0], [3.5], "one state without a batch axis")


def test_deltas():
    for layers, expected, case in [
        ([(2, 0)], [5], "one layer"),
        ([(2, 0), (3, 0)], [15, 5], "two layers, active ReLU"),
        ([(-2, 0), (3, 0)], [0, 5], "two layers, inactive ReLU"),
        ([(2, 0), (3, 0), (4, 0)], [60, 20, 5], "three layers"),
    ]:
        net = make_scalar_net(layers)
        deltas = net.deltas(net.forward(np.ones((1, 1)))[1], np.array([[5.0]]))
        expect_close(np.ravel(deltas), expected, case)
    net, x, dy = make_random_net(3, 4, 4, 2), sample_normal(6, 3), sample_normal(6, 2)
    for i, (_, b) in enumerate(net.layers):
        db = net.deltas(net.forward(x)[1], dy)[i].sum(axis=0)
        expect_gradient(lambda db=db: ((net(x) * dy).sum(), db), b, f"width 4, layer {i}")


def test_backward():
    def check_net(net, batch_size, case):
        x, dy = (sample_normal(batch_size, net.sizes[i], seed=3 + i) for i in (0, -1))
        gradient = net.backward(net.forward(x)[1], dy)
        expect_gradient(lambda: ((net(x) * dy).sum(), gradient), net.params, case)

    check_net(make_random_net(1, 1), 1, "one weight and one bias")
    check_net(make_random_net(3, 2), 1, "a 3 x 2 weight matrix")
    check_net(make_random_net(3, 2), 6, "batch size 6")
    check_net(make_random_net(3, 5, 4, 2), 6, "hidden layers")


def test_squared_error():
    net, x = make_linear_net(1), np.array([[0.0], [1.0]])
    expect_loss(nets.squared_error(net, x[:1], np.array([3.0])), 4.5, "one row with error 3")
    expect_loss(nets.squared_error(net, x, x[:, 0]), 0, "two rows with error 0")
    expect_loss(nets.squared_error(net, x, x[:, 0] + 3), 4.5, "two rows with error 3")
    net, x, target = make_random_net(3, 5, 1), sample_normal(6, 3), sample_normal(6, seed=2)
    expect_gradient(lambda: nets.squared_error(net, x, target), net.params, "batch size 6")


def test_step():
    for gradients, weight_decay, expected, case in [
        ([1], 0, 1.9, "gradient 1"),
        ([-50], 0, 2.1, "gradient −50"),
        ([1, 1, 1], 0, 1.7, "three equal gradients"),
        ([1, -1], 0, 1.9052632, "gradients 1, −1"),
        ([1, 0], 0, 1.8329942, "gradients 1, 0"),
        ([1e-8], 0, 1.95, "a gradient equal to ε"),
        ([0], 0.5, 1.9, "gradient 0, weight_decay=0.5"),
    ]:
        adam = Adam(params := np.array([2.0]), 0.1, weight_decay)
        for gradient in gradients:
            adam.step(np.array([gradient], float))
        expect_true(adam.params is params, "self.params must be updated in place")
        expect_close(params, [expected], f"from params=[2] with rate=0.1, {case}")
    Adam(params := np.zeros(3), 0.1).step(np.array([5, -0.1, 0]))
    expect_close(params, [-0.1, 0.1, 0], "the first step on three parameters")


def test_fit_curve():
    x = np.linspace(-2, 2, 64)[:, None]
    for name, target in [("x²", x**2), ("|x − 1|", abs(x - 1))]:
        y = load_module("tutorials/bugs/regression.py").fit_curve(x, target.ravel())(x)
        expect_true(y.std() > 0.1, f"target {name}: the prediction is a constant, {y.mean():.2f}")
        expect_close(np.mean((y - target) ** 2), 0, f"target {name}: mean squared error", 0.01)


def test_dagger():
    """The expert's action is minus the state. The nth fitted policy always returns n."""
    datasets, rollout_policies, state = [], [], np.zeros((1, 1))

    def fit_policy(states, actions):
        expect_true(np.ndim(states) == np.ndim(actions) == 2, "training data must be (rows, size)")
        expect_close(actions, -np.asarray(states), "the labels must be the expert's actions")
        datasets.append(sorted(np.ravel(states)))
        return lambda states, number=len(datasets): np.full(np.shape(states), number)

    def collect_states(policy):
        rollout_policies.append(policy(state).item())
        expect_true(rollout_policies[-1] != 0, "rollouts must use the learner, not the expert")
        return state + 10 * len(rollout_policies)

    dagger = load_module("tutorials/02_dagger.py").dagger
    policies = dagger(np.array([[1.0], [2.0]]), np.negative, fit_policy, collect_states, 3)
    expect_close(rollout_policies, [1, 2, 3], "the policy of each rollout (the BC policy is 1)")
    expect_close(len(datasets), 4, "the number of fits in 3 rounds")
    for i, states in enumerate(datasets):
        expect_close(states, [1, 2, 10, 20, 30][: 2 + i], f"the training states of fit {i + 1}")
    expect_close([p(state).item() for p in policies], [1, 2, 3, 4], "the returned policies")
