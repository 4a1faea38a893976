"""The process that expands one xacro file: a JSON request in, a JSON answer out.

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
from collections.abc import Iterator, MutableMapping
from pathlib import Path
from typing import Any
from xml.dom import minidom

import simpleeval
import xacro
from xacro import substitution_args

from abreast.errors import AbreastError, unknown_name
from abreast.model.io import xml
from abreast.model.io.packages import package_folders

_MAX_MEMORY = 2**30
_MAX_STEPS = 200_000  # elements evaluated; a humanoid takes some 5,000


class _Names(MutableMapping[str, Any]):
    """xacro's tables evaluate a property on first use, and look in the enclosing scopes."""

    def __init__(self, table: Any) -> None:
        self._table = table

    def __getitem__(self, name: str) -> Any:
        return self._table[name]

    def __setitem__(self, name: str, value: Any) -> None:
        """simpleeval offers its own functions, which xacro's table decides on."""

    def __delitem__(self, name: str) -> None:
        raise KeyError(name)

    def __iter__(self) -> Iterator[str]:
        return iter(())

    def __len__(self) -> int:
        return 0


class _Evaluator(simpleeval.EvalWithCompoundTypes):
    def _eval_call(self, node: ast.Call) -> Any:
        """With *arguments and **keywords, which macros use to pass on lists and YAML."""
        arguments = list(self._eval(ast.List(node.args, ast.Load())))
        keywords: dict[str, Any] = {}
        for keyword in node.keywords:
            value = self._eval(keyword.value)
            keywords |= dict(value) if keyword.arg is None else {keyword.arg: value}
        function = self._eval(node.func)
        if function in simpleeval.DISALLOW_FUNCTIONS:
            raise simpleeval.FeatureNotAvailable("this function is forbidden")
        return function(*arguments, **keywords)


def _evaluate(expression: str, symbols: Any, local_symbols: Any = None) -> Any:
    names = _Names(symbols if local_symbols is None else local_symbols)
    try:
        return _Evaluator(functions=names, names=names).eval(expression.strip())
    except simpleeval.FeatureNotAvailable as error:
        raise AbreastError(f"an expression may do arithmetic and look up data, but not run code ({error})") from None
    except (simpleeval.NameNotDefined, simpleeval.FunctionNotDefined) as error:
        raise NameError(f"{getattr(error, 'name', None) or error.func_name!r} is not defined") from None


class Expansion:
    def __init__(self, path: Path, arguments: dict[str, str], packages: dict[str, Path]) -> None:
        self._path, self._arguments, self._packages = path, arguments, packages
        self._steps, self._evaluate_all = itertools.count(), xacro.eval_all
        self._mentioned: set[str] = set()
        self._texts: list[str] = []
        self.warnings: list[str] = []
        for name in ("type", "vars", "isinstance", "issubclass", "repr"):
            dict.pop(xacro._global_symbols["python"], name)
        xacro.safe_eval = substitution_args.eval = _evaluate
        xacro.parse, xacro.eval_all, xacro.verbosity = self._parse, self._counted, 0
        xacro.warning = lambda *words, **_: self.warnings.append(" ".join(map(str, words)))
        substitution_args._eval_find = substitution_args._eval_dict["find"] = self._find

    def text(self) -> str:
        document = xacro.process_file(str(self._path), mappings=dict(self._arguments), verbosity=0)
        for name in self._arguments:
            if name not in self._mentioned and not any(f"arg {name})" in text for text in self._texts):
                raise unknown_name("xacro argument", name, sorted(self._mentioned))
        text = document.documentElement.toprettyxml()
        if len(text) > xml.MAX_FILE_BYTES:
            raise AbreastError(f"it expands to more than {xml.MAX_FILE_BYTES >> 20} MB, the limit for a robot file.")
        return "\n".join(line for line in text.splitlines() if line.strip())

    def _parse(self, _: None, filename: str) -> Any:
        path = Path(filename)
        if not path.exists():
            xacro.filestack.pop()
            raise xacro.XacroException(f"{path} does not exist.", exc=OSError())  # An optional include may be absent.
        self._texts.append(xml.read_text(path))
        xml.parse(path, self._texts[-1])  # It holds the file to the limits.
        document = minidom.parseString(xml.well_formed(self._texts[-1]))
        self._mentioned |= {element.getAttribute("name") for element in document.getElementsByTagName("xacro:arg")}
        return document

    def _counted(self, *arguments: Any) -> None:
        if next(self._steps) > _MAX_STEPS:
            raise AbreastError(f"its macros expand to more than {_MAX_STEPS:,} elements, the limit.")
        self._evaluate_all(*arguments)

    def _find(self, package: str) -> str:
        places = package_folders(package, self._path.parent, self._packages)
        if found := next((place for place in places if place.is_dir()), None):
            return found.as_posix()  # It may go into a quoted string, where a backslash would start an escape.
        tried = "".join(f"\n  {place}" for place in dict.fromkeys(places))
        raise AbreastError(
            f"cannot find the package {package!r}. Pass packages={{{package!r}: <folder>}}. Tried:{tried}"
        )


def _explained(error: BaseException, path: Path) -> str:
    place = str((xacro.filestack or [path])[-1])
    if xacro.macrostack:
        place += f": macro {xacro.macrostack[-1].body.getAttribute('name')!r}"
    cause: Any = error
    while getattr(cause, "exc", None) is not None:
        cause = cause.exc
    if isinstance(cause, substitution_args.ArgException):
        return f"{place}: the argument {cause} has no value. Give it in xacro_args=, or --xacro-args {cause}=VALUE."
    if isinstance(cause, (RecursionError, MemoryError)):
        return f"{place}: it expands without end. Look for a macro or an include that calls itself."
    return f"{place}: {cause if isinstance(cause, AbreastError) else ' '.join(str(error).split())}"[:4000]


def _limit_memory() -> None:
    if sys.platform == "win32":
        system = ctypes.windll.kernel32
        job = ctypes.c_void_p(system.CreateJobObjectW(None, None))
        # A JOBOBJECT_EXTENDED_LIMIT_INFORMATION (class 9), with JOB_OBJECT_LIMIT_PROCESS_MEMORY and its amount.
        limits = struct.pack("=16xI92xQ24x", 0x100, _MAX_MEMORY)
        system.SetInformationJobObject(job, 9, limits, len(limits))
        system.AssignProcessToJobObject(job, ctypes.c_void_p(system.GetCurrentProcess()))
    else:
        import resource

        with contextlib.suppress(ValueError, OSError):  # macOS does not take this limit.
            resource.setrlimit(resource.RLIMIT_DATA, (_MAX_MEMORY, _MAX_MEMORY))


def main() -> None:
    _limit_memory()
    request = json.load(sys.stdin)
    path, packages = Path(request["path"]), {name: Path(folder) for name, folder in request["packages"].items()}
    expansion = Expansion(path, request["arguments"], packages)
    try:
        answer = {"text": expansion.text(), "warnings": expansion.warnings}
    except Exception as error:  # An expression can raise any kind.
        answer = {"error": _explained(error, path)}
    json.dump(answer, sys.stdout)
