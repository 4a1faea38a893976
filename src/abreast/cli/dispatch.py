"""This module chooses the subcommand, runs it, and turns its errors into exit statuses.

Only the chosen subcommand's module is imported, so `abreast --help` loads neither NumPy nor PyTorch.
"""

import errno
import importlib
import io
import os
import sys
from collections.abc import Sequence
from typing import Annotated, Any, Union

import tyro

from abreast.cli.terminal import printable, printed_messages
from abreast.errors import AbreastError, unknown_name
from abreast.version import __version__

COMMANDS = {
    "train": "Train a policy for a task.",
    "sweep": "Train over seeds and settings, and compare the results.",
    "eval": "Score a trained policy, in abreast or in MuJoCo.",
    "play": "Watch a trained policy in a browser, or write a video of it.",
    "export": "Write a trained policy as ONNX, with what a robot needs to run it.",
    "demonstrate": "Record a task's expert, for behaviour cloning.",
    "plan": "Plan a collision-free path or trajectory.",
    "view": "Look at a robot in a browser.",
    "inspect": "Describe a robot, or print the code that steps it.",
    "tasks": "List the tasks.",
}
_DESCRIPTION = "`abreast COMMAND --help` lists a command's options, and `abreast --version` prints the version."


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command line, by default the process's, and return the exit status.

    The status is 2 for a mistake in the input. As in a shell, it is 130 after Ctrl-C and 141 after a broken pipe.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # On Windows, a pipe's encoding lacks most characters.
    first_word, *command_arguments = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    try:
        command = _parse_command(first_word)
        if command is not None:
            with printed_messages():
                importlib.import_module(f"abreast.cli.{command}").main(command_arguments)
        sys.stdout.flush()
    except AbreastError as error:
        print(f"error: {printable(error)}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except OSError as error:
        if not _is_broken_pipe(error):
            raise
        # Python flushes standard output once more as it exits, which would report the same error.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return 0


def _parse_command(word: str) -> str | None:
    """Return the subcommand that `word` names, or None after printing the help or the version."""
    if word == "--version":
        print(f"abreast {__version__}")
        return None
    subcommands: Any = Union[tuple(map(_subcommand, COMMANDS))]  # noqa: UP007
    wants_help = word in ("-h", "--help")
    try:
        return tyro.cli(subcommands, args=[word], prog="abreast", description=_DESCRIPTION, console_outputs=wants_help)
    except SystemExit:
        if wants_help:
            return None
        raise unknown_name("command", word, COMMANDS) from None  # Unlike tyro's error, this suggests the nearest name.


def _subcommand(name: str) -> object:
    """Return tyro's annotation for a subcommand that has no flags, and whose parsed value is its name."""
    return Annotated[str, tyro.conf.subcommand(name, description=COMMANDS[name], constructor=lambda: name)]


def _is_broken_pipe(error: OSError) -> bool:
    """Return whether the reader of the output, such as `head`, has left. Windows calls that an invalid argument."""
    on_windows = sys.platform == "win32" and error.errno == errno.EINVAL and error.filename is None
    return on_windows or isinstance(error, BrokenPipeError)
