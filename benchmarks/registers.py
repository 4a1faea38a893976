"""Registers and spills of the GPU kernels, as NVIDIA's assembler reports them. It needs no GPU."""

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


def main(scenes: tuple[str, ...] = (), architecture: str = "sm_90") -> None:
    print("| Step kernel | Registers | Spill stores | Spill loads | Local memory |\n|---|---|---|---|---|")
    for name, model in available(scenes):
        figures = usage(ab.Sim(model).source("ptx"), architecture)
        print(f"| {name} | {' | '.join(f'{figure:,}' for figure in figures)} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
