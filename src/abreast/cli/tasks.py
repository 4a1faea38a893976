"""`abreast tasks` lists the tasks that come with abreast."""

from abreast.cli.flags import run_command
from abreast.tasks import catalogue


def tasks_command() -> None:
    """List the tasks. `abreast train TASK --help` shows a task's settings."""
    for name in catalogue.names():
        print(f"{name:22} {catalogue.entry(name).summary}")


def main(arguments: list[str]) -> None:
    run_command(tasks_command, "tasks", arguments)
