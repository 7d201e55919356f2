"""Each check passes on the reference function, and fails on wrong answers with a specific hint."""

import contextlib
import functools

import pytest
from wrong_answers import WRONG_ANSWERS

from course.catalogue import EXERCISES, ROOT, WEEKS, get_exercises
from course.handout import remove_answers
from course.runner import PASS, run_check
from course.source import load_module, patch_submission

get_stubs = functools.cache(lambda file: remove_answers(file, None))


def find_prerequisites(exercise):
    by_name = {other.name: other for other in get_exercises(exercise.week)}
    direct = [by_name[name] for name in exercise.prerequisites.split()]
    return {exercise}.union(*map(find_prerequisites, direct))


@pytest.mark.parametrize("exercise", EXERCISES, ids=lambda e: e.name)
def test_check_calls_only_its_listed_prerequisites_and_fails_on_the_stub(exercise):
    with contextlib.ExitStack() as stack:
        for other in set(get_exercises(exercise.week)) - find_prerequisites(exercise):
            stack.enter_context(patch_submission(other, get_stubs(other.file)))
        assert run_check(exercise, (ROOT / exercise.file).read_text("utf-8")) == PASS
    assert run_check(exercise, get_stubs(exercise.file)) != PASS


@pytest.mark.parametrize("exercise", EXERCISES, ids=lambda e: e.name)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_wrong_answers_fail_with_the_expected_hint(exercise, monkeypatch):
    module, class_name = load_module(exercise.file), exercise.function.rpartition(".")[0]
    owner = getattr(module, class_name) if class_name else module
    reference = getattr(owner, exercise.name)
    cases = [(hint, wrapper) for name, hint, wrapper in WRONG_ANSWERS if name == exercise.name]
    assert len(cases) >= 3
    for hint, wrapper in cases:
        monkeypatch.setattr(owner, exercise.name, lambda *a, w=wrapper, **k: w(reference, *a, **k))
        assert hint in run_check(exercise)


@pytest.mark.parametrize("week", WEEKS)
def test_week_has_60_marks_for_code_and_40_for_the_report(week):
    rubric = (ROOT / f"course/weeks/week{week}.md").read_text("utf-8").split("### Rubric")[1]
    report_marks = sum(int(row.split("|")[2]) for row in rubric.strip().splitlines()[2:])
    assert (sum(exercise.marks for exercise in get_exercises(week)), report_marks) == (60, 40)
