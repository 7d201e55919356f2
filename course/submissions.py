"""Find each student's answers in directories, archives, scripts and notebooks."""

import ast
import contextlib
import json
import lzma
import re
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from course.catalogue import EXERCISES, Exercise
from course.source import find_definition, parse_statements
from envs.storage import InputError

MAX_FILE_BYTES = 20_000_000
MAX_DEPTH = 12  # of nested directories and archives
IGNORED_PATTERNS = re.compile(r"\..*|__MACOSX|__pycache__|site-packages")
ARCHIVE_SUFFIX = re.compile(r"\.(zip|tgz|tar|tar\.gz|tar\.bz2|tar\.xz|rar|7z)$", re.IGNORECASE)
ARCHIVE_ERRORS = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError)
READ_ERRORS = (*ARCHIVE_ERRORS, OSError, RuntimeError, ValueError, KeyError, TypeError)


def is_archive(path: Path) -> bool:
    return bool(ARCHIVE_SUFFIX.search(path.name)) and not path.is_dir()


def is_source(path: Path) -> bool:
    return path.suffix.lower() in (".py", ".ipynb") and not path.is_dir()


def iterate_members(path: Path) -> Iterator[tuple[str, IO[bytes] | None]]:
    """Yield each member's name and open file, or None for a directory. Links are omitted."""
    if path.suffix.lower() in (".rar", ".7z"):
        raise ValueError("unsupported archive format; use zip or tar")
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            for name in archive.namelist():
                yield name, None if name.endswith(("/", "\\")) else archive.open(name)
    else:
        with tarfile.open(path) as tar:
            yield from ((m.name, tar.extractfile(m)) for m in tar if m.isfile() or m.isdir())


def open_directory(path: Path, scratch_directory: Path) -> Path:
    """Return a directory unchanged, or extract an archive to a new one in `scratch_directory`."""
    if not is_archive(path):
        return path
    directory = Path(tempfile.mkdtemp(dir=scratch_directory))
    for name, file in iterate_members(path):
        parts = [part for part in re.split(r"[/\\:]", name) if part.strip(".")]
        if not any(map(IGNORED_PATTERNS.fullmatch, parts)):
            target = directory.joinpath(*parts)
            (target.parent if file else target).mkdir(parents=True, exist_ok=True)
            if file:  # one byte past the limit is enough for `copy_submission` to reject it
                target.write_bytes(file.read(-1 if is_archive(target) else MAX_FILE_BYTES + 1))
    return directory


def list_submissions(path: Path, scratch_directory: Path) -> tuple[list[Path], list[Path]]:
    """Return the students' entries in the directory or archive `path`, and the skipped entries.

    A single entry that contains several submissions, such as class/ in class.zip, is the class.
    """
    try:
        entries = sorted(open_directory(path, scratch_directory).iterdir())
    except READ_ERRORS as error:
        raise InputError(f"cannot read {path}: {error}") from None
    if {entry.name for entry in entries} & {Path(e.file).name for e in EXERCISES}:
        raise InputError(f"{path} is one student's work; add --one, or give its parent directory")
    visible = [entry for entry in entries if not IGNORED_PATTERNS.fullmatch(entry.name)]
    submissions = [e for e in visible if e.is_dir() or is_archive(e) or is_source(e)]
    skipped = [entry for entry in entries if entry not in submissions]
    if len(submissions) == 1:
        with contextlib.suppress(InputError):  # the entry is a student's
            nested, nested_skipped = list_submissions(submissions[0], scratch_directory)
            if len(nested) > 1:
                return nested, skipped + nested_skipped
    return submissions, skipped


def copy_submission(path: Path, directory: Path, relative_path: Path) -> Iterator[str]:
    """Copy `path` to `directory / relative_path`, extracting archives. Yield each read error."""
    try:
        if path.is_dir() or is_archive(path):
            if len(relative_path.parts) > MAX_DEPTH:
                raise ValueError(f"it is nested more than {MAX_DEPTH} levels deep")
            for child in sorted(open_directory(path, directory.parent).iterdir()):
                if not IGNORED_PATTERNS.fullmatch(child.name):
                    yield from copy_submission(child, directory, relative_path / child.name)
        elif path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"it exceeds the limit of {MAX_FILE_BYTES:,} bytes")
        else:
            (directory / relative_path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, directory / relative_path)
    except READ_ERRORS as error:
        yield f"cannot read {relative_path}: {error}"


def read_source(path: Path) -> str:
    """Return the text of a script, or the concatenated code cells of a notebook."""
    text = path.read_text("utf-8-sig", "replace")
    if path.suffix.lower() == ".py":
        return text
    cells = [cell for cell in json.loads(text)["cells"] if cell["cell_type"] == "code"]
    return "".join("".join(cell["source"]) + "\n" for cell in cells)


def is_stub(node: ast.FunctionDef) -> bool:
    first = node.body[-1] if ast.get_docstring(node) and len(node.body) == 2 else node.body[0]
    return isinstance(first, ast.Raise) and "NotImplementedError" in ast.unparse(first)


def find_answer(exercise: Exercise, directory: Path) -> Path:
    """Return the least deeply nested file that implements `exercise`, relative to `directory`."""
    stem, implementations, errors = Path(exercise.file).stem, {}, []
    for file in sorted(p for p in directory.rglob("*") if is_source(p) and stem in p.name.lower()):
        path = file.relative_to(directory)
        try:
            node = find_definition(parse_statements(read_source(file)), exercise.function)
        except READ_ERRORS as error:
            errors.append(f"cannot read {path}: {error}")
            continue
        if node and not is_stub(node):
            implementations[path] = ast.dump(node)
        else:
            errors.append(f"not implemented in {path}")
    if not implementations:
        raise InputError("; ".join(errors) or f"no {stem}.py was submitted")
    min_depth = min(len(path.parts) for path in implementations)
    first, *others = (path for path in implementations if len(path.parts) == min_depth)
    for other in others:
        if implementations[other] != implementations[first]:
            raise InputError(f"{first} and {other} differ; remove one and grade again")
    return first
