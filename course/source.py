"""Load single definitions, with their dependencies, from a file that may have syntax errors."""

import ast
import contextlib
import re
import symtable
import sys
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from importlib.util import module_from_spec, spec_from_file_location
from itertools import pairwise
from pathlib import Path
from typing import Any
from unittest import mock

from course.catalogue import EXERCISES, ROOT, Exercise

STATEMENT_START = r"^(@.*\n)*(def |class |import |from \S+ import |\w+(, \w+)*(: .+)? = )"
METHOD_START = r"^(    @.*\n)*    def "
Statements = Sequence[ast.stmt]


def split_blocks(source: str, start_pattern: str) -> list[str]:
    starts = [match.start() for match in re.finditer(start_pattern, source, re.MULTILINE)]
    return [source[start:end] for start, end in pairwise([0, *starts, len(source)])]


def find_syntax_error(block: str, first_line: int = 1) -> str:
    """Return the compiler's error for a `block` that starts at `first_line`, or "" if none."""
    try:
        compile("\n" * (first_line - 1) + block, "", "exec")
    except SyntaxError as error:
        return f"line {error.lineno}: {error.msg}"
    except (ValueError, RecursionError, MemoryError) as error:
        return repr(error)
    return ""


def make_error_stub(block: str, message: str) -> str:
    """Return as many lines as `block`. If it defines a function, that now raises `message`."""
    header = re.search(r"^ *def \w+", block, re.MULTILINE)
    stub = f"{header[0]}(*_, **__): raise SyntaxError({message!r})" if header else ""
    return stub + "\n" * block.count("\n")


def repair_syntax(source: str) -> str:
    """Return `source` with an error stub for each statement or method that does not compile."""
    repaired = ""
    for block in split_blocks(source, STATEMENT_START):
        first_line = repaired.count("\n") + 1
        if re.match(r"(@.*\n)*class ", block):
            block, *methods = split_blocks(block, METHOD_START)
            for method in methods:
                error = find_syntax_error("class C:\n" + method, first_line + block.count("\n") - 1)
                block += make_error_stub(method, error) if error else method
        error = find_syntax_error(block, first_line)
        repaired += make_error_stub(block, error) if error else block
    return repaired


@lru_cache(32)
def parse_statements(source: str) -> Statements:
    """Return the top-level statements of `source`, after repairing its syntax if necessary."""
    if find_syntax_error(source):
        source = repair_syntax(source)
    return [] if find_syntax_error(source) else ast.parse(source).body


def find_definition(body: Statements, qualified_name: str) -> Any:
    """Return the AST node of the last definition of `name` or `Class.method`, or None."""
    name, _, method_name = qualified_name.partition(".")
    for node in reversed(body):
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and node.name == name:
            return find_definition(node.body, method_name) if method_name else node
    return None


def get_bound_names(node: ast.stmt) -> set[str]:
    match node:
        case ast.FunctionDef() | ast.ClassDef():
            return {node.name}
        case ast.Import() | ast.ImportFrom():
            return {(alias.asname or alias.name).split(".")[0] for alias in node.names}
        case ast.Assign() | ast.AnnAssign():
            names = (child for child in ast.walk(node) if isinstance(child, ast.Name))
            return {name.id for name in names if isinstance(name.ctx, ast.Store)}
    return set()


def get_global_references(scope: symtable.SymbolTable) -> set[str]:
    names = {s.get_name() for s in scope.get_symbols() if s.is_global() and s.is_referenced()}
    return names.union(*map(get_global_references, scope.get_children()))


def find_dependencies(body: Statements, roots: Statements, skip: Collection[str]) -> Statements:
    """Return `roots` and the statements that bind the globals they use, except those in `skip`."""
    required, pending = set(roots), list(roots)
    while pending:
        scope = symtable.symtable(ast.unparse(pending.pop()), "", "exec")
        names = {"*", *get_global_references(scope)} - set(skip)
        found = [node for node in body if node not in required and names & get_bound_names(node)]
        required.update(found)
        pending += found
    return [node for node in body if node in required]


def execute_statements(body: Statements, file: str, *namespaces: dict[str, Any]) -> None:
    exec(compile(ast.Module(list(body), []), file, "exec"), *namespaces)


def load_definitions(file: str, names: Collection[str] = (), **overrides: Any) -> Any:
    """Return `file` as a new module: all of it, or only `names` and their dependencies.

    `file` is relative to the project, and `overrides` replace its globals of the same names.
    """
    body = parse_statements((ROOT / file).read_text("utf-8-sig", "replace"))
    if names:
        roots = [next(node for node in body if name in get_bound_names(node)) for name in names]
        body = find_dependencies(body, roots, skip=overrides)
    spec: Any = spec_from_file_location(Path(file).stem, ROOT / file)
    module = module_from_spec(spec)
    sys.path.append(str(ROOT / "tutorials"))  # the tutorials import `common`
    sys.modules[spec.name] = module  # @dataclass looks the module up
    try:
        for node in body:
            vars(module).update(overrides)
            execute_statements([node], file, vars(module))
    finally:
        del sys.modules[spec.name]
    return module


def load_module(file: str) -> Any:
    """Import `file` once. Of a numbered tutorial, load only the exercise's function."""
    name = Path(file).stem
    names = [e.name for e in EXERCISES if e.file == file and name[0].isdigit()]
    if name not in sys.modules:
        sys.modules[name] = load_definitions(file, names)
    return sys.modules[name]


@contextlib.contextmanager
def patch_submission(exercise: Exercise, source: str) -> Iterator[None]:
    """Replace the exercise's function by the one in `source`, with the helpers that it adds."""
    module, body = load_module(exercise.file), parse_statements(source)
    class_name = exercise.function.rpartition(".")[0]
    owner = getattr(module, class_name) if class_name else module
    roots = [find_definition(body, exercise.function)]
    if submitted_class := find_definition(body, class_name):
        roots += [node for node in submitted_class.body if get_bound_names(node) - set(dir(owner))]
    helpers = [node for node in find_dependencies(body, roots, vars(module)) if node not in roots]
    with mock.patch.dict(vars(module)):
        replacements: dict[str, Any] = {}
        execute_statements(helpers, exercise.file, vars(module))
        execute_statements(roots, exercise.file, vars(module), replacements)
        with mock.patch.multiple(owner, create=True, **replacements):
            yield
