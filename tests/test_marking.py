"""The grader, on mock submissions of week 1's `squared_error`, which is worth 6 marks."""

import csv
import json
import os
import shutil
import signal
import subprocess
import sys

import filelock
import pytest
from conftest import enable_sigint

from course import grading, handout, runner
from course.catalogue import EXERCISES, ROOT

EXERCISE_BY_NAME = {exercise.name: exercise for exercise in EXERCISES}


def make_answer(first_line="pass"):
    return f"""def squared_error(net, x, target):
    {first_line}
    y, inputs = net.forward(x)
    error = y - target[:, None]
    return (error**2).mean() / 2, net.backward(inputs, error / len(x))
"""


def write_files(files):
    for name, text in files.items():
        os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
        with open(name, "w", encoding="utf-8", newline="") as file:
            file.write(text)


def read_rows(path="marks.csv"):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return {row["student"]: (int(row["total"]), row["remarks"]) for row in csv.DictReader(file)}


@pytest.mark.parametrize("archive_format", ["zip", "gztar"])
def test_archived_class_gets_a_row_or_a_warning_for_every_entry(archive_format):
    write_files({"hw/Nets (1).py": "\ufeff" + make_answer().replace("\n", "\r\n")})
    write_files({"hw/__MACOSX/nets.py": make_answer("1 / 0")})
    shutil.make_archive("class/Zoë, 李", archive_format, "hw")
    os.mkdir("class/empty")
    cases = {  # student: (total, part of the remarks, files)
        "007": (6, "", {"007/hw/nets.py": make_answer(), "007/hw/old/nets.py": make_answer("1/0")}),
        "=1+1": (0, "not implemented", {"=1+1/nets.py": handout.remove_answers("nets.py", 1)}),
        "Zoë, 李": (6, "", {}),
        "empty": (0, "no nets.py was submitted", {}),
        "exits": (0, "process exited", {"exits/nets.py": make_answer("import os; os._exit(0)")}),
        "two": (0, "differ", {"two/a/nets.py": make_answer(), "two/b/nets.py": make_answer("1")}),
        "corrupt": (0, "cannot read corrupt.zip", {"corrupt.zip": "text", "index.html": ""}),
        "rar": (0, "unsupported archive format", {"rar.rar": ""}),
        "large": (0, "exceeds the limit", {"large/nets.py": make_answer() + " " * 20_000_000}),
    }
    for _, _, files in cases.values():
        write_files({f"class/{name}": text for name, text in files.items()})
    with pytest.warns(UserWarning, match="skipped index.html"):
        grading.main([shutil.make_archive("all", archive_format, ".", "class"), "--week", "1"])
    rows = {name.lstrip("'"): row for name, row in read_rows().items()}
    assert rows.keys() == cases.keys()
    for name, (total, remark, _) in cases.items():
        assert rows[name][0] == total and remark in rows[name][1], name


def test_submissions_have_separate_project_copies_and_their_own_helper_modules():
    cache = "import pathlib; cache = pathlib.Path(__file__).with_name('cache.txt')"
    write_files({"in/a/nets.py": make_answer(f"{cache}; cache.touch()")})
    write_files({"in/b/nets.py": make_answer(f"{cache}; assert not cache.exists()")})
    write_files({"in/c/nets.py": make_answer("from baselines import A; from util.b import B")})
    write_files({"in/c/baselines.py": "A = 1", "in/c/util/b.py": "B = 1"})
    write_files({"in/d/nets.py": make_answer("from policies import A"), "in/d/policies.py": "A=1"})
    write_files({"in/d/course/checks/test_week1.py": "def test_squared_error(): pass"})
    grading.main(["in", "--week", "1", "--jobs", "1"])
    assert [total for total, _ in read_rows().values()] == [6, 6, 6, 0]
    assert "not in the handout" in read_rows()["d"][1] and not (ROOT / "cache.txt").exists()


@pytest.mark.skipif(os.name == "nt", reason="uses fork")
def test_timeout_kills_the_process_group(tmp_path):
    lock = filelock.FileLock(tmp_path / "lock")
    source = f"""import fcntl, multiprocessing, time
def hold_lock():
    fcntl.flock(file := open({lock.lock_file!r}, "w"), fcntl.LOCK_EX)
    time.sleep(60)
child = multiprocessing.get_context("fork").Process(target=hold_lock)
{make_answer("child.start(); child.join()")}"""
    runner.configure_processes()
    assert "timeout" in runner.run_isolated_check(EXERCISE_BY_NAME["squared_error"], 3, source)
    assert (tmp_path / "lock").exists()
    lock.acquire(timeout=10)  # raises if the grandchild process still holds the lock


@pytest.mark.skipif(os.name == "nt", reason="uses POSIX signals")
def test_interrupt_saves_finished_rows_and_preserves_a_csv_created_meanwhile(tmp_path):
    os.mkfifo("started")
    hang = f"open({str(tmp_path / 'started')!r}, 'w').close(); import time; time.sleep(600)"
    write_files({"in/a/nets.py": make_answer(), "in/b/x": "", "in/c/nets.py": make_answer(hang)})
    command = [sys.executable, ROOT / "tutorials/mark.py", "in", "--week=1", "--jobs=1"]
    command.append("--seconds=600")
    with subprocess.Popen(command, stdout=subprocess.PIPE, preexec_fn=enable_sigint) as process:
        (tmp_path / "started").read_text()  # blocks until the third submission runs
        write_files({"marks.csv": "existing"})
        process.send_signal(signal.SIGINT)
        assert b"Graded 2 of 3 submissions into marks-2.csv" in process.communicate(timeout=60)[0]
    assert [total for total, _ in read_rows("marks-2.csv").values()] == [6, 0]
    assert process.returncode == 130 and (tmp_path / "marks.csv").read_text() == "existing"


def test_gradescope_results_include_an_answer_from_a_notebook(tmp_path):
    file = "tutorials/06_gail.py"
    sources = ["%matplotlib inline", (ROOT / file).read_text("utf-8")]
    notebook = json.dumps({"cells": [{"cell_type": "code", "source": s} for s in sources]})
    write_files({f"in/{file}": handout.remove_answers(file, 3)})
    write_files({"in/tutorials/06_gail.ipynb": notebook})
    for lesson in ("nets.py", "eril.py", "baselines.py"):
        shutil.copy(ROOT / lesson, "in")
    with pytest.raises(SystemExit, match="^0$"):
        grading.main(["in", "--week", "3", "--gradescope", "out/results.json"])
    tests = json.loads((tmp_path / "out/results.json").read_text())["tests"]
    assert [sum(test[key] for test in tests) for key in ("score", "max_score")] == [60, 60]
    assert {test["visibility"] for test in tests} == {"after_published"}


@pytest.mark.parametrize("line", ["x = (1", 'x = """1', "x = 1\n  y = 2", "break", "x\n\ty", "\0"])
def test_syntax_error_in_a_method_fails_only_that_method(line):
    source = f"class Adam:\n    def step(self, gradient):\n        {line}\n{make_answer()}"
    assert runner.run_check(EXERCISE_BY_NAME["step"], source).startswith("SyntaxError")
    assert runner.run_check(EXERCISE_BY_NAME["squared_error"], source) == runner.PASS


def test_helper_definitions_are_loaded_and_other_statements_are_not_executed():
    source = """from numpy import fmax
x, LOW = None, 0
y = 1 / 0
def relu(x): return fmax(x, LOW)
class MLP:
    def affine(self, i, x): return x @ self.layers[i][0] + self.layers[i][1]
    def forward(self, x):
        inputs = [x]
        for i in range(len(self.layers) - 1):
            inputs.append(relu(self.affine(i, inputs[-1])))
        return self.affine(-1, inputs[-1]), inputs
"""
    assert runner.run_check(EXERCISE_BY_NAME["forward"], source) == runner.PASS


def test_names_that_a_spreadsheet_would_convert_are_escaped():
    for name in ["=A1", "+1", "-1", "@SUM(1)", "\t=1", " =1", "007", "1e5", "TRUE", "mar12"]:
        assert grading.escape_cell(name) == f"'{name}"
    for name in ["Mary", "s0123", "Émile", "O'Neil"]:
        assert grading.escape_cell(name) == name


@pytest.mark.parametrize(
    "files, message",
    [
        ({"in/nets.py": ""}, "one student's work"),
        ({"in/.hidden": ""}, "no submissions"),
        ({"in/a/nets.py": "", "marks.csv": ""}, "never overwritten"),
        ({}, "does not exist"),
    ],
)
@pytest.mark.filterwarnings("ignore:skipped")
def test_invalid_command_is_rejected(files, message):
    write_files(files)
    with pytest.raises(SystemExit, match=message):
        grading.main(["in"])
