"""The process that expands one xacro file. It reads a JSON request from stdin, and writes a JSON response to stdout.

The `xacro` package hands expressions to Python's `eval`. Here `simpleeval` reads them instead, so that a file can do
arithmetic and look up data, but cannot reach Python's internals.
"""

import ast
import contextlib
import ctypes
import itertools
import json
import struct
import sys
from collections.abc import Iterator, Mapping, MutableMapping
from pathlib import Path
from typing import Any
from xml.dom import minidom

import simpleeval
import xacro
from xacro import substitution_args

from abreast.errors import AbreastError, unknown_name
from abreast.model.io import xml
from abreast.model.io.ros.packages import package_folders
from abreast.model.io.text import MAX_FILE_BYTES
from abreast.model.io.tinyxml import to_standard_xml

_MAX_MEMORY_BYTES = 2**30
_MAX_EVALUATED_ELEMENTS = 200_000  # A humanoid takes some 5,000.


class _XacroSymbols(MutableMapping[str, Any]):
    """A view of one of xacro's symbol tables for simpleeval, which can look names up but cannot list or change them.

    The table cannot be copied into a dict, since it evaluates a property on first use and searches enclosing scopes.
    """

    def __init__(self, table: Mapping[str, Any]) -> None:
        self._table = table

    def __getitem__(self, name: str) -> Any:
        return self._table[name]

    def __setitem__(self, name: str, value: Any) -> None:
        """Ignore the functions that simpleeval adds, so that only those in xacro's table can be called."""

    def __delitem__(self, name: str) -> None:
        raise KeyError(name)

    def __iter__(self) -> Iterator[str]:
        return iter(())

    def __len__(self) -> int:
        return 0


class _XacroEvaluator(simpleeval.EvalWithCompoundTypes):
    """simpleeval's evaluator, with the forms of call that xacro files use."""

    def _eval_call(self, node: ast.Call) -> Any:
        """Evaluate a call that may have *arguments and **keywords, which macros use to pass on lists and YAML."""
        arguments = list(self._eval(ast.List(node.args, ast.Load())))
        keywords: dict[str, Any] = {}
        for keyword in node.keywords:
            value = self._eval(keyword.value)
            keywords |= dict(value) if keyword.arg is None else {keyword.arg: value}
        function = self._eval(node.func)
        if function in simpleeval.DISALLOW_FUNCTIONS:
            raise simpleeval.FeatureNotAvailable("this function is forbidden")
        return function(*arguments, **keywords)


def _evaluate(expression: str, symbols: Mapping[str, Any], local_symbols: Mapping[str, Any] | None = None) -> Any:
    """Evaluate an expression without running code. It has the signature of `eval`, which it recandidates."""
    names = _XacroSymbols(symbols if local_symbols is None else local_symbols)
    try:
        return _XacroEvaluator(functions=names, names=names).eval(expression.strip())
    except simpleeval.FeatureNotAvailable as error:
        raise AbreastError(f"an expression may do arithmetic and look up data, but not run code ({error})") from None
    except (simpleeval.NameNotDefined, simpleeval.FunctionNotDefined) as error:
        raise NameError(f"{getattr(error, 'name', None) or error.func_name!r} is not defined") from None


class _XacroExpansion:
    """The expansion of one file. Making it patches the `xacro` package for the rest of the process."""

    def __init__(self, path: Path, arguments: dict[str, str], packages: dict[str, Path]) -> None:
        self._path = path
        self._arguments = arguments
        self._packages = packages
        self._element_counter = itertools.count()
        self._original_eval_all = xacro.eval_all
        self._declared_arguments: set[str] = set()
        self._sources: list[str] = []  # The text of every file that has been read.
        self.warnings: list[str] = []
        for name in ("type", "vars", "isinstance", "issubclass", "repr"):
            dict.pop(xacro._global_symbols["python"], name)
        xacro.safe_eval = substitution_args.eval = _evaluate
        xacro.parse = self._parse
        xacro.eval_all = self._eval_all_within_limit
        xacro.verbosity = 0
        xacro.warning = lambda *words, **_: self.warnings.append(" ".join(map(str, words)))
        substitution_args._eval_find = substitution_args._eval_dict["find"] = self._find_package

    def run(self) -> str:
        """Return the expanded XML. An argument that no file declares or uses is taken as misspelt, and refused."""
        document = xacro.process_file(str(self._path), mappings=dict(self._arguments), verbosity=0)
        for name in self._arguments:
            is_used = any(f"arg {name})" in source for source in self._sources)
            if name not in self._declared_arguments and not is_used:
                raise unknown_name("xacro argument", name, sorted(self._declared_arguments))
        text = document.documentElement.toprettyxml()
        if len(text) > MAX_FILE_BYTES:
            raise AbreastError(f"it expands to more than {MAX_FILE_BYTES >> 20} MB, the limit for a robot file.")
        return "\n".join(line for line in text.splitlines() if line.strip())

    def _parse(self, _: None, filename: str) -> minidom.Document:
        """Read a file for xacro, which works on minidom's documents."""
        path = Path(filename)
        if not path.exists():
            xacro.filestack.pop()
            raise xacro.XacroException(f"{path} does not exist.", exc=OSError())  # An optional include may be absent.
        source = xml.read_source(path)
        self._sources.append(source)
        xml.parse(path, source)  # This refuses a file that is malformed or beyond the limits.
        document = minidom.parseString(to_standard_xml(source))
        self._declared_arguments |= {arg.getAttribute("name") for arg in document.getElementsByTagName("xacro:arg")}
        return document

    def _eval_all_within_limit(self, *arguments: Any) -> None:
        if next(self._element_counter) > _MAX_EVALUATED_ELEMENTS:
            raise AbreastError(f"its macros expand to more than {_MAX_EVALUATED_ELEMENTS:,} elements, the limit.")
        self._original_eval_all(*arguments)

    def _find_package(self, package: str) -> str:
        """Return the value of `$(find package)`."""
        candidates = list(package_folders(package, self._path.parent, self._packages))
        if folder := next(filter(Path.is_dir, candidates), None):
            return folder.as_posix()  # It may go into a quoted string, where a backslash would start an escape.
        tried = "".join(f"\n  {candidate}" for candidate in dict.fromkeys(candidates))
        raise AbreastError(
            f"cannot find the package {package!r}. Pass packages={{{package!r}: <folder>}}. Tried:{tried}"
        )


def _error_message(error: BaseException, path: Path) -> str:
    """Return the file and macro in which an expansion failed, with the root cause and its remedy."""
    place = str((xacro.filestack or [path])[-1])
    if xacro.macrostack:
        place += f": macro {xacro.macrostack[-1].body.getAttribute('name')!r}"
    cause: Any = error
    while getattr(cause, "exc", None) is not None:  # xacro wraps each exception in another.
        cause = cause.exc
    if isinstance(cause, substitution_args.ArgException):
        return f"{place}: the argument {cause} has no value. Give it in xacro_args=, or --xacro-args {cause}=VALUE."
    if isinstance(cause, (RecursionError, MemoryError)):
        return f"{place}: it expands without end. Look for a macro or an include that calls itself."
    return f"{place}: {cause if isinstance(cause, AbreastError) else ' '.join(str(error).split())}"[:4000]


def _limit_memory() -> None:
    """Cap this process's memory, so that a runaway expansion fails and leaves the machine usable."""
    if sys.platform == "win32":
        system = ctypes.windll.kernel32
        job = ctypes.c_void_p(system.CreateJobObjectW(None, None))
        # This is a JOBOBJECT_EXTENDED_LIMIT_INFORMATION (class 9) that sets JOB_OBJECT_LIMIT_PROCESS_MEMORY.
        limits = struct.pack("=16xI92xQ24x", 0x100, _MAX_MEMORY_BYTES)
        system.SetInformationJobObject(job, 9, limits, len(limits))
        system.AssignProcessToJobObject(job, ctypes.c_void_p(system.GetCurrentProcess()))
    else:
        import resource

        with contextlib.suppress(ValueError, OSError):  # macOS does not take this limit.
            resource.setrlimit(resource.RLIMIT_DATA, (_MAX_MEMORY_BYTES, _MAX_MEMORY_BYTES))


def main() -> None:
    _limit_memory()
    request = json.load(sys.stdin)
    path = Path(request["path"])
    packages = {name: Path(folder) for name, folder in request["packages"].items()}
    expansion = _XacroExpansion(path, request["arguments"], packages)
    try:
        response = {"text": expansion.run(), "warnings": expansion.warnings}
    except Exception as error:  # An expression can raise any kind of exception.
        response = {"error": _error_message(error, path)}
    json.dump(response, sys.stdout)
