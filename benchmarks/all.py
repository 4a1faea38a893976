"""Runs the benchmarks that docs/performance.md names, and rewrites its tables and its chart.

On that page, what lies between `<!-- SCRIPT.py ARGUMENTS -->` and `<!-- end -->` is that command's output.
"""

import importlib.metadata
import platform
import re
import shlex
import subprocess
import sys
from pathlib import Path

import tyro
from chart import ELSEWHERE, draw

from abreast import kernel as K

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/performance.md"
CHART = ROOT / "docs/images/speed.png"
BLOCK = re.compile(r"<!-- (?!end)(.+?) -->\n(.*?)<!-- end -->", re.DOTALL)
PACKAGES = "llvmlite torch mujoco-core pin mink crazyflow jax embreex envpool ompl rsl-rl-lib stable-baselines3 ruckig"


def blocks(page):
    """Returns the text of each of the page's blocks, by its command."""
    return {command: text.strip() for command, text in BLOCK.findall(page)}


def replaced(page, command, text):
    """Returns the page with `text` in the block of `command`."""

    def substitute(block):
        return f"<!-- {command} -->\n\n{text.strip()}\n\n<!-- end -->" if block[1] == command else block[0]

    return BLOCK.sub(substitute, page)


def hardware():
    """Returns a sentence that names this machine's system and processor."""
    cpu = K.Cpu()
    cpuinfo = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    processor = f"{name[1] if name else platform.machine()} ({cpu.target.processor})"
    return f"{platform.system()}, {cpu.threads} cores of {processor}, {cpu.lanes(K.float32)} lanes."


def software():
    """Returns a sentence with the versions of Python and of the installed PACKAGES."""
    installed = {
        package.name.lower().replace("_", "-"): package.version for package in importlib.metadata.distributions()
    }
    versions = (f"{name} {installed[name]}" for name in PACKAGES.split() if name in installed)
    return f"Python {platform.python_version()}, {', '.join(versions)}."


def output_of(command):
    """Runs a benchmark and echoes its output. Returns that output, or None if the benchmark fails."""
    script, *arguments = shlex.split(command)
    call = [sys.executable, "-u", ROOT / "benchmarks" / script, *arguments]
    with subprocess.Popen(call, cwd=ROOT, stdout=subprocess.PIPE, text=True) as process:
        lines = []
        for line in process.stdout:
            print(line, end="", flush=True)
            lines.append(line)
    return None if process.returncode else "".join(lines)


def main(only: tuple[str, ...] = (), /) -> None:
    """Run every benchmark, or those whose commands contain any of `only`, and save the page after each.

    If the page was measured on another machine, each new table gets a note that names this one.
    """
    known = blocks(PAGE.read_text())
    commands = [command for command in known if command != "machine"]
    if only:
        commands = [command for command in commands if any(part in command for part in only)]
    if not commands:
        raise SystemExit(f"No benchmark matches. The page has: {', '.join(list(known)[1:])}.")
    if not only:
        page = replaced(PAGE.read_text(), "machine", f"{hardware()} {software()}")
        for command in commands:  # so that a run cut short leaves no table under the wrong machine
            page = replaced(page, command, "Not measured.")
        PAGE.write_text(page)
    elsewhere = only and not known["machine"].startswith(hardware())
    credit = f"\n{ELSEWHERE}{hardware()}" if elsewhere else ""
    failed = []
    for command in commands:
        print(f"\n# {command}\n", flush=True)
        if (output := output_of(command)) is None:
            failed.append(command)
        else:
            PAGE.write_text(replaced(PAGE.read_text(), command, output + credit))
    draw(blocks(PAGE.read_text()), CHART)
    if failed:
        raise SystemExit(f"These failed, as shown above: {'; '.join(failed)}")


if __name__ == "__main__":
    tyro.cli(main)
