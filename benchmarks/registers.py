"""Counts the registers and spills of the GPU kernels, as NVIDIA's assembler reports them. It needs no GPU."""

import re
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path

import tyro
from scenes import available

import abreast as ab


def usage(ptx, architecture):
    """Returns ptxas's count of registers, and its bytes of spill stores, spill loads and stack frame."""
    packaged = Path(sysconfig.get_path("purelib")).glob("nvidia/*/bin/ptxas")
    ptxas = next(packaged, shutil.which("ptxas"))
    if ptxas is None:
        raise SystemExit("This needs ptxas: pip install nvidia-cuda-nvcc")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "step.ptx").write_text(ptx)
        command = [ptxas, "-v", f"-arch={architecture}", "step.ptx"]
        report = subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stderr
    wanted = "registers", "bytes spill stores", "bytes spill loads", "bytes stack frame"
    return [int(re.search(rf"(\d+) {what}", report)[1]) for what in wanted]


def compiler_spills(ptx):
    """Returns the bytes of spill stores and loads that abreast's live range splitting put into the PTX."""
    spill_area = re.search(r"begin inline asm\s+mov\.b64 (%rd\d+),", ptx)
    accesses = re.findall(rf"(st|ld)\.local(?:\.v(\d))?\.b(\d+) .*\[{spill_area[1]}[+\]]", ptx) if spill_area else []
    return [sum(int(n or 1) * int(bits) // 8 for op, n, bits in accesses if op == kind) for kind in ("st", "ld")]


def main(scenes: tuple[str, ...] = (), architecture: str = "sm_90") -> None:
    """Print a row for the step kernel of each scene."""
    print("| Step kernel | Registers | Spill stores | Spill loads | Local memory | abreast's stores | Its loads |")
    print("|---" * 7 + "|")
    for name, model in available(scenes):
        ptx = ab.Sim(model).source("ptx")
        figures = usage(ptx, architecture) + compiler_spills(ptx)
        print(f"| {name} | {' | '.join(f'{figure:,}' for figure in figures)} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
