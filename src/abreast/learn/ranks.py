"""Communication among the processes, or ranks, of one `torchrun` job."""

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

# How long to wait for a machine that has gone silent. A killed process is noticed at once.
_TIMEOUT = datetime.timedelta(minutes=5)


class Ranks:
    """A group of ranks, all of which must make the same calls in the same order. A process alone is a group of one.

    Attributes:
        number, count: this process's rank, and the number of ranks.
    """

    def __init__(self, group: Any = None) -> None:
        self._group = group
        self.number = 0 if group is None else dist.get_rank()
        self.count = 1 if group is None else dist.get_world_size()

    def new_group(self) -> "Ranks":
        """Return the same ranks with an independent order of calls, which each thread that communicates needs."""
        return self if self._group is None else Ranks(dist.new_group(timeout=_TIMEOUT))

    def mean(self, values: Tensor) -> Tensor:
        """Return the mean of every rank's `values`."""
        if self._group is None:
            return values
        total = values.detach().clone(memory_format=torch.contiguous_format)
        with self._explaining_failure():
            dist.all_reduce(total, group=self._group)
        return total.div_(self.count)

    def gather(self, tensors: dict[str, Tensor]) -> list[dict[str, Tensor]]:
        """Return every rank's tensors on the first rank, and an empty list on the others."""
        if self._group is None:
            return [tensors]
        message = save({name: tensor.contiguous() for name, tensor in tensors.items()})
        received = [b""] * self.count if self.number == 0 else None
        with self._explaining_failure():
            dist.gather_object(message, received, group=self._group, dst=0)
        return [load(part) for part in received or ()]

    def any(self, *flags: bool) -> list[bool]:
        """Return, for each flag, whether it is set on any rank."""
        return (self.mean(torch.tensor(flags, dtype=torch.float32, device="cpu")) > 0).tolist()

    def barrier(self) -> None:
        """Wait until every rank has got here."""
        self.any(False)

    @contextlib.contextmanager
    def _explaining_failure(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            raise AbreastError(
                f"Rank {self.number} of {self.count} has lost another, which stopped or cannot be reached. "
                "See the other ranks' output for why, and start again with --resume."
            ) from error


def join_ranks(device: torch.device) -> Ranks:
    """Connect to the job's other processes, if there are any. gloo carries a CPU's tensors, and NCCL a GPU's."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        return Ranks()
    if not dist.is_initialized():
        if device.type == "cuda":
            torch.cuda.set_device(device)
        # torchrun's store outlives a restart, with the addresses of the dead processes in it.
        store, rank, count = next(dist.rendezvous("env://", timeout=_TIMEOUT))
        store = dist.PrefixStore(f"attempt{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store)
        backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
        dist.init_process_group(backend, store=store, rank=rank, world_size=count, timeout=_TIMEOUT)
        atexit.register(dist.destroy_process_group)
    return Ranks(dist.group.WORLD).new_group()
