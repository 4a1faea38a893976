"""All that a step needs to know of a model before it is traced."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import mujoco
import numpy as np

from abreast.errors import AbreastError, unknown_name
from abreast.geometry.pose import Pose
from abreast.geometry.rotation import Quat
from abreast.geometry.spatial import Transform
from abreast.model.from_mujoco import tree_of
from abreast.model.model import Model
from abreast.sim.pairs import find_pairs, unsupported_pairs
from abreast.sim.softness import Softness
from abreast.sim.support import member, refusal, unsupported


class Marker(NamedTuple):
    """A frame fixed to a link."""

    link: int
    offset: Transform
    turn: Quat  # the offset's rotation again, with the sign that the file gives it


class Mechanism:
    def __init__(self, model: Model) -> None:
        self.mujoco = mj = model.to_mujoco()
        self.tree = tree_of(mj)
        self.timestep = float(mj.opt.timestep)
        self.integrator = member(mujoco.mjtIntegrator, mj.opt.integrator)
        self._shortest_time = 2 * self.timestep if self.enabled("refsafe") else 0.0
        touches = self.enabled("constraint") and self.enabled("contact")
        self.pairs = find_pairs(mj, self._shortest_time, self.enabled("filterparent")) if touches else []
        problems = [*unsupported(mj), *unsupported_pairs(mj, self.pairs)]
        if problems:
            raise refusal(model.name, problems)
        self.touching_geoms = sorted({geom for pair in self.pairs for geom in pair.geoms})

    def enabled(self, flag: str) -> bool:
        """One of MJCF's flags that are on by default."""
        return not self.mujoco.opt.disableflags & int(getattr(mujoco.mjtDisableBit, f"mjDSBL_{flag.upper()}"))

    @property
    def converges(self) -> bool:
        """Whether the solver is allowed to finish. If so, its answer does not depend on the path it takes."""
        options = self.mujoco.opt
        return options.iterations >= 20 and options.ls_iterations >= 10 and options.tolerance <= 1e-6

    def softness(self, solref: Sequence[float], solimp: Sequence[float]) -> Softness:
        return Softness.of(solref, solimp, self._shortest_time)

    def names(self, kind: str) -> dict[str, int]:
        """The index of each named link, site, geom, sensor or key."""
        if kind == "link":
            return {link.name: index for index, link in enumerate(self.tree.links)}
        named = (getattr(self.mujoco, kind)(k) for k in range(getattr(self.mujoco, f"n{kind}")))
        return {element.name: element.id for element in named if element.name}

    def find(self, name: str, *kinds: str) -> tuple[str, int]:
        """The first of `kinds` that has an element of that name, and its index."""
        for kind in kinds:
            if isinstance(name, str) and name in (names := self.names(kind)):
                return kind, names[name]
        wanted = " or ".join(filter(None, [", ".join(kinds[:-1]), kinds[-1]]))
        raise unknown_name(wanted, name, dict.fromkeys(known for kind in kinds for known in self.names(kind)))

    def marker(self, kind: str, index: int) -> Marker:
        if kind == "link":
            return Marker(index, Transform(), Quat())
        link, position, wxyz = (getattr(self.mujoco, f"{kind}_{field}")[index] for field in ("bodyid", "pos", "quat"))
        pose = Pose(position, wxyz)
        return Marker(int(link), pose.transform(), pose.quat())

    def named_marker(self, name: str) -> Marker:
        return self.marker(*self.find(name, "link", "site", "geom"))

    def sensor_columns(self, name: str) -> range:
        index = self.find(name, "sensor")[1]
        start = int(self.mujoco.sensor_adr[index])
        return range(start, start + int(self.mujoco.sensor_dim[index]))

    def contact_rows(self, name: str) -> list[int]:
        """The rows of the contact forces that belong to a link's own geoms, or to one geom."""
        kind, index = self.find(name, "link", "geom")
        geoms = np.flatnonzero(self.mujoco.geom_bodyid == index).tolist() if kind == "link" else [index]
        return [row for row, geom in enumerate(self.touching_geoms) if geom in geoms]

    def keyframe(self, key: int | str | None) -> dict[str, Any]:
        """The time, qpos, qvel and ctrl of a keyframe, or of the zero pose."""
        mj = self.mujoco
        if key is None:
            return {"time": 0.0, "qpos": mj.qpos0.copy(), "qvel": np.zeros(mj.nv), "ctrl": np.zeros(mj.nu)}
        index = self.find(key, "key")[1] if isinstance(key, str) else key
        if isinstance(index, bool) or not isinstance(index, (int, np.integer)) or not 0 <= index < mj.nkey:
            raise AbreastError(
                f"There is no keyframe {key!r}: the model has {mj.nkey}. Leave it out for the zero pose."
            )
        return {field: getattr(mj, f"key_{field}")[index].copy() for field in ("time", "qpos", "qvel", "ctrl")}
