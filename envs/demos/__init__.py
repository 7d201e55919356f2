"""Demonstrations in and out: .npz, CSV, Minari datasets and plain arrays."""

from envs.demos.sources import describe, from_arrays, from_teacher, load, read_env_spec, save
from envs.demos.validation import validate_demos

__all__ = [
    "describe",
    "from_arrays",
    "from_teacher",
    "load",
    "read_env_spec",
    "save",
    "validate_demos",
]
