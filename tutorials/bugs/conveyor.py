"""Estimate by TD(0) the value of a task with reward 1 per step and termination probability 0.02.

With γ = 0.95, the value is 1 / (1 − 0.95 × 0.98) = 14.5. Episodes have at most 10 steps.

python -m tutorials.bugs.conveyor
"""

import numpy as np


def estimate_value(gamma: float, termination_probability: float, max_episode_steps: int) -> float:
    """Return the TD(0) estimate of the single state's value, after up to 100,000 steps."""
    rng, value = np.random.default_rng(0), 0.0
    for _ in range(100_000 // max_episode_steps):
        for t in range(1, max_episode_steps + 1):
            terminated, truncated = rng.random() < termination_probability, t == max_episode_steps
            done = terminated
            value += 0.002 * (1 + gamma * (not done) * value - value)
            if terminated or truncated:
                break
    return value


if __name__ == "__main__":
    print(f"value {estimate_value(0.95, 0.02, 10):.1f}")
