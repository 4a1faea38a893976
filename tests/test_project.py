"""The package's structure holds, the public names are the documented ones, and the manual's code runs."""

import ast
import collections
import functools
import graphlib
import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
LAYERS = ["kernel", "geometry", "model", "rendering", "control", "sim", "plan", "env", "tasks", "learn", "view", "cli"]
ENTRY_POINTS = {"abreast", "abreast.__main__"}
HEAVY_MODULES = {"gymnasium", "llvmlite", "matplotlib", "mujoco", "numpy", "scipy", "torch", "trimesh", "viser"}


class SourceTree:
    """This class reads the modules of a package, and their imports, from their syntax trees. It runs none of them."""

    def __init__(self, folder):
        self.files = {}
        for path in sorted(folder.rglob("*.py")):
            name = ".".join(path.relative_to(folder.parent).with_suffix("").parts)
            self.files[name.removesuffix(".__init__")] = path

    def direct_imports(self, module):
        """Return the package's modules that a file imports anywhere, even in a function or under TYPE_CHECKING.

        A name that a package loads lazily counts as an import of the module that defines it. Importing such a package
        whole counts as importing all of them.
        """
        imported = set()
        for source, name, _ in self.import_statements(module, self.files[module]):
            lazy_names = self._lazy_names(source)
            if f"{source}.{name}" in self.files:
                imported.add(f"{source}.{name}")
            elif name in lazy_names:
                imported |= {source, lazy_names[name]}
            else:
                imported |= {source, *lazy_names.values()}
        return imported & self.files.keys()

    def dependencies(self, module):
        """Return the direct imports, and the `__init__` of each package that Python runs on the way to them."""
        imported = self.direct_imports(module)
        packages = {package for name in imported for package in enclosing_packages(name)}
        return imported | (packages - {module, *enclosing_packages(module)})

    def circle(self):
        """Return modules that import each other in a circle, or None."""
        try:
            graphlib.TopologicalSorter({module: self.dependencies(module) for module in self.files}).prepare()
        except graphlib.CycleError as error:
            return error.args[1][::-1]
        return None

    def _lazy_names(self, package):
        """Return the defining module of each name in the package's `__init__.pyi`."""
        if package not in self.files or not (stub := self.files[package].with_suffix(".pyi")).exists():
            return {}
        return {
            alias: f"{source}.{name}" if f"{source}.{name}" in self.files else source
            for source, name, alias in self.import_statements(package, stub)
        }

    def import_statements(self, module, path):
        """Yield the absolute module, the name and the alias of each import. `import x` has no name or alias."""
        package = module if path.stem == "__init__" else module.rpartition(".")[0]
        for node in syntax_nodes(path):
            if isinstance(node, ast.Import):
                yield from ((alias.name, None, None) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                yield from ((source, alias.name, alias.asname or alias.name) for alias in node.names)


@functools.cache
def syntax_nodes(path):
    """Return a file's imports and class definitions, at any depth."""
    nodes = ast.walk(ast.parse(path.read_text(encoding="utf-8")))
    return [node for node in nodes if isinstance(node, (ast.Import, ast.ImportFrom, ast.ClassDef))]


def enclosing_packages(module):
    parts = module.split(".")
    return [".".join(parts[:length]) for length in range(1, len(parts))]


def layer_of(module):
    """Return the index of a module's layer. The files at the top of the package are below every layer."""
    folder = [*module.split("."), ""][1]
    return LAYERS.index(folder) if folder in LAYERS else -1


SOURCES = SourceTree(ROOT / "src/abreast")


def test_every_folder_is_a_layer():
    assert {path.parent.name for path in ROOT.glob("src/abreast/*/*.py")} == set(LAYERS)


def test_no_layer_imports_a_later_one():
    upward = [
        f"{module} imports {imported}"
        for module in SOURCES.files.keys() - ENTRY_POINTS
        for imported in SOURCES.direct_imports(module)
        if layer_of(imported) > layer_of(module)
    ]
    assert sorted(upward) == []


def test_no_files_import_each_other_in_a_circle():
    assert SOURCES.circle() is None


def test_no_module_imports_from_the_top_package():
    """`from abreast import kernel` counts too. Within the package, write `import abreast.kernel as K`."""
    importers = [
        module
        for module, path in SOURCES.files.items()
        if any(source == "abreast" for source, _, _ in SOURCES.import_statements(module, path))
    ]
    assert importers == []


def test_no_two_classes_share_a_name():
    modules_by_class = collections.defaultdict(list)
    for module, path in SOURCES.files.items():
        for node in syntax_nodes(path):
            if isinstance(node, ast.ClassDef):
                modules_by_class[node.name].append(module)
    assert {name: modules for name, modules in modules_by_class.items() if len(modules) > 1} == {}


@pytest.mark.parametrize(
    ("files", "has_circle"),
    [
        ({"a.py": "import p.b", "b.py": "import p.q.c"}, False),
        ({"a.py": "import p.b", "b.py": "def f():\n from . import a"}, True),
        ({"a.py": "import p.b", "b.py": "if TYPE_CHECKING:\n from p.a import A"}, True),
        ({"a.py": "import p.q.c", "q/__init__.py": "from p.q.d import D", "q/d.py": "import p.a"}, True),
        ({"a.py": "import p.q.c", "q/__init__.pyi": "from .d import D as D", "q/d.py": "import p.a"}, False),
        ({"a.py": "from p.q import D", "q/__init__.pyi": "from .d import D as D", "q/d.py": "import p.a"}, True),
    ],
)
def test_the_search_for_circles_sees_every_kind_of_import(files, has_circle, tmp_path):
    (tmp_path / "p/q").mkdir(parents=True)
    for name, code in ({"__init__.py": "", "q/__init__.py": "", "q/c.py": ""} | files).items():
        (tmp_path / "p" / name).write_text(code)
    assert bool(SourceTree(tmp_path / "p").circle()) == has_circle


@pytest.mark.parametrize("code", ["import abreast", "from abreast.cli import main; main(['--help'])"])
def test_importing_and_asking_for_help_load_no_heavy_module(code):
    output = subprocess.check_output([sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"], text=True)
    loaded = set(output.splitlines()[-1].split())
    assert "abreast" in loaded and not loaded & HEAVY_MODULES


def test_the_public_names_and_flags_are_those_in_the_reference():
    import interface  # It imports rsl_rl and Stable-Baselines3, which a run of other tests must not need.

    assert interface.page() == interface.PAGE.read_text(), "Names may only be added. Run python tests/interface.py."


def test_the_manuals_links_lead_somewhere():
    for page in PAGES:
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / file if file else page
            assert target.exists(), (page, file)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
                assert anchor in anchors, (page, anchor)


# The code on these pages compiles for ten seconds or more, and other tests make the same calls.
THOROUGH_PAGES = {
    "docs/actuator-networks.md",
    "docs/cells.md",
    "docs/extending/goals-and-constraints.md",
    "docs/gymnasium.md",
    "docs/roadmaps.md",
    "docs/task-planning.md",
    "docs/tasks.md",
    "docs/training.md",
    "docs/viewer.md",
    "docs/whole-body.md",
    "docs/writing-a-task.md",
}


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=name, marks=pytest.mark.thorough if name in THOROUGH_PAGES else ())
        for page in PAGES
        if "```python" in page.read_text()
        for name in [page.relative_to(ROOT).as_posix()]
    ],
)
def test_the_code_in_the_manual_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    exec(compile("\n".join(blocks), page.name, "exec"), {})
