"""Run one check in its own process group, with a timeout. This is not a sandbox."""

import contextlib
import importlib
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from course.catalogue import EXERCISES, Exercise
from course.source import load_module, patch_submission

PASS = "pass"
DEFAULT_TIMEOUT = 20.0  # seconds
MAX_MEMORY_BYTES = 2 * 1024**3
IMPORT_ADVICE = ". Put helpers in the exercise's file, or in a module that is not in the handout"
PRELOADED = "scipy.optimize scipy.ndimage gymnasium mujoco matplotlib.figure unittest.mock"
CONTEXT: Any = multiprocessing.get_context("spawn" if os.name == "nt" else "forkserver")


def configure_processes() -> None:
    """Use one BLAS thread, and import the libraries once, in the fork server. Windows has none."""
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    if os.name != "nt":
        CONTEXT.set_forkserver_preload(PRELOADED.split())


def run_check(exercise: Exercise, source: str | None = None) -> str:
    """Return PASS or a hint for the function in `source`, or by default for this project's."""
    try:
        for earlier in EXERCISES[: EXERCISES.index(exercise) + 1]:
            if "/" not in earlier.file:
                load_module(earlier.file)  # unlike `import`, this tolerates syntax errors
        checks = importlib.import_module(f"course.checks.test_week{exercise.week}")
        with patch_submission(exercise, source) if source else contextlib.nullcontext():
            getattr(checks, f"test_{exercise.name}")()
    except (Exception, SystemExit) as error:
        if isinstance(error, AssertionError | NotImplementedError) and str(error):
            return str(error)
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == exercise.file]
        location = f" ({exercise.file}, line {lines[-1]})" if lines else ""
        advice = IMPORT_ADVICE if source and isinstance(error, ImportError) else ""
        return f"{type(error).__name__}: {error}{location}{advice}"
    return PASS


def kill_process_group(pid: int) -> None:
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(pid)], capture_output=True)
    else:
        with contextlib.suppress(OSError):  # the group has no process left
            os.killpg(pid, signal.SIGKILL)


def exit_with_parent(parent: Any) -> None:
    parent.join()
    kill_process_group(os.getpid())


def run_child(exercise: Exercise, source: str, paths: Sequence[Path], cwd: str, pipe: Any) -> None:
    """Isolate this process, and send the result of `run_check` through `pipe`."""
    if sys.platform != "win32":
        os.setsid()
    parent = multiprocessing.parent_process()
    threading.Thread(target=exit_with_parent, args=[parent], daemon=True).start()
    if sys.platform == "linux":
        import resource

        with contextlib.suppress(ValueError):  # a lower limit is already set
            resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    os.chdir(cwd)
    sys.stdout = sys.stderr = open(os.devnull, "w", encoding="utf-8")  # noqa: SIM115
    sys.path[:0] = map(str, paths)
    for name in [name for name in sys.modules if name.partition(".")[0] == "course"]:
        del sys.modules[name]  # so that the project is imported from `paths`
    result = importlib.import_module(__name__).run_check(exercise, source)
    pipe.send_bytes(result[:1000].encode(errors="replace"))


def run_isolated_check(
    exercise: Exercise,
    timeout: float,
    source: str | None = None,
    import_paths: Sequence[Path] = (),
    cancelled: threading.Event | None = None,
) -> str:
    """Return the result of `run_check` from a child process that searches `import_paths` first.

    Its process group is killed on return, after `timeout` seconds, or once `cancelled` is set.
    """
    reader, writer = CONTEXT.Pipe(duplex=False)
    with reader, tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cwd:
        child = CONTEXT.Process(None, run_child, args=(exercise, source, import_paths, cwd, writer))
        with writer:
            child.start()
        deadline = time.monotonic() + timeout
        try:
            while not reader.poll(0.05):
                if cancelled and cancelled.is_set():
                    raise KeyboardInterrupt
                if time.monotonic() > deadline:
                    return f"timeout after {timeout:g} s; check for an infinite loop"
            child.join(1)  # a normal exit releases its semaphores
            return reader.recv_bytes().decode()
        except (EOFError, OSError):
            return "the process exited before the check finished"
        finally:
            kill_process_group(child.pid)
            child.kill()  # in case it has not created its group yet
            child.join()
