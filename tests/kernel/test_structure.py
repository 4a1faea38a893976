"""The kernel package's files import one another in one direction only."""

import ast
import graphlib
from pathlib import Path

from abreast import kernel as K

FOLDER = Path(K.__file__).parent
ORDER = ["lang", "compiler", "runtime", "autodiff"]
MODULES = {f"abreast.kernel.{path.parent.name}.{path.stem}": path for path in FOLDER.glob("*/[!_]*.py")}


def imports_of(path):
    """Return the package's modules that a file imports anywhere, even in a function or under TYPE_CHECKING."""
    names = set()
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            names |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
        elif isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
    assert not names & {"abreast", "abreast.kernel"}, path
    return names & MODULES.keys()


def test_imports_form_no_circle():
    graphlib.TopologicalSorter({name: imports_of(path) for name, path in MODULES.items()}).prepare()


def test_each_subpackage_imports_only_earlier_ones():
    for path in MODULES.values():
        for imported in imports_of(path):
            assert ORDER.index(MODULES[imported].parent.name) <= ORDER.index(path.parent.name), (path, imported)
