"""Reading the YAML files of ROS, with a schema that gives each field's type.

The conversion is not left to msgspec, which refuses forms that these files use: numbers such as `.5` and `1.`, Booleans
such as `on`, and a null for an empty field.
"""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import yaml

from abreast.errors import AbreastError, unknown_name
from abreast.model.io.load import PathLike
from abreast.model.io.text import read_text

MAX_ALIASED_VALUES = 1_000_000  # A file's aliases may stand for this many values in all.
_BOOLEANS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)


class _RosYamlLoader(yaml.SafeLoader):
    """A safe loader that limits aliases, refuses duplicate keys, and leaves scalars as text.

    YAML's own rules would take 1e-2 for text, 010 for 8, and a link named `on` for True.
    """

    yaml_implicit_resolvers: ClassVar = {
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._sizes: dict[Any, int] = {}  # The number of values in each finished node, with aliases expanded.
        self._aliased: set[Any] = set()
        self._expansion = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        """Compose a node as PyYAML does, and count the values that aliases stand for before any is expanded."""
        is_alias = self.check_event(yaml.AliasEvent)
        line = self.peek_event().start_mark.line + 1
        node = super().compose_node(parent, index)
        if is_alias:
            self._aliased.add(node)
            self._expansion += self._sizes.get(
                node, MAX_ALIASED_VALUES + 1
            )  # Only a node that contains itself is unfinished.
            if self._expansion > MAX_ALIASED_VALUES:
                raise AbreastError(
                    f"by line {line}, its aliases stand for over {MAX_ALIASED_VALUES:,} values, the limit."
                )
            return node
        if isinstance(node, yaml.MappingNode):
            keys = [str(key.value) if isinstance(key, yaml.ScalarNode) else key for key, _ in node.value]
            if len(set(keys)) < len(keys):
                raise AbreastError(f"the mapping at line {line} has a key twice. Merge the two.")
        self._sizes[node] = 1 + sum(self._sizes[child] for child in _child_nodes(node))
        return node

    def next_document(self, fields: tuple[str, ...]) -> Any:
        """Return the next document, without the top-level keys outside `fields` that are only there to hold anchors."""
        node = self.get_node()
        if isinstance(node, yaml.MappingNode):
            node.value = [
                (key, value)
                for key, value in node.value
                if key.value in ("<<", *fields) or not (value in self._aliased or self._holds_only_anchors(value))
            ]
        return self.construct_document(node)

    def _holds_only_anchors(self, node: Any) -> bool:
        return bool(_child_nodes(node)) and self._aliased.issuperset(_child_nodes(node))


def _child_nodes(node: Any) -> list[Any]:
    if isinstance(node, yaml.MappingNode):
        return [value for _, value in node.value]
    return node.value if isinstance(node, yaml.SequenceNode) else []


_RosYamlLoader.add_constructor("!degrees", lambda _, node: math.radians(float(node.value)))
_RosYamlLoader.add_constructor("!radians", lambda _, node: float(node.value))


def _parse_documents(text: str, fields: tuple[str, ...]) -> list[Any]:
    """Return the documents that are not empty. The output of `rostopic echo` ends with an empty one."""
    documents = []
    try:
        loader = _RosYamlLoader(text)
        while loader.check_node():
            if document := loader.next_document(fields):
                documents.append(document)
    except (yaml.YAMLError, RecursionError, ValueError, TypeError, KeyError) as error:
        raise AbreastError(" ".join(str(error).split())) from None
    return documents


@contextlib.contextmanager
def open_message(file: PathLike, kind: str, fields: tuple[str, ...]) -> Iterator[dict[str, Any]]:
    """Yield the file's only mapping, which must have some of `fields`. An error in the block gets the file's name."""
    path = Path(file).expanduser()
    text = read_text(path)
    try:
        documents = _parse_documents(text, fields)
        if len(documents) != 1 or not isinstance(documents[0], dict) or not documents[0].keys() & set(fields):
            raise AbreastError(f"this is not one {kind} of MoveIt, which has `{fields[0]}`.")
        yield documents[0]
    except AbreastError as error:
        raise AbreastError(f"{path}: {error}") from None


def convert_field(value: Any, schema: Any, field_path: str = "") -> Any:
    """Return `value` converted to the types of `schema`. A field that is left out is zero or empty, as in ROS.

    A schema is a dict of fields, a list of one schema, `str`, `float`, `bool`, or a function of a value and its path.
    `field_path` names the value in errors, as in `world.collision_objects[2].id`.
    """
    if isinstance(schema, dict):
        given = as_mapping(value, field_path)
        if unknown := [key for key in given if key not in schema]:
            context = f"in `{field_path}`: " if field_path else ""
            raise AbreastError(f"{context}{unknown_name('field', unknown[0], schema)}")
        return {
            key: convert_field(given.get(key), field, f"{field_path}.{key}".lstrip("."))
            for key, field in schema.items()
        }
    if isinstance(schema, list):
        if not isinstance(value, list | None):
            raise _wrong_type("a list", value, field_path)
        return [convert_field(item, schema[0], f"{field_path}[{k}]") for k, item in enumerate(value or ())]
    if schema not in (str, float, bool):
        return schema(value, field_path)
    if value is None:
        return schema()
    if schema is float:
        return as_number(value, field_path)
    if schema is bool:
        if str(value).lower() not in _BOOLEANS:
            raise _wrong_type("true or false", value, field_path)
        return _BOOLEANS[str(value).lower()]
    if isinstance(value, dict | list):
        raise _wrong_type("text", value, field_path)
    return str(value)


def as_mapping(value: Any, field_path: str) -> dict[Any, Any]:
    """Return a value that must be a mapping, or an empty mapping if the value was left out."""
    if not isinstance(value, dict | None):
        raise _wrong_type("fields, as in {name: value}", value, field_path)
    return value or {}


def as_number(value: Any, field_path: str) -> float:
    """Return a value that must be present, and must be a finite number."""
    if value is None:
        raise AbreastError(f"`{field_path}` is missing.")
    with contextlib.suppress(TypeError, ValueError):
        if math.isfinite(float(value)):
            return float(value)
    raise _wrong_type("a finite number", value, field_path)


def unchecked(value: Any, field_path: str) -> Any:
    """Return the value as it is. This is the schema of a field whose content does not matter."""
    return value


def _wrong_type(what: str, value: Any, field_path: str) -> AbreastError:
    return AbreastError(f"`{field_path}` needs {what}, not {str(value)[:60]!r}.")
