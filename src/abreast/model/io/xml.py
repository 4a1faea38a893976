"""Parsing robot files with lxml, and reading attributes with errors that name the file, the line and the element."""

import functools
import itertools
import math
import os
import re
import warnings
from pathlib import Path
from urllib.parse import quote, unquote_to_bytes

from lxml import etree
from lxml.etree import Element

from abreast.errors import AbreastError, AbreastWarning
from abreast.model.io.text import read_bytes
from abreast.model.io.tinyxml import decode_xml, to_standard_xml

MAX_NESTING = 200
MAX_ELEMENTS = 500_000

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_TOO_LARGE = f"a robot file may nest {MAX_NESTING} deep and hold {MAX_ELEMENTS:,} elements, no more."


def read_source(path: Path) -> str:
    """Return the text of an XML file."""
    return decode_xml(read_bytes(path))


def parse(path: Path, source: str | None = None) -> Element:
    """Return the root element of a file, or of the text `source` if that is given in its place.

    Entities are never expanded, and no other file or address is opened.
    """
    source = to_standard_xml(read_source(path) if source is None else source)
    # Elements are counted in the text, so that a tree of too many is never built.
    if excess := next(itertools.islice(re.finditer(r"<[^/!]", source), MAX_ELEMENTS, None), None):
        raise AbreastError(f"{path}:{_line_at(source, excess.start())}: {_TOO_LARGE}")
    # Recovery lets undeclared prefixes pass. Every other fault is fatal in the parser's log, and is refused below.
    parser = etree.XMLParser(recover=True, resolve_entities=False, no_network=True, huge_tree=True, encoding="utf-8")
    try:
        root = etree.fromstring(source.encode(errors="surrogatepass"), parser, base_url=quote(os.fsencode(path)))
    except etree.XMLSyntaxError:  # The text is empty, or starts with a zero byte.
        raise AbreastError(f"{path}:1: not well-formed XML: it has no root element.") from None
    if root is not None:
        _refuse_entities_and_deep_nesting(root, source)
    if faults := parser.error_log.filter_from_fatals():
        _report_syntax_fault(path, source, root, faults[0])
    for element in root.iter(etree.Element):
        namespace, _, name = element.tag.rpartition("}")
        if namespace and element.prefix is None and ":" not in name:  # ROS and MuJoCo ignore a default namespace.
            element.tag = name
    return root


def _line_at(source: str, offset: int) -> int:
    return source.count("\n", 0, offset) + 1


def _refuse_entities_and_deep_nesting(root: Element, source: str) -> None:
    doctype = root.getroottree().docinfo.internalDTD
    if doctype is not None and doctype.entities():
        raise AbreastError(
            f"{file_of(root)}:{_line_at(source, source.find('<!ENTITY'))}: the entity {doctype.entities()[0].name!r} "
            "is declared, but entities are not expanded. Write its text in place."
        )
    if too_deep := root.xpath("/*" * (MAX_NESTING + 1)):
        raise error(too_deep[0], _TOO_LARGE)


def _report_syntax_fault(path: Path, source: str, root: Element | None, fault: etree._LogEntry) -> None:
    """Raise an error for the parser's first fault, or only warn if that follows the root element."""
    place = f"{path}:{fault.line}"
    if root is not None:
        end_tag = f"</{root.tag.rpartition('}')[2]}>"
        if fault.type == etree.ErrorTypes.ERR_DOCUMENT_END:
            message = f"{place}: this follows {end_tag}, so it is not read, as in ROS and MuJoCo."
            warnings.warn(message, AbreastWarning, stacklevel=3)
            return
        if fault.line >= _line_at(source, len(source.rstrip())) and not source.rstrip().endswith(end_tag):
            raise AbreastError(f"{place}: the file is truncated: it ends before {end_tag}. Copy it again.")
    raise AbreastError(f"{place}: not well-formed XML: {fault.message.strip()}.")


def file_of(element: Element) -> Path:
    """Return the path that the element's document was parsed under."""
    return _path_of_url(element.getroottree().docinfo.URL)


@functools.lru_cache(maxsize=16)  # Every link and mesh of a file asks for the same path.
def _path_of_url(url: str) -> Path:
    return Path(os.fsdecode(unquote_to_bytes(url)))


def location(element: Element) -> str:
    """Return the element's file and line, and the named child of the root that holds it: `arm.urdf:41: link 'hand'`."""
    place = f"{file_of(element)}:{element.sourceline}"
    lineage = [element, *element.iterancestors()]
    if len(lineage) < 2 or "name" not in lineage[-2].attrib:
        return place
    return f"{place}: {lineage[-2].tag} {lineage[-2].get('name')[:80]!r}"


def error(element: Element, message: str) -> AbreastError:
    return AbreastError(f"{location(element)}: {message}")


def warn(element: Element, message: str) -> None:
    warnings.warn(f"{location(element)}: {message}", AbreastWarning, stacklevel=2)


def required_child(parent: Element, tag: str) -> Element:
    child = parent.find(tag)
    if child is None:
        raise error(parent, f"<{parent.tag}> needs a <{tag}> element.")
    return child


def optional_child(parent: Element, tag: str) -> Element:
    """Return the first child with that tag, or else an empty element, whose attributes all take their defaults."""
    child = parent.find(tag)
    return parent.makeelement(tag) if child is None else child


def string(element: Element, attribute: str) -> str:
    """Return an attribute that must be present and not empty."""
    if not (value := element.get(attribute)):
        raise error(element, f"<{element.tag}> needs a {attribute} attribute.")
    return value


def numbers(
    element: Element, attribute: str, count: int | None, default: tuple[float, ...] | None = None
) -> tuple[float, ...]:
    """Return an attribute's finite numbers: exactly `count` of them, or any amount if that is None.

    An absent or blank attribute gives `default`, and is an error if there is no default.
    """
    if default is not None and not element.get(attribute, "").strip():
        return default
    text = string(element, attribute)
    words = text.split()
    if all(_NUMBER.fullmatch(word) for word in words) and count in (None, len(words)):
        values = tuple(map(float, words))
        if all(map(math.isfinite, values)):
            return values
    wanted = {1: "one finite number", None: "finite numbers"}.get(count, f"{count} finite numbers")
    hint = " Write decimals with a point, and put spaces between numbers." if "," in text else ""
    raise error(element, f"<{element.tag}> has {attribute}={text[:80]!r}, but needs {wanted}.{hint}")


def number(element: Element, attribute: str, default: float | None = None) -> float:
    return numbers(element, attribute, 1, None if default is None else (default,))[0]
