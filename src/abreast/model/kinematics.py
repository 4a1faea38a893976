"""`ab.Kinematics`: poses and Jacobians for many configurations at once."""

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

import abreast.kernel as K
from abreast.errors import AbreastError
from abreast.geometry.pose import Pose
from abreast.kernel.lang.dtypes import as_real
from abreast.model.forward_kinematics import Frames
from abreast.model.joint_set import Hold, Joints, JointSet
from abreast.model.model import Model, require_model
from abreast.model.tree import Site

Links = str | Sequence[str]


class Kinematics:
    """`q` has shape (n, joints), or (joints,) for one configuration. A list of links adds an axis after the first.

    A PyTorch tensor that requires a gradient gives tensors that autograd can differentiate.

    Args:
        joints: the joints that `q` holds, in that order, or the name of an SRDF group. The default is every hinge and
            slide that follows no other, as a mimic or in a closed linkage. A free or ball joint takes its 7 or 4
            columns, if it is named.
        hold: where other joints stay, by name. By default, at zero or the nearest limit.
    """

    def __init__(
        self,
        model: Model,
        joints: Joints = None,
        device: str | K.Device = "cpu",
        threads: int | None = None,
        dtype: Any = "float32",
        hold: Hold = None,
    ) -> None:
        self.model = require_model("Kinematics", model)
        self.device, self._real = K.get_device(device, threads), as_real(dtype)
        self._joints = JointSet(model, joints)
        self._held = self._joints.held_values(hold)
        self.joint_names = self._joints.names
        self._kernels: dict[Hashable, K.Kernel] = {}
        self._functions: dict[Hashable, K.Rowwise] = {}

    def pose(self, q: Any, link: Links) -> Pose:
        """Of a link or site, in the world."""

        def compute(frames: Frames, site: Site) -> list[Any]:
            return [frames.position(site.link, site.pose), frames.orientation(site.link) @ site.pose.quat()]

        return Pose.computed(*self._run("pose", compute, [(3,), (4,)], q, link))

    def jacobian(self, q: Any, link: Links) -> Any:
        """(n, 6, joints): the velocity of the frame's origin, then its angular velocity, both in the world's axes."""

        def compute(frames: Frames, site: Site) -> list[Any]:
            return [frames.jacobian(site.link, site.pose, self._joints.driven_dofs(frames.qpos))]

        return self._run("jacobian", compute, [(6, sum(own.joint.nv for own in self._joints.joints))], q, link)[0]

    def _run(
        self,
        what: str,
        compute: Callable[[Frames, Site], list[Any]],
        shapes: list[tuple[int, ...]],
        q: Any,
        link: Links,
    ) -> list[Any]:
        several = isinstance(link, (list, tuple, np.ndarray))
        names = tuple(map(str, link)) if several else (str(link),)
        if getattr(q, "requires_grad", False):
            return self._differentiable(what, compute, shapes, q, names, several)
        if (what, names) not in self._kernels:
            fill = functools.partial(self._fill, compute, self._sites(names))
            self._kernels[what, names] = K.Kernel(fill, self._real)
        q = self._configurations(q)
        rows = q if len(q.shape) == 2 else q[None]
        count = rows.shape[0]
        outputs = [K.Batch(count or 1, (len(names), *shape), self._real, self.device, zeroed=False) for shape in shapes]
        self._kernels[what, names].launch(count, rows, outputs, device=self.device)
        wanted = slice(count) if len(q.shape) == 2 else 0, slice(None) if several else 0
        return [output.array[wanted] for output in outputs]

    def _sites(self, names: tuple[str, ...]) -> list[Site]:
        sites = [self.model.tree.frame(name) for name in names]
        self._joints.require_closed(site.link for site in sites)
        return sites

    def _differentiable(
        self,
        what: str,
        compute: Callable[[Frames, Site], list[Any]],
        shapes: list[tuple[int, ...]],
        q: Any,
        names: tuple[str, ...],
        several: bool,
    ) -> list[Any]:
        sites = self._sites(names)

        def function(own: list[K.Scalar]) -> Any:
            frames = Frames(self.model.tree, self._joints.qpos(own, self._held))
            return [compute(frames, site) for site in sites]

        if (what, names) not in self._functions:
            self._functions[what, names] = K.Rowwise(function, {"q": self._joints.size}, self.device, self._real)
        sizes = [math.prod(shape) for shape in shapes]
        found = self._functions[what, names](q).unflatten(-1, (len(names), sum(sizes)))
        parts = (found if several else found.squeeze(-2)).split(sizes, -1)
        return [part.unflatten(-1, shape) for part, shape in zip(parts, shapes, strict=True)]

    def _fill(self, compute: Callable[[Frames, Site], list[Any]], sites: list[Site], q: K.Array, outputs: Any) -> None:
        i = K.index()
        own = [q[i, k].astype(K.real()) for k in range(self._joints.size)]
        frames = Frames(self.model.tree, self._joints.qpos(own, self._held))
        for k, site in enumerate(sites):
            results = compute(frames, site)
            with K.when(q.shape[0] > 0):  # Always so. LLVM compiles many short blocks far faster than one long one.
                for output, values in zip(outputs, results, strict=True):
                    output[i, k] = values

    def _configurations(self, q: Any) -> Any:
        if not (self.device.holds(q) and str(q.dtype).removeprefix("torch.") in ("float32", "float64")):
            try:
                q = self.device.asarray(np.asarray(q, float))
            except (TypeError, ValueError) as error:
                raise AbreastError(f"q must be an array of numbers: {error}") from None
        if len(q.shape) not in (1, 2) or q.shape[-1] != self._joints.size or math.prod(q.shape) >= 2**31:
            raise AbreastError(f"q needs rows of {self._joints.describe()}, but has shape {tuple(q.shape)}.")
        return q
