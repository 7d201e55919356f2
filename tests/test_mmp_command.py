import json
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

import mmp_preference as mmp
from envs import routes
from envs.gridworld import Gridworld
from envs.storage import InputError, InputWarning
from harness import plots

YARD = "..#G\n.M..\nS..."
ROUTES = "0,0 RRRUU\n1,2 DRRU\n"


@pytest.fixture
def run_command(tmp_path, monkeypatch):
    """Return a function that writes `files`, runs the command and returns its result.json."""
    monkeypatch.setattr(plots, "save", lambda figure, path: path.touch())  # rendering is slow

    def run_with_files(arguments, **files):
        for name, text in ({"yard": YARD} | files).items():
            (tmp_path / name).write_text(text)
        mmp.main([*arguments.split(), "--out", "out"])
        return json.loads((tmp_path / "out/result.json").read_text())

    return run_with_files


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + ROUTES.replace("\n", "\r\n"),
        "\n \n" + ROUTES.lower().replace("\n", " \t\n\n"),
        " 0 , 0  R R R U U\n(1, 2): d,r,r,u",
        "# two ways\n0,0,RRRUU  # along the fence\n1;2\tDRRU",
        "Routes of 2026\nx,y,moves\n" + ROUTES,
        "0,0 1,0 1.0e+00,0.0 2,0 3,0 3,1 3,2\n[(1, 2), (1, 1), (2, 1)] -> 3,1 U",
        "0\t0\n1\t0\n2\t0\n3\t0\n3\t1\n3\t2\n\n1\t2\n1\t1\n2\t1\n3\t1\n3\t2",
        "My log\nY;X;Track ID;t\n2;3;a;10\n2;1;b;0\n0;0;a;0\n0;1,0;a;1\n0;2;a;2\n0;3;a;3\n;;;\n"
        '1;3;a;4\n1;1;b;1\n1;2;b;2\n"1";"3";"b";"3"\n2;3;b;4\n',
    ],
)
def test_route_file_variants_parse_identically(tmp_path, text):
    (tmp_path / "routes.txt").write_bytes(text.encode())
    actual = routes.load(tmp_path / "routes.txt", Gridworld(YARD))
    assert actual == [[0, 1, 2, 3, 7, 11], [9, 5, 6, 7, 11]]


@pytest.mark.parametrize(
    "text, message",
    [
        ("0,0 R\n\n0,0 UL", "line 3, column 6: -1,1 is off the map"),
        ("0,0 UURR", "line 1, column 8: 2,2 is a wall"),
        ("0,0 RXR", "line 1, column 6: expected a cell x,y or a move, not 'X'"),
        ("RRRUU\n0,0 R", "line 1, column 1: expected a cell"),
        ("7,0,0\n7,1,0", "line 1, column 5: .* header route,x,y"),
        ("0,0 1,1", "line 1, column 5: 1,1 is not one move from the previous cell"),
        ("x,y\n0,0\n0.5,0", "line 3: x and y must be integers"),
        ("0,0", "line 1, column 1: the route has no moves"),
        ("3,1 UD", "line 1, column 6: the route continues from its goal"),
        ("\n", "no routes"),
    ],
)
def test_invalid_route_error_gives_its_position(text, message):
    with pytest.raises(InputError, match=message):
        routes.read(text, Gridworld(YARD))


@pytest.mark.parametrize(
    "arguments, message",
    [
        ("--map yard --apply-to other", "other: row 2, column 3: the first map has no terrain 'W'"),
        ("--map yard --routes other", "other: there are no routes"),
        ("--map yard --dislike W=2", "no terrain 'W', only . M"),
        ("--map yard --cost M=0", "M must be from 0.1 to 100"),
        ("--map yard --routes other --cost M=2", "--routes replaces it"),
        ("--map yard --apply-to yard --features cells", "need terrain features"),
        ("--map yard --margin 0", "margin must be at least"),
        ("--routes other", "--routes needs --map"),
    ],
)
def test_invalid_input_creates_no_output_directory(run_command, tmp_path, arguments, message):
    with pytest.raises(SystemExit, match=message):
        run_command(arguments, other="...G\nS.w.")
    assert not (tmp_path / "out").exists()


def test_interrupted_fit_leaves_no_output_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(mmp, "fit", Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(SystemExit):
        mmp.main(["--map", "cliff"])
    assert not list(tmp_path.glob("results/*"))


def test_paper_experiment_has_the_signs_of_table_1(run_command):
    assert np.sign(run_command("--trials 1 --iterations 100")["table"]).tolist() == [[1, -1]] * 3
    assert len(list(Path("out").glob("fig?.png"))) == 5
    with pytest.raises(SystemExit, match="never overwritten"):
        run_command("")


def test_learned_costs_transfer_to_a_second_map(run_command, capsys):
    result = run_command("--map farm --cost m=5 --apply-to lane --slip 0", lane="SMMMG\n.....")
    assert result["steps"]["mmp"] == {".": 6, "M": 0}
    assert np.diff(result["first_map"]["trade_off"]["disliked_steps"]).max() <= 1e-9
    assert Path("out/routes_mmp.txt").read_text() == "0,1 DRRRRU\n"
    w = result["weights"]["mmp"]
    assert f"{w['M']:.3f}" in capsys.readouterr().out
    with np.load("out/rewards.npz") as rewards:
        assert rewards["mmp"].tolist() == [0] * 6 + [w["M"]] * 3 + [w["G"]]
        assert {rewards[name].shape for name in result["reach"]} == {(10,)}


@pytest.mark.parametrize("flags", ["", "--hidden 8 --iterations 50", "--margin 99 --keep 0.25"])
def test_preference_avoids_disliked_terrain(run_command, flags):
    text = "0,1 RRRR\n0,1 RRRR\n0,1 RDURRR\n0,1 DRRRRU" if "keep" in flags else "0,1 RRRR"
    result = run_command(f"--map m --routes r --dislike m=3 {flags}", m="SMMMG\n.....", r=text)
    assert (result["disliked_steps"]["mmp"], result["disliked_steps"]["preference"]) == (3, 0)
    assert result["reach"]["preference"] == 1


def test_deterministic_routes_with_slip_cause_a_warning(run_command):
    with pytest.warns(InputWarning, match="never to slip.*slip of 0.2"):
        run_command("--map yard --routes typed --slip 0.2", typed=ROUTES)


@pytest.mark.filterwarnings("error")
def test_each_route_is_planned_to_its_own_goal(run_command):
    """Each route passes one goal and detours around L, to the goal that is further away."""
    park, text = "G.LLL.G\nL.....L", "1,1 DRRRRUR\n5,1 DLLLLUL"
    result = run_command("--map park --routes both", park=park, both=text)
    w = result["weights"]["mmp"]
    assert (w["G"] - w["L"]) / w["G"] > 5 / 3  # the cost at which the detour is optimal
    assert list(result["goals"]) == ["0,1", "6,1"]
    for scores in result["goals"].values():
        assert scores["reach"]["mmp"] == 1 and scores["steps"]["mmp"] == {".": 7, "L": 0}
    world = Gridworld(park)
    assert sorted(routes.load("out/routes_mmp.txt", world)) == sorted(routes.read(text, world))


def test_route_can_start_at_and_cross_other_goals(run_command):
    result = run_command("--map doors --routes r", doors="G.G.LL.G\n........", r="0,1 RRRDRRRUR")
    assert result["goals"]["7,1"]["reach"]["mmp"] == 1
    assert result["goals"]["7,1"]["steps"]["mmp"] == {".": 9, "L": 0}


@pytest.mark.parametrize("flags", ["--slip 0", "--slip 0.02 --budget 1"])
def test_budget_method_reaches_the_goal_from_an_enclosed_start(run_command, flags):
    island = ".~........\n~~.......G\n" + "..........\n" * 6
    with pytest.warns(InputWarning, match="`(preference|added_cost)` reaches a goal with"):
        result = run_command(f"--map island --dislike ~=50 {flags}", island=island)
    assert min(result["trade_off"]["reach"]) > 0.999 > result["reach"]["added_cost"]
