"""ERIL with one departure from the paper removed: settings, and components for `eril.train`."""

from typing import Any

import numpy as np
from scipy.special import expit

import baselines
import eril
from envs.transitions import Batch, remove_self_loops
from nets import Adam, Array
from policies import Policy


class RewardWithoutG(eril.Discriminator):
    def compute_rewards(self, batch: Batch, policy: Policy) -> Array:
        return expit(self.r(batch.x))[:, 0]


class UnboundedReward(eril.Discriminator):
    def compute_rewards(self, batch: Batch, policy: Policy) -> Array:
        return (self.r(batch.x) + self.g(batch.x))[:, 0] / 4  # the sigmoid's gradient at 0


class NoAbsorbingStates(eril.Discriminator):
    def update(self, expert: Batch, rollout: Batch, policy: Policy) -> dict[str, float]:
        return super().update(remove_self_loops(expert), remove_self_loops(rollout), policy)

    def compute_rewards(self, batch: Batch, policy: Policy) -> Array:
        return np.where(batch.x[:, -1], 0, super().compute_rewards(batch, policy))


class SharedV(eril.Discriminator):
    def __init__(self, expert: Batch, learner: eril.Learner, *arguments: Any):
        super().__init__(expert, learner, *arguments)
        self.v = baselines.SharedValue(learner.v.sizes, learner.v.params)
        self.v_optimizer = Adam(self.v.params, self.r_optimizer.rate)


class NoWeightDecay(eril.Learner):
    def __init__(self, *arguments: Any):
        super().__init__(*arguments)
        self.policy_optimizer.weight_decay = 0


class NoNoiselessSteps(eril.Config):
    noiseless_share = 0


class NoDistillation(eril.Config):
    distillation_steps = 0


class NoCentring(eril.Learner):
    def compute_targets(self, batch: Batch, rewards: Array, terminal_rewards: Any) -> eril.Targets:
        gamma, n = self.config.gamma, self.config.lookahead
        return eril.compute_n_step_targets(batch, rewards, terminal_rewards, gamma, n)


class AllExpertRows(eril.Learner):
    def get_q_mask(self, batch: Batch) -> Array:
        return np.ones(len(batch.x), bool)


class RawActions(eril.Learner):
    """Its Q adds b's mean action back to its input, and so sees u itself."""

    def __init__(self, *arguments: Any):
        super().__init__(*arguments)
        forward, x_size = self.q.forward, self.expert.x.shape[1]

        def forward_on_raw_actions(x: Array) -> tuple[Array, list[Array]]:
            state, residual = np.split(x, [x_size], axis=1)
            b_mean = self.b.compute_mean_u(self.b.net(state))
            return forward(np.hstack([state, residual + eril.ACTION_GAIN * b_mean]))

        self.q.forward = forward_on_raw_actions  # type: ignore[method-assign]


ABLATIONS: dict[str, dict[str, Any]] = {
    "no gradient penalty": {"penalty": 0},
    "one shared V": {"make_discriminator": SharedV},
    "no absorbing states": {"make_discriminator": NoAbsorbingStates},
    "reward without g": {"make_discriminator": RewardWithoutG},
    "unbounded reward": {"make_discriminator": UnboundedReward},
    "no reward centring": {"make_learner": NoCentring},
    "Q on all expert rows": {"make_learner": AllExpertRows},
    "raw actions": {"make_learner": RawActions},
    "one-step returns": {"lookahead": 1},
    "no Polyak averaging of b": {"baseline_tau": 1},
    "no cloning regulariser": {"cloning_weight": 0},
    "no weight decay": {"make_learner": NoWeightDecay},
    "no distillation of b": {"config_class": NoDistillation},
    "no noiseless steps": {"config_class": NoNoiselessSteps},
    "zero reward": {"reward_weight": 0},
}
STABILISERS = (  # those that should matter most early in a run
    *("one shared V", "no reward centring", "Q on all expert rows", "raw actions"),
    "no cloning regulariser",
)
