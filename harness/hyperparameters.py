"""The settings of ERIL and its baselines, with their defaults. Each field is also a flag."""

from dataclasses import dataclass
from typing import Any, ClassVar

from envs.storage import InputError
from harness.config import BaseConfig, config_field, override_defaults


@dataclass(frozen=True)
class RunConfig(BaseConfig):
    method: ClassVar[str]  # its name in run.json
    seed: int = config_field(0, "random seed; it determines the run")
    eval_episodes: int = config_field(3, "episodes for each point of the learning curve", 1, 1000)
    final_eval_episodes: int = config_field(50, "episodes for the final scores", 1, 1000)


@dataclass(frozen=True)
class BCConfig(RunConfig):
    method = "bc"
    hidden: tuple[int, ...] = config_field((128, 128), "widths of the policy and critics", 1, 4096)
    std: float = config_field(0.25, "a Gaussian policy's initial standard deviation", 0.07, 1.3)
    cloning_steps: int = config_field(3000, "Adam steps of behaviour cloning")


# ---- ERIL ----

ACTION_GAIN = 4  # on u as an input: exploration noise then varies about as much as x
DISCRIMINATOR_RATE = 1e-3
DISTILLATION_RATE = 2e-4
REPLAY_CAPACITY = 30_000
ROLLOUT_WINDOW = 2000  # the latest steps, which the inverse step takes as samples of πG


@dataclass(frozen=True)
@override_defaults(std=0.15)
class Config(BCConfig):
    """ERIL's settings."""

    method = "eril"
    noiseless_share: ClassVar[float] = 0.2  # of each epoch's steps
    distillation_steps: ClassVar[int] = 20  # of b, in each epoch

    steps: int = config_field(100_000, "environment steps to learn from")
    steps_per_epoch: int = config_field(500, "environment steps in an epoch", 1, REPLAY_CAPACITY)
    eval_every: int = config_field(10_000, "steps between points of the learning curve", 1)
    kappa: float = config_field(0.02, "κ, the weight of the entropy; the paper has 1")
    eta: float = config_field(0.1, "η, the weight of the KL divergence from b; the paper has 10")
    gamma: float = config_field(0.97, "γ, the discount factor", 0, 0.9999)
    # The inverse step
    inverse_hidden: tuple[int, ...] = config_field((64, 64), "the discriminators' widths", 1, 4096)
    inverse_updates: int = config_field(40, "updates of each discriminator in an epoch", 1)
    penalty: float = config_field(0.2, "coefficient of the gradient penalty")
    reward_weight: float = config_field(1.0, "multiplies the learned reward; 0 is a control")
    # The forward step
    updates_per_step: float = config_field(0.5, "Q updates for each environment step", 0.001, 100)
    batch_size: int = config_field(64, "transitions in a minibatch", 2, 65_536)
    expert_share: float = config_field(0.25, "the expert's fraction of a minibatch", 0, 1)
    lookahead: int = config_field(8, "n of the n-step return; the paper has 1", 1, 1000)
    critic_rate: float = config_field(1.5e-3, "learning rate of Q and V")
    policy_rate: float = config_field(8e-4, "learning rate of the policy")
    target_rate: float = config_field(0.08, "Polyak rate of V's target network", 0, 1)
    baseline_tau: float = config_field(0.1, "Polyak rate of b per epoch; the paper has 1", 0, 1)
    cloning_weight: float = config_field(10.0, "coefficient of the behaviour-cloning regulariser")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.kappa + self.eta == 0:
            raise InputError("kappa and eta cannot both be 0, because beta is 1/(kappa + eta)")
        if round(self.expert_share * self.batch_size) == self.batch_size:
            raise InputError("expert_share leaves none of batch_size for the learner's transitions")


# Section 4's settings, for `baselines.PaperDiscriminator`. It gives no rates or batch sizes.
PAPER: dict[str, Any] = {
    **dict(hidden=(400, 300), inverse_hidden=(400, 300), kappa=1, eta=10, gamma=0.99),
    **dict(steps_per_epoch=5000, penalty=0, lookahead=1, baseline_tau=1, cloning_weight=0),
    **dict(inverse_updates=50, critic_rate=3e-4, policy_rate=3e-4, target_rate=0.01),
}


# ---- ERIL with a dynamics model ----


@dataclass(frozen=True)
@override_defaults(steps=25_000, eval_every=5000, kappa=0.015, eta=0.035, gamma=0.98, std=0.2)
@override_defaults(inverse_updates=50, penalty=0.3, updates_per_step=0.4, lookahead=5)
@override_defaults(target_rate=0.04, baseline_tau=0.15, cloning_weight=2.5)
class ModelBasedConfig(Config):
    method = "model_based"
    noiseless_share, distillation_steps = 0, 0
    horizon: int = config_field(4, "steps of a rollout in the dynamics model", 1, 1000)
    model_updates: float = config_field(1.25, "model updates per environment step", 0.001, 100)


@dataclass(frozen=True)
@override_defaults(steps=100_000, eval_every=10_000, kappa=0.01, eta=0.02, std=0.35, horizon=6)
@override_defaults(inverse_updates=30, updates_per_step=0.2, model_updates=0.5)
@override_defaults(baseline_tau=0.25, cloning_steps=0, cloning_weight=0.2)
class StatesOnlyConfig(ModelBasedConfig):
    method = "states_only"


# ---- TRPO, GAIL and AIRL ----


@dataclass(frozen=True)
class OnPolicyConfig(RunConfig):
    steps_per_epoch: int = config_field(5000, "environment steps for each update", 10, 1_000_000)
    gae_lambda: float = config_field(0.95, "λ of generalised advantage estimation", 0, 1)
    max_kl: float = config_field(0.02, "the size of the trust region")
    damping: float = config_field(0.1, "added to the diagonal of the Fisher matrix")


@dataclass(frozen=True)
class TRPOConfig(OnPolicyConfig):
    method = "trpo"
    steps: int = config_field(1_000_000, "environment steps to learn from")
    eval_every: int = config_field(100_000, "steps between points of the learning curve", 1)
    hidden: tuple[int, ...] = config_field((64, 64), "widths of the policy and V", 1, 4096)
    std: float = config_field(0.5, "a Gaussian policy's initial standard deviation", 0.07, 1.3)
    gamma: float = config_field(0.995, "the discount factor", 0, 0.9999)


# A learned reward is dense, so gamma=0.98 (an effective horizon of 50 steps) is sufficient.
FOR_LEARNED_REWARDS: dict[str, Any] = {"gamma": 0.98}


@dataclass(frozen=True)
class GAILConfig(OnPolicyConfig, BCConfig):
    method = "gail"
    steps: int = config_field(300_000, "environment steps to learn from")
    eval_every: int = config_field(20_000, "steps between points of the learning curve", 1)
    gamma: float = config_field(0.98, "the discount factor", 0, 0.9999)
    max_kl: float = config_field(0.03, "the size of the trust region")
    inverse_hidden: tuple[int, ...] = config_field((64, 64), "the discriminator's widths", 1, 4096)
    inverse_rate: float = config_field(DISCRIMINATOR_RATE, "the discriminator's learning rate")
    inverse_updates: int = config_field(100, "discriminator updates in an epoch", 1)
    penalty: float = config_field(0.2, "coefficient of the gradient penalty")


@dataclass(frozen=True)
@override_defaults(max_kl=0.02)
class AIRLConfig(GAILConfig):
    method = "airl"
    entropy_weight: float = config_field(0.03, "weight of -ln pi in the reward; 1 gives logit D")
