"""The students' command: print the marks of this project copy, with a hint for each failure."""

import argparse
import io
import sys

from course import runner
from course.catalogue import Exercise, get_exercises

Results = dict[Exercise, str]  # runner.PASS or a hint


def get_marks(results: Results) -> list[int]:
    return [exercise.marks if result == runner.PASS else 0 for exercise, result in results.items()]


def print_results(results: Results) -> int:
    """Print a row for each exercise, then the total. Return the exit status: 0 if all pass."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may lack Greek letters
        sys.stdout.reconfigure(errors="backslashreplace")
    marks = get_marks(results)
    print(f"week  {'exercise':24}marks  result")
    for (exercise, result), score in zip(results.items(), marks, strict=True):
        print(f"{exercise.week:4}  {exercise.function:24}{score:2}/{exercise.marks:<4}{result}")
    print(f"{sum(marks)} of {sum(exercise.marks for exercise in results)}")
    return 0 if all(marks) else 1


def main() -> None:
    parser = argparse.ArgumentParser(description="Check your answers. Exit with 0 if all pass.")
    parser.add_argument("names", nargs="*", metavar="NAME", help="check only these functions")
    parser.add_argument("--seconds", type=float, default=runner.DEFAULT_TIMEOUT, help="timeout")
    args = parser.parse_args()
    exercises = get_exercises()
    for name in args.names:
        if not any(name in (e.name, e.function) for e in exercises):
            parser.error(f"{name} is not one of {', '.join(e.name for e in exercises)}")
    if args.names:
        exercises = [e for e in exercises if {e.name, e.function} & set(args.names)]

    runner.configure_processes()
    results: Results = {}
    for exercise in exercises:
        failed = [e.name for e, result in results.items() if result != runner.PASS]
        if blockers := [name for name in exercise.prerequisites.split() if name in failed]:
            results[exercise] = f"requires {', '.join(blockers)}"
        else:
            results[exercise] = runner.run_isolated_check(exercise, args.seconds)
    sys.exit(print_results(results))
