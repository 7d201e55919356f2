"""A finished run: its policy, rewards and results, in memory and in its directory."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from envs import policy_files, spaces, storage, tasks
from envs.storage import InputError, PathLike
from envs.transitions import EvaluationResult, Transitions, add_indicator
from nets import MLP, Array, Normaliser
from policies import Policy

# Reward clipping, in standard deviations. If a fall costs more, a new Hopper learns to stand still.
MIN_TERMINAL_REWARD = -3


@dataclass
class Reward:
    """A learned function of the state."""

    net: MLP
    normaliser: Normaliser
    terminal_reward: float | None = None  # format 2: one reward for every terminal state

    @property
    def has_indicator(self) -> bool:
        """Whether the network has the absorbing-state input, which formats 1 and 2 lack."""
        return self.net.sizes[0] > len(self.normaliser.mean)

    @property
    def scores_terminations(self) -> bool:
        return self.has_indicator or self.terminal_reward is not None

    def __call__(self, observations: Array, absorbing: bool = False) -> Array:
        """Map flat observations, (..., size), to their rewards, (...), or their terminal ones."""
        x = self.normaliser(observations)
        if absorbing and self.terminal_reward is not None:
            return np.full(x.shape[:-1], self.terminal_reward)
        return self.net(add_indicator(x, absorbing) if self.has_indicator else x)[..., 0]

    def relabel(self, data: Transitions) -> tuple[Array, Array | float]:
        """Return the rewards of `data`'s rows, and of its terminated rows' absorbing states."""
        rewards = self(data.observations)
        if not self.scores_terminations:
            return rewards, rewards.mean()
        terminal_rewards = self(data.next_observations[data.terminations], absorbing=True)
        return rewards, np.maximum(terminal_rewards, MIN_TERMINAL_REWARD)


@dataclass
class Agent:
    """The result of a run."""

    policy: Policy
    learned_reward: Reward | None  # the one that `reward` computes
    result: dict[str, Any]  # as in result.json
    discriminator: dict[str, Reward] = field(default_factory=dict)  # ERIL's trained r and g

    def act(self, observation: Any) -> Any:
        """Return the environment's action for a raw observation."""
        return self.policy.act(self._flatten(observation))

    def reward(self, observations: Any) -> Array:
        """Return the transferable reward of raw observations, (..., size) -> (...)."""
        if self.learned_reward is None:
            raise InputError(f"{self.result['method']} does not learn a reward r(x)")
        return self.learned_reward(self._flatten(observations))

    def copy_policy(self, env: gym.Env) -> Policy:
        """Return a copy of the policy to train further in `env`, if it fits that environment."""
        policy_files.check_policy("the run to start from", self.policy, env)
        return self.policy.copy()

    def get_expert_return(self, env: gym.Env) -> EvaluationResult | None:
        """Return the expert's return, if this run measured it in the same environment."""
        result = self.result
        is_same_env = tasks.matches_env_spec(result["env_id"], result["env_kwargs"], env)
        if not is_same_env or result["expert_return"] is None:
            return None
        return EvaluationResult(result["expert_return"], result.get("expert_return_se"))

    def _flatten(self, observations: Any) -> Array:
        """Flatten raw observations, unless they are flat already."""
        size = self.policy.net.sizes[0]
        is_float = isinstance(observations, np.ndarray) and observations.dtype.kind == "f"
        subspaces = [spaces.Subspace(*part) for part in self.result.get("observation_parts", ())]
        if subspaces and not (is_float and observations.shape[-1:] == (size,)):
            return spaces.flatten(subspaces, observations)
        if (shape := np.shape(observations))[-1:] != (size,):
            raise InputError(f"an observation must have size {size}, but this has shape {shape}")
        return observations


def load(directory: PathLike) -> Agent:
    """Open the finished run in `directory`."""
    directory = Path(directory)
    if not ((directory / "result.json").exists() and (directory / "policy.npz").exists()):
        raise InputError(f"{directory} holds no finished run; --resume continues an unfinished one")
    policy = policy_files.load(directory / "policy.npz")
    agent = Agent(policy, None, storage.read_json(directory / "result.json"))
    if (directory / "reward.npz").exists():
        agent.learned_reward = load_reward(directory / "reward.npz", policy)
    for path in sorted(directory.glob("discriminator-*.npz")):
        agent.discriminator[path.stem.removeprefix("discriminator-")] = load_reward(path, policy)
    return agent


def load_reward(path: Path, policy: Policy) -> Reward:
    arrays = storage.load_arrays(path)
    reward = Reward(MLP(arrays["sizes"].tolist(), arrays["params"]), policy.normaliser)
    if "mean" in arrays:  # in format 1, a reward shares its policy's normaliser
        reward.normaliser = Normaliser(arrays["mean"], arrays["scale"])
    if "end_reward" in arrays:
        reward.terminal_reward = float(arrays["end_reward"])
    return reward


def save(directory: Path, agent: Agent) -> None:
    directory.mkdir(exist_ok=True)
    policy_files.save(directory / "policy.npz", agent.policy)
    if agent.learned_reward:
        save_reward(directory / "reward.npz", agent.learned_reward)
    for name, reward in agent.discriminator.items():
        save_reward(directory / f"discriminator-{name}.npz", reward)
    storage.write_json(directory / "result.json", agent.result)  # last: it marks the run finished


def save_reward(path: Path, reward: Reward) -> None:
    arrays: dict[str, Any] = {"sizes": reward.net.sizes, "params": reward.net.params}
    arrays |= {"mean": reward.normaliser.mean, "scale": reward.normaliser.scale}
    if reward.terminal_reward is not None:
        arrays["end_reward"] = reward.terminal_reward
    storage.save_arrays(path, arrays)


def hash_agent(agent: Agent) -> str:
    """Return a name that changes with the agent's weights."""
    weights = [part.net.params for part in (agent.policy, agent.learned_reward) if part]
    digest = hashlib.sha256(b"".join(array.tobytes() for array in weights)).hexdigest()
    return f"{agent.result['method']}-{digest[:12]}"
