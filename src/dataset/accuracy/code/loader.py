"""Loads the solution from a reply's blocks and runs a task's tests, in the sandbox.

The solution is the last block that defines a tested function, or else the last that is
a function's body. The other blocks may add imports, helpers and constants.
It must run on Python 3.9.
"""

from __future__ import annotations
import __future__

import ast
import builtins
import copy
import importlib.util
import random
import re
import sys
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import Any

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
DEFINITIONS = (*FUNCTIONS, ast.ClassDef)
IMPORTS = (ast.Import, ast.ImportFrom)
DECLARATIONS = (*DEFINITIONS, *IMPORTS, ast.Assign, ast.AnnAssign)
FUTURE_IMPORT = re.compile(r"^[ \t]*from __future__ import .*$", re.MULTILINE)
CODE_RESUMES = re.compile(r"^(def |class |import |from \S+ import |@\w)", re.MULTILINE)
UNINDENTED_LINE = re.compile(r"^[^\s#]", re.MULTILINE)
HEADER_WITH_BODY = re.compile(r"^def (\w+)\(.*\n+[ \t]+\S", re.MULTILINE)


@dataclass
class Block:
    statements: list[ast.stmt]
    # If the statements are indented, what follows them at the margin.
    after: list[ast.stmt]


def parse(text: str) -> Block:
    """Accepts indented code, also if its first line has lost its indentation."""
    try:
        return Block(ast.parse(text).body, [])
    except SyntaxError:
        pass
    indents = re.findall(r"^[ \t]+(?=\S)", text, re.MULTILINE)
    for indent in ["", min(indents, key=len, default="")]:
        try:
            wrapper, *after = ast.parse(f"def _():\n{indent}{text}").body
        except SyntaxError:
            continue
        assert isinstance(wrapper, ast.FunctionDef)
        return Block(wrapper.body, after)
    raise SyntaxError


def parse_all(texts: list[str]) -> tuple[list[Block], bool]:
    """The code in the texts, and whether all of them were code to their end."""
    blocks = []
    is_all_code = True
    for text in texts:
        rest = FUTURE_IMPORT.sub("", text).lstrip("\n")
        while rest:
            block, end = parse_start(rest)
            blocks.append(block)
            is_all_code = is_all_code and end == len(rest)
            resumes = CODE_RESUMES.search(rest, end + 1)
            rest = rest[resumes.start() :] if resumes else ""
    return [block for block in blocks if block.statements], is_all_code


def parse_start(text: str) -> tuple[Block, int]:
    """The code before any prose or sample output, and where it ends."""
    ends = [line.start() for line in UNINDENTED_LINE.finditer(text)]
    for end in [len(text), *reversed(ends)]:
        try:
            return parse(text[:end]), end
        except SyntaxError:
            continue
    return Block([], []), 0


def nodes_run_now(node: ast.AST) -> Iterator[ast.AST]:
    """Like ast.walk, but it does not enter definitions."""
    yield node
    if not isinstance(node, (*DEFINITIONS, ast.Lambda)):
        for child in ast.iter_child_nodes(node):
            yield from nodes_run_now(child)


def called_names(statement: ast.AST) -> set[str]:
    calls = (node for node in nodes_run_now(statement) if isinstance(node, ast.Call))
    return {ast.unparse(call.func) for call in calls}


def assigned_names(statement: ast.stmt) -> set[str]:
    names = (node for node in nodes_run_now(statement) if isinstance(node, ast.Name))
    return {name.id for name in names if isinstance(name.ctx, ast.Store)}


def is_stub(statement: ast.stmt) -> bool:
    """A function of only a docstring, `...` or `pass`, as when the task is restated."""
    return isinstance(statement, FUNCTIONS) and all(
        isinstance(line, ast.Pass)
        or (isinstance(line, ast.Expr) and isinstance(line.value, ast.Constant))
        for line in statement.body
    )


def defined_functions(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.Assign):
        is_function = isinstance(statement.value, (ast.Lambda, ast.Name, ast.Attribute))
        return assigned_names(statement) if is_function else set()
    functions = (n for n in nodes_run_now(statement) if isinstance(n, FUNCTIONS))
    return {function.name for function in functions if not is_stub(function)}


def functions_in(block: Block) -> set[str]:
    return set().union(*map(defined_functions, block.statements + block.after))


def is_body(block: Block) -> bool:
    return any(
        isinstance(node, (ast.Return, ast.Yield, ast.YieldFrom))
        for statement in block.statements
        for node in nodes_run_now(statement)
    )


def is_demo(statement: ast.stmt, tested: set[str]) -> bool:
    """Whether it only tries out or shows the solution."""
    if isinstance(statement, ast.Assert):
        return True
    calls = called_names(statement)
    if isinstance(statement, ast.Expr) and "print" in calls:
        return True
    return bool(calls & {*tested, "input", "main", "unittest.main"})


def read_names(nodes: list[ast.AST]) -> set[str]:
    names = (node for node in nodes if isinstance(node, ast.Name))
    return {name.id for name in names if isinstance(name.ctx, ast.Load)}


def is_demo_input(
    statement: ast.stmt, demos: list[ast.stmt], solution: Block, scope: dict[str, Any]
) -> bool:
    """Whether it would replace a name of the solution's with an example's value."""
    names = assigned_names(statement)
    # Beside the solution, a call may be what fills in its table.
    is_setup = statement in solution.statements and bool(called_names(statement))
    is_assignment = isinstance(statement, (ast.Assign, ast.AnnAssign))
    if demos and is_assignment and names & scope.keys() and not is_setup:
        return True
    # A builtin's name is a constant only if the solution alone reads it, as a value.
    nodes = [n for s in solution.statements + solution.after for n in ast.walk(s)]
    called = read_names([node.func for node in nodes if isinstance(node, ast.Call)])
    shown = read_names([node for demo in demos for node in ast.walk(demo)])
    return bool(names & vars(builtins).keys() - (read_names(nodes) - called - shown))


def lacks_package(block: Block, tested: set[str]) -> bool:
    statements = block.statements + block.after
    required = statements[: count_required(statements, tested)]
    nodes = [node for statement in required for node in ast.walk(statement)]
    # An import under `try` may have a fallback.
    optional = {n for t in nodes if isinstance(t, ast.Try) for n in ast.walk(t)}
    modules = []
    for node in set(nodes) - optional:
        if isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module:
            modules.append(node.module)
    packages = {module.split(".")[0] for module in modules} - sys.modules.keys()
    return not all(map(importlib.util.find_spec, packages))


def without_unusable_versions(blocks: list[Block], tested: set[str]) -> list[Block]:
    """A version that needs a missing package gives way to one that does not."""
    versions = [block for block in blocks if functions_in(block) & tested]
    unusable = [block for block in versions if lacks_package(block, tested)]
    if len(unusable) == len(versions):
        return blocks
    return [block for block in blocks if block not in unusable]


def check_last_version_parses(texts: list[str], tested: set[str]) -> None:
    """An earlier version must not stand in for a correction that is broken."""
    versions = [
        text[header.start() :]
        for text in map(textwrap.dedent, texts)
        for header in HEADER_WITH_BODY.finditer(text)
        if header[1] in tested
    ]
    if versions and not parse_start(versions[-1])[0].statements:
        raise SyntaxError


def run(
    statements: list[ast.stmt], scope: dict[str, Any], compiler_flags: int = 0
) -> None:
    module = ast.Module(statements, type_ignores=[])
    code = compile(module, "<code>", "exec", compiler_flags, dont_inherit=True)
    exec(code, scope)  # noqa: S102


def run_optional(statement: ast.stmt, scope: dict[str, Any], flags: int) -> None:
    """If the solution needs a statement that fails here, the tests will fail."""
    # A restated signature must not replace the real function.
    if is_stub(statement):
        return
    try:
        run([statement], scope, flags)
    except Exception:  # noqa: BLE001
        return


def load(
    blocks: list[Block],
    solution: Block,
    tested: set[str],
    scope: dict[str, Any],
    flags: int,
) -> None:
    """Only the solution's statements up to its tested function may fail the reply."""
    for block in blocks:
        statements = block.statements + block.after
        required = 0
        only_declares = False
        if block is solution:
            required = count_required(statements, tested)
        else:
            only_declares = not any(isinstance(s, DEFINITIONS) for s in statements)
        demos = [statement for statement in statements if is_demo(statement, tested)]
        for index, statement in enumerate(statements):
            if statement in demos:
                demos.remove(statement)
                continue
            if only_declares and not isinstance(statement, DECLARATIONS):
                continue
            if index < required:
                run([statement], scope, flags)
            elif not is_demo_input(statement, demos, solution, scope):
                run_optional(statement, scope, flags)


def count_required(statements: list[ast.stmt], tested: set[str]) -> int:
    for count in range(len(statements), 0, -1):
        if defined_functions(statements[count - 1]) & tested:
            return count
    return len(statements)


def future_flags(texts: list[str]) -> int:
    """Statements are compiled one by one, so the import cannot set its own flag."""
    imports = FUTURE_IMPORT.findall("\n".join(texts))
    if any("annotations" in line for line in imports):
        return __future__.annotations.compiler_flag
    return 0


def new_scope() -> dict[str, Any]:
    """Its name is not `__main__`. Dataclasses and pickle look it up in sys.modules."""
    module = ModuleType("solution")
    sys.modules[module.__name__] = module
    # Some tests draw their inputs at random, and marks must repeat.
    random.seed(0)
    return vars(module)


def parse_prompt(prompt: str) -> list[ast.stmt]:
    try:
        return ast.parse(prompt).body
    except SyntaxError:
        # It ends in a signature without a docstring.
        return ast.parse(f"{prompt}\n    pass").body


def find_function(statements: list[ast.stmt], name: str) -> ast.FunctionDef:
    functions = [s for s in statements if isinstance(s, ast.FunctionDef)]
    return {function.name: function for function in functions}[name]


def completed(unfinished: ast.FunctionDef, body: Block) -> Block:
    function = copy.copy(unfinished)
    function.body = unfinished.body + body.statements
    return Block([function], body.after)


def test_human_eval(texts: list[str], prompt: str, test: str, name: str) -> None:
    given = parse_prompt(prompt)
    unfinished = find_function(given, name)
    parsed, is_all_code = parse_all(texts)
    bodies = [block for block in parsed if is_body(block)]
    blocks = [block for block in parsed if not is_body(block)]
    check_last_version_parses(texts, {name})
    blocks = without_unusable_versions(blocks, {name})
    complete = [block for block in blocks if name in functions_in(block)]
    if complete:
        solution = complete[-1]
    elif bodies:
        solution = completed(unfinished, bodies[-1])
        blocks.append(solution)
    elif blocks and is_all_code:
        # A body need not return anything.
        solution = completed(unfinished, blocks.pop())
        blocks.append(solution)
    else:
        raise SyntaxError
    flags = future_flags([prompt, *texts])
    scope = new_scope()
    run(given, scope, flags)
    # HumanEval/115 has its import inside the function.
    run([s for s in unfinished.body if isinstance(s, IMPORTS)], scope, flags)
    load(blocks, solution, {name}, scope, flags)

    # The tests use the prompt's own helpers, whatever the reply made of them.
    test_scope = {"__name__": "tests"}
    run(given, test_scope, flags)
    test_scope[name] = scope[name]
    run(ast.parse(f"{test}\ncheck({name})").body, scope | test_scope)


def test_mbpp(texts: list[str], tests: str) -> None:
    parsed_tests = ast.parse(tests)
    parsed, is_all_code = parse_all(texts)
    blocks = [block for block in parsed if not is_body(block)]
    tested = called_names(parsed_tests) & set().union(*map(functions_in, blocks))
    check_last_version_parses(texts, tested)
    blocks = without_unusable_versions(blocks, tested)
    complete = [block for block in blocks if functions_in(block) & tested]
    if complete:
        solution = complete[-1]
    elif blocks and is_all_code:
        # It may be a class that is tested.
        solution = blocks[-1]
    else:
        raise SyntaxError
    scope = new_scope()
    load(blocks, solution, tested, scope, future_flags(texts))
    # A copy, so that the tests' variables do not replace the reply's.
    run(parsed_tests.body, dict(scope))
