"""Fit a network to y = x². Its mean squared error should end below 0.01.

python -m tutorials.bugs.regression
"""

import numpy as np

from nets import MLP, Adam, Array


def fit_curve(x: Array, target: Array) -> MLP:
    """Return a network fitted by least squares from `x`, (batch, 1), to `target`, (batch,)."""
    net = MLP.random((1, 32, 1), np.random.default_rng(0), np.float64)
    optimizer = Adam(net.params, 0.01)
    for _ in range(500):
        y, inputs = net.forward(x)
        error = y[:, 0] - target
        dy = error.reshape(len(x), -1).mean(axis=1, keepdims=True) / len(x)
        optimizer.step(net.backward(inputs, dy))
    return net


if __name__ == "__main__":
    x = np.linspace(-2, 2, 64)[:, None]
    prediction = fit_curve(x, x.ravel() ** 2)(x)
    print(f"mean squared error {np.mean((prediction - x**2) ** 2):.4f}")
