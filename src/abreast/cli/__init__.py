"""The `abreast` command. Each subcommand is a module with a `main`, imported only when it is asked for."""

import contextlib
import errno
import importlib
import io
import logging
import os
import re
import sys
import warnings
from collections.abc import Iterator, Sequence

from abreast.errors import AbreastError, unknown_name
from abreast.version import __version__

_COMMANDS = {
    "train": "Train a policy for a task.",
    "eval": "Score a trained policy, in abreast or in MuJoCo.",
    "play": "Watch a trained policy in a browser, or write a video of it.",
    "export": "Write a trained policy as ONNX, with what a robot needs to run it.",
    "demonstrate": "Record a task's expert, to clone it.",
    "plan": "Plan a path or a trajectory that touches nothing.",
    "view": "Look at a robot in a browser.",
    "inspect": "Describe a robot, or print the code that steps it.",
    "tasks": "List the tasks.",
}


def printable(text: object) -> str:
    """Names come from files, and must not reach the terminal as control codes."""
    return re.sub(
        r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]",
        lambda match: repr(match[0])[1:-1],
        str(text),
    )


class _NotePrinter(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(printable(record.getMessage()), flush=True)


@contextlib.contextmanager
def _printed_notes() -> Iterator[None]:
    logger, printer = logging.getLogger("abreast"), _NotePrinter()
    logger.setLevel(logging.INFO)
    logger.addHandler(printer)
    try:
        yield
    finally:
        logger.removeHandler(printer)


def _usage() -> str:
    listing = "".join(f"  {name:12} {summary}\n" for name, summary in _COMMANDS.items())
    return f"usage: abreast COMMAND [options]\n\n{listing}\nabreast COMMAND --help lists a command's options."


def _is_broken_pipe(error: OSError) -> bool:
    """The reader, such as `head`, has seen enough. Windows reports that as an invalid argument."""
    on_windows = sys.platform == "win32" and error.errno == errno.EINVAL and error.filename is None
    return on_windows or isinstance(error, BrokenPipeError)


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # On Windows, a pipe's encoding lacks most characters.
    command, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if command in ("-h", "--help", "--version"):
        print(f"abreast {__version__}" if command == "--version" else _usage())
        return 0
    try:
        if command not in _COMMANDS:
            raise unknown_name("command", command, _COMMANDS)
        with warnings.catch_warnings(), _printed_notes():
            warnings.showwarning = lambda message, *_, **__: print(f"warning: {printable(message)}", file=sys.stderr)
            importlib.import_module(f"abreast.cli.{command}").main(rest)
            sys.stdout.flush()
    except AbreastError as error:
        print(f"error: {printable(error)}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except OSError as error:
        if not _is_broken_pipe(error):
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return 0
