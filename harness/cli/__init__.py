"""The command lines. They import the algorithms; only launchers import them."""

import contextlib
import io
import sys
import warnings
from collections.abc import Iterator

from envs.storage import InputError


@contextlib.contextmanager
def handle_cli_errors() -> Iterator[None]:
    """Wrap a command, so that bad input ends in one message. Bugs keep their tracebacks."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may have no κ
        sys.stdout.reconfigure(errors="backslashreplace")
    original_format = warnings.formatwarning
    warnings.formatwarning = lambda message, *_: f"warning: {message}\n"  # type: ignore[assignment]
    try:
        yield
    except InputError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else error
        sys.exit(f"error: {cause}")
    except KeyboardInterrupt:
        print("\ninterrupted", file=sys.stderr)
        sys.exit(130)
    finally:
        warnings.formatwarning = original_format
