"""Experience and its preprocessing: batches, absorbing states, and the replay buffer."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from nets import Array
from policies import Policy

COLUMNS = ("observations", "actions", "next_observations", "terminations", "episode")
ABSORBING_GAIN = 4


class EvaluationResult(NamedTuple):
    """A policy's return on the evaluation episodes of one seed. A file may give only the mean."""

    mean: float
    standard_error: float | None = None
    terminations: int | None = None  # how many of the episodes terminated
    length: float | None = None
    episodes: int | None = None
    seed: int | None = None


@dataclass
class Transitions:
    """One row per transition, in the environment's units. It holds no rewards."""

    observations: Array  # (rows, size of an observation)
    actions: Array  # (rows, size of an action); (rows,) integers if discrete; (rows, 0) if unknown
    next_observations: Array
    terminations: Array  # (rows,) the next state is terminal; a truncation is not a termination
    episode: Array  # (rows,) 0, 0, ..., 1, 1, ...
    env_id: str | None = None
    env_kwargs: dict[str, Any] = field(default_factory=dict)
    expert_return: float | None = None
    notes: tuple[str, ...] = ()  # what was clipped or dropped in reading a file
    expert_evaluation: EvaluationResult | None = None  # if we measured `expert_return`

    def __len__(self) -> int:
        return len(self.actions)

    def __getitem__(self, rows: Array | slice) -> "Transitions":
        columns: dict[str, Any] = {name: getattr(self, name)[rows] for name in COLUMNS}
        return replace(self, **columns)

    @property
    def has_actions(self) -> bool:
        return self.actions.shape[1:] != (0,)

    def remove_actions(self) -> "Transitions":
        return replace(self, actions=np.zeros((len(self), 0), np.float32))

    @property
    def is_episode_end(self) -> Array:
        """(rows,) true on the last row of each episode."""
        return np.append(self.episode[1:] != self.episode[:-1], True)

    @property
    def episode_count(self) -> int:
        return int(self.is_episode_end.sum())

    @property
    def is_contiguous(self) -> bool:
        """Whether no step inside an episode has been left out."""
        follows = (self.next_observations[:-1] == self.observations[1:]).all(axis=1)
        return bool((follows | self.is_episode_end[:-1]).all())

    def has_same_rows(self, other: "Transitions") -> bool:
        return all(np.array_equal(getattr(self, c), getattr(other, c)) for c in COLUMNS)

    def take_episodes(self, count: int) -> "Transitions":
        """Return the first `count` episodes."""
        return self[: np.flatnonzero(self.is_episode_end)[count - 1] + 1]

    def subsample(self, per_episode: int) -> "Transitions":
        """Keep `per_episode` evenly spaced rows of each episode, including any termination.

        Each episode has its own offset, or a deterministic expert would repeat the same rows.
        """
        episodes = np.split(np.arange(len(self)), np.flatnonzero(self.is_episode_end)[:-1] + 1)
        rows = []
        for number, episode in enumerate(episodes):
            count = min(per_episode, len(episode))
            offset = number * 0.618 % 1  # multiples of the golden ratio are evenly distributed
            indices = (np.arange(count) + offset) * len(episode) / count
            selected = episode[indices.astype(int)]
            if self.terminations[episode[-1]]:
                selected[-1] = episode[-1]
            rows.append(selected)
        return self[np.concatenate(rows)]


class Batch(NamedTuple):
    """Transitions as the networks see them, in the paper's symbols."""

    x: Array  # (batch, size of x), standardised
    u: Array  # (batch, size of u), in [-1, 1] or one-hot
    x_next: Array
    terminated: Array  # (batch,) true where x_next is terminal

    @classmethod
    def from_transitions(cls, data: Transitions, policy: Policy) -> "Batch":
        """Normalise the observations and encode the actions as `policy` does. Unknown u are 0."""
        x, x_next = policy.normaliser(data.observations), policy.normaliser(data.next_observations)
        if not data.has_actions:
            return cls(x, np.zeros((len(x), len(policy.low)), x.dtype), x_next, data.terminations)
        return cls(x, policy.encode(policy.clip(data.actions)), x_next, data.terminations)

    def select(self, rows: Array | slice) -> "Batch":
        return Batch(*(column[rows] for column in self))

    def sample(self, count: int, rng: Generator) -> "Batch":
        return self.select(rng.integers(len(self.x), size=count))

    def get_continuation_mask(self) -> Array:
        """Return whether each row is followed by its episode's next step, (batch,)."""
        follows = (self.x_next[:-1] == self.x[1:]).all(axis=1)
        return np.append(follows, False) & ~self.terminated

    def join(self, other: "Batch") -> "Batch":
        return Batch(*(np.concatenate(pair) for pair in zip(self, other, strict=True)))


def sample_balanced_batch(expert: Batch, learner: Batch, rng: Generator) -> Batch:
    """Return 64 expert rows, then 64 learner rows, so that ln Pr(L=1)/Pr(L=0) is 0."""
    return expert.sample(64, rng).join(learner.sample(64, rng))


def sample_rows(batch: Batch, expert: Batch, expert_count: int, size: int, rng: Generator) -> Array:
    """Return `size` row indices of `batch`, whose first rows are `expert`'s.

    The first `expert_count` indices are of those rows, and the rest are of the learner's.
    """
    expert_rows = rng.integers(len(expert.x), size=expert_count)
    return np.append(expert_rows, rng.integers(len(expert.x), len(batch.x), size - expert_count))


def add_indicator(x: Array, is_absorbing: Array | bool) -> Array:
    """Map states, (..., size), to the discriminator's inputs: (x, 0), or 4 (x, 1) if absorbing.

    That gain offsets the gradient penalty, which would otherwise give a crash next to the goal
    nearly the goal's reward, for ever.
    """
    indicator = np.broadcast_to(is_absorbing, x.shape[:-1]).astype(x.dtype)[..., None]
    return np.concatenate([x, indicator], axis=-1) * ABSORBING_GAIN**indicator


def add_absorbing_states(batch: Batch, gamma: float = 0) -> Batch:
    """Departure: absorbing states (Kostrikov et al., 2019), so that terminations get a reward.

    A terminal state loops on itself for ever. It keeps its features, so a discriminator can tell
    a goal from a crash. The result has one more column in x and x_next, the indicator. It holds
    `batch`'s rows, and then 1/(1 − `gamma`) self-loops for each termination: their discounted
    count. With the default there is one each, to compute its reward.
    """
    x, x_next = add_indicator(batch.x, False), add_indicator(batch.x_next, batch.terminated)
    rows = np.flatnonzero(batch.terminated).repeat(round(1 / (1 - gamma)))
    loops = Batch(x_next[rows], np.zeros_like(batch.u[rows]), x_next[rows], batch.terminated[rows])
    return Batch(x, batch.u, x_next, batch.terminated).join(loops)


def remove_self_loops(batch: Batch) -> Batch:
    """Drop the rows that `add_absorbing_states` appended. The indicator column remains."""
    return batch.select(batch.x[:, -1] == 0)


class Targets(NamedTuple):
    """For each (x, u), the terms of Q's target: n_step_return + discount · V(x_bootstrap)."""

    x: Array
    u: Array
    n_step_return: Array
    discount: Array
    x_bootstrap: Array

    def select(self, rows: Array) -> "Targets":
        return Targets(*(column[rows] for column in self))


class ReplayBuffer:
    """The learner's latest `capacity` transitions. `like` gives the columns' shapes and types."""

    def __init__(self, capacity: int, like: Batch):
        self.capacity = capacity
        self.storage = like.select(slice(0))

    def add(self, batch: Batch) -> None:
        self.storage = self.storage.join(batch)
        self.storage = self.get_latest(self.capacity)

    def get_all(self) -> Batch:
        """Return every transition, oldest first."""
        return self.storage

    def get_latest(self, count: int) -> Batch:
        return self.storage.select(slice(-count, None))

    def state_dict(self) -> dict[str, Any]:
        return {"columns": {str(index): column for index, column in enumerate(self.storage)}}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.storage = Batch(*(state["columns"][index] for index in "0123"))
