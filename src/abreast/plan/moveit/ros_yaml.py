"""YAML files of ROS, read by a layout that gives each field's type."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import yaml

from abreast.errors import AbreastError, unknown_name
from abreast.model.io import xml
from abreast.model.io.load import PathLike

MAX_ALIASED = 1_000_000  # values that a file's aliases may stand for
_FLAGS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)


class _Loader(yaml.SafeLoader):
    """It leaves scalars as text, since YAML would take 1e-2 for text, 010 for 8, and a link named `on` for True."""

    yaml_implicit_resolvers: ClassVar = {
        first: [(tag, pattern) for tag, pattern in own if tag.endswith((":null", ":merge"))]
        for first, own in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._sizes: dict[Any, int] = {}  # of each finished node, with its aliases expanded
        self._aliased, self._expansion = set[Any](), 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        is_alias, line = self.check_event(yaml.AliasEvent), self.peek_event().start_mark.line + 1
        node = super().compose_node(parent, index)
        if is_alias:
            self._aliased.add(node)
            self._expansion += self._sizes.get(node, MAX_ALIASED + 1)  # An unfinished node contains its own alias.
            if self._expansion > MAX_ALIASED:
                raise AbreastError(f"by line {line}, its aliases stand for over {MAX_ALIASED:,} values, the limit.")
            return node
        if isinstance(node, yaml.MappingNode):
            keys = [str(key.value) if isinstance(key, yaml.ScalarNode) else key for key, _ in node.value]
            if len(set(keys)) < len(keys):
                raise AbreastError(f"the mapping at line {line} has a key twice. Merge the two.")
        self._sizes[node] = 1 + sum(self._sizes[child] for child in _values(node))
        return node

    def document(self, fields: tuple[str, ...]) -> Any:
        """The next one, less the keys at its top that are only there to hold anchors."""
        node = self.get_node()
        if isinstance(node, yaml.MappingNode):
            node.value = [
                (key, value)
                for key, value in node.value
                if key.value in ("<<", *fields) or not (value in self._aliased or self._only_anchors(value))
            ]
        return self.construct_document(node)

    def _only_anchors(self, node: Any) -> bool:
        return bool(_values(node)) and self._aliased.issuperset(_values(node))


def _values(node: Any) -> list[Any]:
    if isinstance(node, yaml.MappingNode):
        return [value for _, value in node.value]
    return node.value if isinstance(node, yaml.SequenceNode) else []


_Loader.add_constructor("!degrees", lambda _, node: math.radians(float(node.value)))
_Loader.add_constructor("!radians", lambda _, node: float(node.value))


@contextlib.contextmanager
def reading(file: PathLike, kind: str, fields: tuple[str, ...]) -> Iterator[dict[str, Any]]:
    """The file's one mapping, which has some of `fields`. An error inside the block gets the file's name."""
    path = Path(file).expanduser()
    text = xml.read_text(path)
    try:
        try:
            loader, documents = _Loader(text), list[Any]()
            while loader.check_node():
                documents += filter(None, [loader.document(fields)])  # `rostopic echo` ends with a separator.
        except (yaml.YAMLError, RecursionError, ValueError, TypeError, KeyError) as error:
            raise AbreastError(" ".join(str(error).split())) from None
        if len(documents) != 1 or not isinstance(documents[0], dict) or not documents[0].keys() & set(fields):
            raise AbreastError(f"this is not one {kind} of MoveIt, which has `{fields[0]}`.")
        yield documents[0]
    except AbreastError as error:
        raise AbreastError(f"{path}: {error}") from None


def conformed(value: Any, layout: Any, place: str = "") -> Any:
    """`value` with the types of `layout`. A field that is left out is zero or empty, as in ROS.

    A layout is a dict of fields, a list of one layout, `str`, `float`, `bool`, or a function of a value and its place.
    """
    if isinstance(layout, dict):
        given = mapping(value, place)
        for key in (key for key in given if key not in layout):
            raise AbreastError(f"{f'in `{place}`: ' if place else ''}{unknown_name('field', key, layout)}")
        return {key: conformed(given.get(key), own, f"{place}.{key}".lstrip(".")) for key, own in layout.items()}
    if isinstance(layout, list):
        if not isinstance(value, list | None):
            raise _needs("a list", value, place)
        return [conformed(own, layout[0], f"{place}[{k}]") for k, own in enumerate(value or ())]
    if layout not in (str, float, bool):
        return layout(value, place)
    if value is None:
        return layout()
    if layout is float:
        return number(value, place)
    if isinstance(value, dict | list) or (layout is bool and str(value).lower() not in _FLAGS):
        raise _needs("true or false" if layout is bool else "text", value, place)
    return _FLAGS[str(value).lower()] if layout is bool else str(value)


def mapping(value: Any, place: str) -> dict[Any, Any]:
    if not isinstance(value, dict | None):
        raise _needs("fields, as in {name: value}", value, place)
    return value or {}


def number(value: Any, place: str) -> float:
    """One that must be given."""
    if value is None:
        raise AbreastError(f"`{place}` is missing.")
    with contextlib.suppress(TypeError, ValueError):
        if abs(float(value)) < math.inf:
            return float(value)
    raise _needs("a finite number", value, place)


def unread(value: Any, place: str) -> Any:
    """The layout of a field whose content is not looked into."""
    return value


def _needs(what: str, value: Any, place: str) -> AbreastError:
    return AbreastError(f"`{place}` needs {what}, not {str(value)[:60]!r}.")
