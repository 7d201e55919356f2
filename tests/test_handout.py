"""A handout contains what its week requires, and no answer to that week or a later one."""

import ast
import re
import sys

import pytest
from conftest import run_script

from course import handout
from course.catalogue import EXERCISES, ROOT, TUTORIALS, WEEKS, get_exercises
from course.source import find_definition, parse_statements

GENERIC_CALLS = {  # expressions of an answer that the checks or the given code also contain
    *("balanced_loss(logit)", "batch.get_continuation_mask()", "policy.net.forward(x)"),
    *("eril.compute_gradient_penalty(g,x,rng)", "eril.density_ratio_loss(g,x)"),
    *("self.v_optimizer.step(gradient)", "subgradient_step(w,subgradient,lam,k)"),
    *("feature_expectations(occupancy_difference,phi)", "occupancy_difference"),
}


@pytest.fixture(scope="module", params=WEEKS)
def week_and_directory(request, tmp_path_factory):
    handout.write_handout(directory := tmp_path_factory.mktemp("handout"), request.param)
    return request.param, directory


def get_answer_expressions(exercise):
    """Return the answer's right-hand sides of 18 characters or more, without spaces."""
    if exercise.name in handout.INJECTED_BUGS:
        return {handout.INJECTED_BUGS[exercise.name][0].replace(" ", "") + "\n"}
    source = (ROOT / exercise.file).read_text("utf-8")
    node = find_definition(parse_statements(source), exercise.function)
    lines = source.replace(" ", "").splitlines()[node.body[0].end_lineno : node.end_lineno]
    expressions = (re.sub(r"^return|^[^=(]*=|#.*", "", line) for line in lines)
    return {expression for expression in expressions if len(expression) >= 18}


def test_handout_contains_no_answer_to_its_week_or_a_later_one(week_and_directory):
    week, directory = week_and_directory
    paths = [*directory.rglob("*.py"), *directory.rglob("*.md")]
    text = "".join(path.read_text("utf-8") for path in paths).replace(" ", "")
    earlier = set().union(*(get_answer_expressions(e) for e in EXERCISES if e.week < week))
    answers = set().union(*(get_answer_expressions(e) for e in EXERCISES if e.week >= week))
    assert not {answer for answer in answers - earlier - GENERIC_CALLS if answer in text}
    assert f"answers-week-{week}" not in text and (week != 3 or "survivalbias" not in text)
    for last_week, file, name in handout.WITHHELD_DEFINITIONS:
        if (directory / file).exists():
            node = find_definition(parse_statements((directory / file).read_text("utf-8")), name)
            assert ("Withheld" in ast.unparse(node)) == (week <= last_week)


def test_handout_has_its_material_and_imports_only_the_requirements(week_and_directory):
    week, directory = week_and_directory
    tutorial_count = sum(len(TUTORIALS[w]) for w in WEEKS[:week])
    assert len(list(directory.glob("tutorials/[01]*.py"))) == tutorial_count
    assert {path.name for path in directory.rglob("*.md")} <= {"EXERCISES.md", "your-data.md"}
    assert [path.name for path in directory.rglob("test_*")] == [f"test_week{week}.py"]
    assignment = (directory / "EXERCISES.md").read_text("utf-8")
    assert all(assignment.count(f"`{e.function}`") >= 2 for e in get_exercises(week))

    required = "numpy scipy mujoco gymnasium matplotlib PIL tqdm threadpoolctl filelock".split()
    included = [path.stem for path in [*directory.iterdir(), *directory.glob("tutorials/*")]]
    for path in [*directory.glob("*.py"), *directory.glob("[ct]*/**/*.py")]:
        for node in ast.parse(path.read_text("utf-8")).body:
            if isinstance(node, ast.Import | ast.ImportFrom):
                name = getattr(node, "module", node.names[0].name).split(".")[0]
                assert name in {*required, *included, *sys.stdlib_module_names}, path


def test_self_check_reports_a_syntax_error_and_the_exercises_that_it_blocks(tmp_path):
    assert run_script("tutorials/handout.py", tmp_path, "--week", 1, cwd=ROOT).returncode == 0
    nets = (ROOT / "nets.py").read_text("utf-8")
    nets += "class Adam:\n    def __init__(*args): pass\n    def step(self, gradient): (\n"
    (tmp_path / "nets.py").write_text(nets, "utf-8")
    process = run_script(tmp_path / "tutorials/exercises.py", cwd=ROOT)
    assert re.search(r"Adam.step +0/10 +SyntaxError: line \d+", process.stdout)
    assert "requires step" in process.stdout and "dagger is not implemented" in process.stdout
    assert process.returncode == 1 and process.stdout.endswith("\n32 of 60\n")


def test_non_empty_directory_is_not_overwritten(tmp_path):
    (tmp_path / "nets.py").write_text("existing")
    with pytest.raises(ValueError, match="not empty"):
        handout.write_handout(tmp_path, 1)
    assert (tmp_path / "nets.py").read_text() == "existing"


def test_injected_bug_that_does_not_match_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setitem(handout.INJECTED_BUGS, "fit_curve", ("no such line", "bug"))
    with pytest.raises(ValueError, match="'no such line' must occur once in tutorials/bugs"):
        handout.write_handout(tmp_path, 1)
    assert not any(tmp_path.iterdir())
