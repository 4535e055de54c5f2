"""What code does, apart from its comments, docstrings, layout and place on the disk."""

import ast
import bisect
import dis
import functools
import inspect
from dataclasses import dataclass
from types import CodeType
from typing import Any

_LAYOUT_ONLY = ("NOP", "EXTENDED_ARG")
_KINDS_OF_FUNCTION = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_GENERATOR | inspect.CO_COROUTINE


@functools.lru_cache(maxsize=4_096)
def bare_source(text: bytes) -> str:
    """Return a module's source in one layout, without comments and docstrings."""
    tree = ast.parse(text)
    for node in ast.walk(tree):
        has_docstring = isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef)
        if has_docstring and ast.get_docstring(node) is not None:  # type: ignore[arg-type]
            del node.body[0]  # type: ignore[attr-defined]
    return ast.unparse(tree)


@dataclass(frozen=True)
class Import:
    module: str
    names: tuple[str, ...]
    level: int
    """The leading dots of a relative import."""


@dataclass(frozen=True)
class Compiled:
    """A function's code, with that of the functions and classes inside it. A notebook has no other source."""

    steps: list[Any]
    global_names: list[str]
    imports: list[Import]
    names: set[str]
    """Of the globals, attributes and imports that it uses."""


def read_code(code: CodeType) -> Compiled:
    bytecode = dis.Bytecode(code)
    instructions = [one for one in bytecode if one.opname not in _LAYOUT_ONLY]
    offsets = [one.offset for one in instructions]
    position = functools.partial(bisect.bisect_left, offsets)

    arguments = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount
    steps: list[Any] = [arguments, code.co_varnames, code.co_freevars, code.co_flags & _KINDS_OF_FUNCTION]
    for entry in bytecode.exception_entries:  # type: ignore[attr-defined]
        steps.append((position(entry.start), position(entry.end), position(entry.target)))

    read = Compiled(steps, [], [], set(code.co_names))
    for index, instruction in enumerate(instructions):
        argument = _argument(instruction, code)
        if instruction.opcode in dis.hasjrel:
            argument = position(argument)
        elif isinstance(argument, CodeType):
            inner = read_code(argument)
            read.global_names.extend(inner.global_names)
            read.imports.extend(inner.imports)
            read.names.update(inner.names)
            argument = inner.steps
        elif instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            read.global_names.append(argument)
        elif instruction.opname == "IMPORT_NAME":
            level, names = (one.argval for one in instructions[index - 2 : index])
            read.imports.append(Import(argument, names or (), level))
        steps.append((instruction.opname, argument))
    return read


def _argument(instruction: dis.Instruction, code: CodeType) -> Any:
    # Python 3.11 does not look up the constant that holds a call's keywords.
    if instruction.opcode in dis.hasconst and instruction.arg is not None:
        return code.co_consts[instruction.arg]
    return instruction.argval
