"""Assertions whose message is a hint: the test case, and the expected and actual values."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nets import Array, Loss, check_gradient

__tracebackhide__ = True  # pytest omits this module's frames


def expect_true(condition: Any, hint: str) -> None:
    if not condition:
        raise AssertionError(hint)


def format_values(values: Any) -> str:
    numbers = np.ravel(values).astype(float)
    return np.array2string(numbers, 200, precision=5, suppress_small=True, threshold=8)


def expect_close(actual: Any, expected: Any, case: str, atol: float = 1e-6) -> None:
    """Require equal shapes, and values that differ by at most `atol`."""
    expect_true(actual is not None, f"{case}: got None")
    shapes = f"expected shape {np.shape(expected)}, got {np.shape(actual)}"
    expect_true(np.shape(actual) == np.shape(expected), f"{case}: {shapes}")
    values = f"expected {format_values(expected)} ± {atol:g}, got {format_values(actual)}"
    expect_true(np.allclose(actual, expected, rtol=0, atol=atol), f"{case}: {values}")


def expect_tuple(result: Any, *names: str) -> Any:
    """Return `result`, which must have one element for each of `names`."""
    is_valid = isinstance(result, tuple | list) and len(result) == len(names)
    expect_true(is_valid, f"the function must return ({', '.join(names)})")
    return result


def expect_loss(result: Any, value: float, case: str, gradient: Any = None) -> None:
    """Require a (value, gradient) pair with this `value`, and this `gradient` if one is given."""
    expect_close(expect_tuple(result, "value", "gradient")[0], value, f"value, {case}")
    if gradient is not None:
        expect_close(result[1], gradient, f"gradient, {case}")


def expect_gradient(compute_loss: Callable[[], Loss], wrt: Array, case: str) -> None:
    """Compare the gradient with respect to `wrt` against finite differences."""
    try:
        check_gradient(compute_loss, wrt, tolerance=1e-5)
    except AssertionError as error:
        raise AssertionError(f"{case}: {error}") from None
