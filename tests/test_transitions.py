import numpy as np

from envs.transitions import Batch, ReplayBuffer, Transitions, add_absorbing_states


def make_batch(start, stop):
    x = np.arange(start, stop, dtype=np.float32)[:, None]
    return Batch(x, x, x + 1, np.zeros(len(x), bool))


def test_subsampling_covers_each_episode_and_keeps_a_termination():
    x, episode = np.arange(203.0)[:, None], np.repeat([0, 1, 2], [100, 100, 3])
    subsampled = Transitions(x, x, x + 1, x[:, 0] == 199, episode).subsample(5)
    expected = [*range(0, 100, 20), *range(112, 180, 20), *range(199, 203)]
    assert subsampled.observations[:, 0].tolist() == expected
    assert np.array_equal(subsampled.next_observations, subsampled.observations + 1)


def test_the_replay_buffer_keeps_the_latest_rows():
    replay = ReplayBuffer(5, like=make_batch(0, 1))
    replay.add(make_batch(0, 3))
    assert replay.get_all().x[:, 0].tolist() == [0, 1, 2]
    replay.add(make_batch(3, 7))
    assert replay.get_all().x[:, 0].tolist() == [2, 3, 4, 5, 6]


def test_a_terminal_state_loops_on_itself_and_keeps_its_features():
    batch = make_batch(0, 3)._replace(terminated=np.array([False, True, False]))
    x, u, x_next, _ = add_absorbing_states(batch, gamma=0.5)
    assert x.tolist() == [[0, 0], [1, 0], [2, 0], [8, 4], [8, 4]] and not u[3:].any()
    assert x_next.tolist() == [[1, 0], [8, 4], [3, 0], [8, 4], [8, 4]]
