import numpy as np
import pytest
from gymnasium.envs.toy_text.frozen_lake import MAPS as LAKES

from envs import control, terrain
from envs.grid_env import GridEnv
from envs.gridworld import Gridworld
from envs.map_format import MAX_CELLS
from envs.route_format import parse_routes
from envs.storage import InputError
from harness.cli.mmp import PAPER_TABLE

SMALL = "..#G\n.~~.\nS#.G\n"


def make_dense_transitions(text, slip, absorbing):
    """P[a, s, s'], computed independently of the code under test."""
    rows = text.split()[::-1]
    height, width = len(rows), len(rows[0])
    p = np.zeros((4, height * width, height * width))
    for y, x, a in np.ndindex(height, width, 4):
        for b, (dx, dy) in enumerate([(0, 1), (1, 0), (0, -1), (-1, 0)]):
            moves = 0 <= x + dx < width and 0 <= y + dy < height and rows[y + dy][x + dx] != "#"
            moves = moves and rows[y][x] not in ("#G" if absorbing else "#")
            next_state = (y + dy) * width + x + dx if moves else y * width + x
            p[a, y * width + x, next_state] += slip / 4 + (1 - slip) * (a == b)
    return p


@pytest.mark.parametrize("absorbing", [True, False])
def test_planning_agrees_with_dense_matrices(rng, absorbing):
    world, p = Gridworld(SMALL, 0.3, absorbing), make_dense_transitions(SMALL, 0.3, absorbing)
    np.testing.assert_allclose(world.transitions.toarray(), p.reshape(48, 12))
    reward = rng.normal(size=12) - 3
    values, actions = world.value_iteration(reward, 0.9)
    exact = np.linalg.solve(np.eye(12) - 0.9 * p[actions, np.arange(12)], reward)
    np.testing.assert_allclose(values, exact, atol=1e-10)
    np.testing.assert_allclose(values, reward + 0.9 * (p @ values).max(axis=0), atol=1e-10)

    finite_values = [reward]
    for _ in range(5):
        finite_values.append(reward + 0.9 * (p @ finite_values[-1]).max(axis=0))
    starts = {steps: rng.random(12) for steps in (0, 2, 5)}
    visits = world.compute_occupancy(world.plan(reward, 0.9, 5), starts, 0.9)
    assert reward @ visits == pytest.approx(sum(starts[n] @ finite_values[n] for n in starts))


def test_samples_follow_the_occupancy(rng):
    world = Gridworld(SMALL)
    policy = world.plan(world.goal * 1.0, 1, 8)
    counts = np.bincount(world.sample_trajectories(policy, 20_000, rng).ravel(), minlength=12)
    expected = world.compute_occupancy(policy, {8: world.start}, 1)
    np.testing.assert_allclose(counts / 20_000, expected, atol=0.04)


def test_paper_map_matches_section_3():
    world = Gridworld.load("paper", absorbing=False)
    y, x = np.divmod(np.arange(32 * 32), 32)
    assert (world.goal == ((x >= 28) & (y >= 28))).all() and not world.wall.any()
    visits = world.compute_occupancy(world.plan(world.goal * 1.0, 0.9, 10), {10: world.start}, 0.9)
    assert visits.sum() == pytest.approx(sum(0.9**t for t in range(11)))

    # With no slip, a goal d moves away has the value γ^d + γ^(d+1) + ...
    moves = np.maximum(28 - x, 0) + np.maximum(28 - y, 0)
    values, _ = Gridworld.load("paper", 0, absorbing=False).value_iteration(world.goal, 0.9)
    np.testing.assert_allclose(values, 0.9**moves / (1 - 0.9))


def test_the_white_areas_have_the_sizes_that_table_1_implies():
    """Rewards sum to 0, so grey mean x grey cells + white mean x white cells = 0."""
    for n, (grey, white) in enumerate(PAPER_TABLE, 1):
        assert Gridworld.load(f"paper-{n}").disliked.sum() == round(1024 * grey / (grey - white))


def test_cost_to_goal_sums_the_costs_before_the_goal():
    world = Gridworld("SMG\n...", slip=0)
    for mud_cost, start_cost in [(2, 1 + 2), (9, 4)]:  # through M, and around it
        cost = terrain.per_cell(world, {"M": mud_cost}, default=1)
        assert world.compute_cost_to_goal(cost).tolist() == [3, 2, 1, start_cost, mud_cost, 0]


def test_disconnected_cells_are_not_start_states():
    assert np.flatnonzero(Gridworld(".#...G").start).tolist() == [2, 3, 4]


def test_frozen_lake_maps_parse_unchanged():
    small, large = (Gridworld("\n".join(LAKES[size])) for size in ("4x4", "8x8"))
    assert terrain.kinds(small) == ["F", "H", "G"]
    expected = np.stack([large.cells.ravel() == kind for kind in "HG"], axis=1)
    np.testing.assert_array_equal(terrain.features(large, small), expected)


def test_a_second_map_keeps_the_columns_and_the_means_of_the_first():
    first, second = Gridworld("AB\n.G"), Gridworld("b.bG")
    assert terrain.features(second, first).tolist() == [[0, 1, 0], [0, 0, 0], [0, 1, 0], [0, 0, 1]]
    counts = terrain.compute_neighbourhood_features(second, first)[:, 3:] + 1  # their mean is 1
    assert counts.tolist() == [[0, 1], [0, 2], [0, 1], [0, 1]]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + SMALL.replace("\n", "\r\n"),
        "\n\n" + SMALL.replace("\n", " \t\n\n"),
        " ".join(SMALL.lower().strip()),
        "The back yard,,,\nDrawn in 2026.\n,,,\n" + ",".join(SMALL),
        '".";".";"#";"G";;\n.;~;~;.;;\nS;#;.;G;;',
    ],
)
def test_map_file_variants_parse_identically(tmp_path, text):
    (tmp_path / "map.txt").write_bytes(text.encode())
    cells = Gridworld.load(tmp_path / "map.txt").cells
    assert ["".join(row) for row in cells] == ["S#.G", ".~~.", "..#G"]


@pytest.mark.parametrize(
    "text, message",
    [
        ("..G\n\n..\n", "row 3, column 3: this row has 2 cells"),
        ("..G\n  .?.\n", "row 2, column 4: unknown symbol '\\?'"),
        ("My park\nS....G\n", "row 1 could be a title or 6 cells"),
        ("SFH\nFHFG\n", "row 2, column 4: this row has 4 cells"),
        ("S,,G\n.,,.\n", "row 1: a cell is one symbol .* not ''"),
        ("S,G,note\n.,.,none\n", "row 1: a cell is one symbol .* not 'NOTE'"),
        ("S..\n", "no goal"),
        ("\n.#G\nS#S\n", "row 3, column 1: every goal is unreachable"),
        ("..#G\n..##\n", "row 1, column 4: this goal is unreachable"),
        (" \n", "empty"),
        pytest.param("G" + "." * MAX_CELLS, "limit of 250,000 cells", id="too large"),
    ],
)
def test_invalid_map_raises_input_error(text, message):
    with pytest.raises(InputError, match=message):
        Gridworld(text)


def test_a_spreadsheet_error_value_is_not_a_comment():
    with pytest.raises(InputError, match="line 3 has the spreadsheet error value #DIV/0!"):
        parse_routes("route,x,y\n1,0,0\n#DIV/0!,0,1\n1,0,2")


def test_environment_matches_its_map(tmp_path):
    (tmp_path / "map.txt").write_text(SMALL)
    env = control.make("Gridworld-v0", {"map": str(tmp_path / "map.txt")})
    world = env.unwrapped.world
    exact = world.start @ world.value_iteration(world.goal - 1.0, 0.9995, 1e-3)[0]
    actual = control.evaluate_policy(env, env.unwrapped.expert, 0, 500).mean
    assert actual == pytest.approx(exact, rel=0.05)
    assert env.unwrapped.env_kwargs == {"map": SMALL} and GridEnv("paper").env_kwargs == {}
    assert GridEnv("S" + "." * 300 + "G\n").max_episode_steps > 301
