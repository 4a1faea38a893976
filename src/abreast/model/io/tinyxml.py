"""Turning the XML that ROS and MuJoCo accept into standard XML.

Both read robot files with TinyXML, which allows anything in a comment, a bare & anywhere, a < in an attribute's value,
attributes with no space between them, and a declaration that is misplaced or untrue. Published robots rely on all of
these. libxml2's recovery mode cannot stand in for this module, because it silently drops text from such values.
"""

import contextlib
import re

from abreast.model.io.text import decode

# A declaration that can be read as ASCII is not in UTF-16 or UTF-32, whatever it says.
_LEGACY_ENCODING = re.compile(rb"""\s*<\?xml[^>]*?encoding\s*=\s*["'](?!(?i:utf))([\w.-]+)""")
_ATTRIBUTE = re.compile(r"""\s*+([^\s=<>]++)\s*+=\s*+("[^"]*+"|'[^']*+')""")
_BARE_AMPERSAND = re.compile(r"&(?!(?:amp|lt|gt|quot|apos|#\d+|#x[\da-fA-F]+);)")
_MARKUP = re.compile(
    r"(?P<ignored><!--.*?-->|<\?.*?\?>)"
    r"|(?P<cdata><!\[CDATA\[.*?\]\]>)"
    r"|(?P<unclosed><(?:!--|\?|!\[CDATA\[).*)"
    rf"|(?P<start><[^\s<>!/]++)(?P<attributes>(?:{_ATTRIBUTE.pattern})*+)(?P<end>\s*+/?>)?"
    rf"|{_BARE_AMPERSAND.pattern}",
    re.DOTALL,
)


def decode_xml(content: bytes) -> str:
    """Return the text of an XML file, which may declare a legacy encoding such as Shift JIS."""
    if declaration := _LEGACY_ENCODING.match(content):
        with contextlib.suppress(LookupError, ValueError):  # TinyXML accepts any name, so an unknown one is no error.
            return content.decode(declaration[1].decode(), "backslashreplace")
    return decode(content)


def to_standard_xml(text: str) -> str:
    """Return the same document as standard XML, without comments, and with each element on its original line."""
    return _MARKUP.sub(_rewrite_markup, text.replace("\r\n", "\n").replace("\r", "\n"))


def _rewrite_markup(match: re.Match[str]) -> str:
    if match["cdata"]:
        return match[0]
    if match["unclosed"]:  # The file ends here, in the middle of markup, which the parser reports.
        return "<"
    line_breaks = "\n" * match[0].count("\n")
    if match["ignored"]:
        return line_breaks
    if not match["start"]:
        return "&amp;"
    attributes = "".join(f" {name}={value}" for name, value in _ATTRIBUTE.findall(match["attributes"]))
    attributes = _BARE_AMPERSAND.sub("&amp;", attributes).replace("<", "&lt;")
    # libxml2 numbers an element by the line on which its start tag ends, so the tag is put on one line.
    tag = match["start"] + attributes + (match["end"] or "")
    return tag.replace("\n", " ") + line_breaks
