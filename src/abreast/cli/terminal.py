"""These functions print text, warnings and log messages safely on a terminal."""

import contextlib
import logging
import re
import sys
import warnings
from collections.abc import Iterator

# These are the control characters other than a newline, the marks that reorder text, and lone surrogates.
_UNPRINTABLE = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: object) -> str:
    """Return `text` with its control characters escaped, so that a name from a file cannot control the terminal."""
    return _UNPRINTABLE.sub(lambda match: repr(match[0])[1:-1], str(text))


class _PrintHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(printable(record.getMessage()), flush=True)


def _print_warning(message: object, *_: object, **__: object) -> None:
    print(f"warning: {printable(message)}", file=sys.stderr)


@contextlib.contextmanager
def printed_messages() -> Iterator[None]:
    """Within this block, abreast's log goes to standard output, and each warning is one line on standard error."""
    handler = _PrintHandler()
    logger = logging.getLogger("abreast")
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _print_warning
            yield
    finally:
        logger.removeHandler(handler)
