"""XML for robot files, as ROS and MuJoCo read it, with line numbers for errors and limits on size."""

from __future__ import annotations

import codecs
import math
import re
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from xml.parsers import expat

from abreast.errors import AbreastError, AbreastWarning
from abreast.files import read_for_user

MAX_FILE_BYTES = 32 * 2**20
MAX_NESTING = 200
MAX_ELEMENTS = 500_000

_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (b"<\0", "utf-16-le"),
    (b"\0<", "utf-16-be"),
)
_ENDS_EARLY = (expat.errors.XML_ERROR_NO_ELEMENTS, expat.errors.XML_ERROR_UNCLOSED_TOKEN)
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_ATTRIBUTE = re.compile(r"""\s*+([^\s=<>]++\s*+=\s*+)("[^"]*+"|'[^']*+')""")
_MARKUP = re.compile(
    r"(?P<unread><!--.*?-->|<\?.*?\?>)"
    r"|(?P<verbatim><!\[CDATA\[.*?\]\]>|<(?:!--|\?|!\[CDATA\[).*)"  # The second is left open, which is an error.
    rf"|<[^\s<>!/]++(?:{_ATTRIBUTE.pattern})++"
    r"|&",
    re.DOTALL,
)
_BARE_AMPERSAND = re.compile(r"&(?!(?:amp|lt|gt|quot|apos|#\d+|#x[\da-fA-F]+);)")


@dataclass(eq=False)
class Element:
    tag: str
    attributes: dict[str, str]
    file: Path
    line: int
    owner: str  # the nearest named element at or around this one, as in: link "wrist"
    children: list[Element] = field(default_factory=list)

    def all(self, tag: str) -> list[Element]:
        return [child for child in self.children if child.tag == tag]

    def find(self, tag: str) -> Element | None:
        return next(iter(self.all(tag)), None)

    def child(self, tag: str) -> Element:
        """The child of that tag, which must be there."""
        found = self.find(tag)
        if found is None:
            raise self.error(f"<{self.tag}> needs a <{tag}> element.")
        return found

    def optional(self, tag: str) -> Element:
        """The child of that tag, or an empty one."""
        return self.find(tag) or Element(tag, {}, self.file, self.line, self.owner)

    def text(self, attribute: str) -> str:
        if not self.attributes.get(attribute):
            raise self.error(f"<{self.tag}> needs a {attribute} attribute.")
        return self.attributes[attribute]

    def numbers(self, attribute: str, count: int | None, default: tuple[float, ...] | None = None) -> tuple[float, ...]:
        if default is not None and not self.attributes.get(attribute, "").strip():
            return default
        text = self.text(attribute)
        words = text.split()
        if all(_NUMBER.fullmatch(word) for word in words) and count in (None, len(words)):
            values = tuple(map(float, words))
            if all(map(math.isfinite, values)):
                return values
        wanted = {1: "one finite number", None: "finite numbers"}.get(count, f"{count} finite numbers")
        hint = " Write decimals with a point, and put spaces between numbers." if "," in text else ""
        raise self.error(f"<{self.tag}> has {attribute}={text[:80]!r}, but needs {wanted}.{hint}")

    def number(self, attribute: str, default: float | None = None) -> float:
        return self.numbers(attribute, 1, None if default is None else (default,))[0]

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}: {self.owner}" if self.owner else f"{self.file}:{self.line}"

    def error(self, message: str) -> AbreastError:
        return AbreastError(f"{self.place}: {message}")

    def warn(self, message: str) -> None:
        warnings.warn(f"{self.place}: {message}", AbreastWarning, stacklevel=2)


def read_text(path: Path) -> str:
    return decoded(read_for_user(path, MAX_FILE_BYTES, "a robot file"))


def decoded(content: bytes) -> str:
    """As its byte order mark or its XML declaration says. A byte that fits neither becomes an escape, like \\xfc."""
    # A declaration that can be read as ASCII is not in UTF-16, whatever it says.
    declared = re.match(rb"""\s*<\?xml[^>]*?encoding\s*=\s*["'](?!(?i:utf))([\w.-]+)""", content)
    named = declared[1].decode() if declared else "utf-8"
    encoding = next((name for mark, name in _BYTE_ORDER_MARKS if content.startswith(mark)), named)
    try:
        return content.decode(encoding, "backslashreplace")
    except (LookupError, ValueError):  # ROS and MuJoCo do not look at the name.
        return content.decode("utf-8", "backslashreplace")


def well_formed(text: str) -> str:
    """Standard XML with the same lines, from the looser XML of TinyXML, which ROS and MuJoCo use.

    That allows anything in a comment, a bare & anywhere, a < in a value, and no space between attributes.
    """

    def attribute(match: re.Match[str]) -> str:
        return " " + match[0].removesuffix(match[2]) + _BARE_AMPERSAND.sub("&amp;", match[2]).replace("<", "&lt;")

    def markup(match: re.Match[str]) -> str:
        if match["unread"]:
            return "\n" * match[0].count("\n")
        if match[0] == "&":
            return "&amp;" if _BARE_AMPERSAND.match(text, match.start()) else "&"
        return match[0] if match["verbatim"] else _ATTRIBUTE.sub(attribute, match[0])

    return _MARKUP.sub(markup, text)


def parse(path: Path, text: str | None = None) -> Element:
    """The root element of the file, or of `text` in its place."""
    text = read_text(path) if text is None else text
    parser = expat.ParserCreate()
    stack, count = [Element("", {}, path, 0, "")], 0

    def refuse(message: str) -> AbreastError:
        return AbreastError(f"{path}:{parser.CurrentLineNumber}: {message}")

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal count
        count += 1
        if len(stack) > MAX_NESTING or count > MAX_ELEMENTS:
            raise refuse(f"a robot file may nest {MAX_NESTING} deep and hold {MAX_ELEMENTS:,} elements, no more.")
        named = len(stack) == 2 and "name" in attributes
        owner = f"{tag} {attributes['name'][:80]!r}" if named else stack[-1].owner
        element = Element(tag, attributes, path, parser.CurrentLineNumber, owner)
        stack[-1].children.append(element)
        stack.append(element)

    def entity(name: str, *_: object) -> None:
        raise refuse(f"the entity {name!r} is declared, but entities are not expanded. Write its text in place.")

    parser.StartElementHandler = start
    parser.EndElementHandler = lambda _: stack.pop()
    parser.EntityDeclHandler = entity
    try:
        parser.Parse(well_formed(text), True)
    except expat.ExpatError as error:
        place, reason = f"{path}:{error.lineno}", expat.ErrorString(error.code)
        if len(stack) == 1 and stack[0].children:
            message = f"{place}: this follows </{stack[0].children[0].tag}>, so it is not read, as in ROS and MuJoCo."
            warnings.warn(message, AbreastWarning, stacklevel=2)
        elif reason in _ENDS_EARLY and count:
            unclosed = f"<{stack[-1].tag}> of line {stack[-1].line}"
            raise AbreastError(f"{place}: the file is truncated: it ends inside {unclosed}. Copy it again.") from None
        else:
            raise AbreastError(f"{place}: not well-formed XML: {reason}.") from None
    except UnicodeError:
        raise AbreastError(f"{path} holds characters that XML does not allow. Save it as UTF-8.") from None
    return stack[0].children[0]
