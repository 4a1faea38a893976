"""Finding a device by its name."""

import re

from abreast.errors import AbreastError, unknown_name
from abreast.kernel.runtime.cpu import Cpu
from abreast.kernel.runtime.cuda import Cuda
from abreast.kernel.runtime.device import Device


def get_device(device: str | Device = "cpu", threads: int | None = None) -> Device:
    """Return the device of that name. `threads` limits a CPU's threads; the default is every core that is allowed."""
    if isinstance(device, Device):
        if threads is not None:
            raise AbreastError("threads= goes with a device's name. A Device object has its own setting.")
        return device
    if threads is not None and str(device).startswith("cuda"):
        raise AbreastError("threads= is for the CPU. Leave it out on a GPU.")
    if device == "cpu":
        return Cpu(threads)
    if isinstance(device, str) and (match := re.fullmatch(r"cuda(?::([0-9]{1,4}))?", device)):
        return Cuda(int(match[1] or 0))
    raise unknown_name("device", device, ["cpu", "cuda", "cuda:1"])
