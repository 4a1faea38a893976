"""The processes of one `torchrun` job. Alone, each operation does nothing."""

import atexit
import contextlib
import datetime
import os
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist
from safetensors.torch import load, save
from torch import Tensor

from abreast.errors import AbreastError

_PATIENCE = datetime.timedelta(minutes=5)  # for a machine that has gone silent. A killed process is noticed at once.


class Ranks:
    """Every rank must make the same calls in the same order. So a thread needs `another()` of its own."""

    def __init__(self, group: Any = None) -> None:
        self._group = group
        self.number, self.count = (0, 1) if group is None else (dist.get_rank(), dist.get_world_size())

    def another(self) -> "Ranks":
        return self if self._group is None else Ranks(dist.new_group(timeout=_PATIENCE))

    def mean(self, values: Tensor) -> Tensor:
        if self._group is None:
            return values
        with self._guard():
            dist.all_reduce(total := values.detach().clone(memory_format=torch.contiguous_format), group=self._group)
        return total.div_(self.count)

    def gathered(self, own: dict[str, Tensor]) -> list[dict[str, Tensor]]:
        """Every rank's, on the first. The others get an empty list."""
        if self._group is None:
            return [own]
        every: Any = [b""] * self.count if self.number == 0 else None
        with self._guard():
            dist.gather_object(save({name: x.contiguous() for name, x in own.items()}), every, group=self._group, dst=0)
        return [load(part) for part in every or ()]

    def any(self, *flags: bool) -> list[bool]:
        return (self.mean(torch.tensor(flags, dtype=torch.float32, device="cpu")) > 0).tolist()

    @contextlib.contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            raise AbreastError(
                f"Rank {self.number} of {self.count} has lost another, which stopped or cannot be reached. "
                "See the other ranks' output for why, and start again with --resume."
            ) from error


def joined(device: torch.device) -> Ranks:
    """gloo carries what is on a CPU, and NCCL what is on a GPU."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        return Ranks()
    if not dist.is_initialized():
        if device.type == "cuda":
            torch.cuda.set_device(device)
        # torchrun's store outlives a restart, with the addresses of the dead in it.
        store, rank, count = next(dist.rendezvous("env://", timeout=_PATIENCE))
        store = dist.PrefixStore(f"attempt{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store)
        backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
        dist.init_process_group(backend, store=store, rank=rank, world_size=count, timeout=_PATIENCE)
        atexit.register(dist.destroy_process_group)
    return Ranks(dist.group.WORLD).another()
