"""abreast tasks"""

from abreast.cli.flags import run_command
from abreast.tasks import registry


def tasks() -> None:
    """List the tasks. `abreast train TASK --help` shows a task's settings."""
    for name in registry.names():
        print(f"{name:22} {registry.entry(name).summary}")


def main(arguments: list[str]) -> None:
    run_command(tasks, "tasks", arguments)
