"""All that a step needs to know of a model before it is traced."""

import copy
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import mujoco
import numpy as np

from abreast.errors import AbreastError, unknown_name, whole_number
from abreast.geometry.height_field import HeightField
from abreast.geometry.pose import Pose
from abreast.geometry.rotation import Quat
from abreast.geometry.spatial import Transform
from abreast.model.io.from_mujoco import tree_of
from abreast.model.model import Model
from abreast.sim.fleet import Fleet
from abreast.sim.rigid.collision.geoms import Assets
from abreast.sim.rigid.collision.pairs import find_pairs, unsupported_pairs
from abreast.sim.rigid.constraints.impedance import Softness
from abreast.sim.rigid.unsupported import member, refusal, unsupported
from abreast.sim.sensors.rays.targets import Targets
from abreast.sim.sensors.settings import checked_sensors

CONTACT_MODELS, MAX_CONTACTS = ("soft", "closed_form"), 1024


class Marker(NamedTuple):
    """A frame fixed to a link."""

    link: int
    offset: Transform
    turn: Quat  # the offset's rotation again, with the sign that the file gives it


class SolverOptions(NamedTuple):
    iterations: int = 100
    ls_iterations: int = 50
    tolerance: float = 1e-10
    ls_tolerance: float = 0.01


class Mechanism:
    def __init__(
        self,
        model: Model,
        contact: str = "soft",
        max_contacts: int = MAX_CONTACTS,
        control: Any = None,
        sensors: Any = None,
    ) -> None:
        from abreast.sim.controller import Control  # It is made from a mechanism.

        if contact not in CONTACT_MODELS:
            raise unknown_name("contact model", contact, CONTACT_MODELS)
        self.contact, self.max_contacts = contact, whole_number("max_contacts", max_contacts, 1, 2**16)
        self.mujoco = mj = copy.copy(model.source.compiled)
        self.tree, self.timestep = tree_of(mj), float(mj.opt.timestep)
        self.integrator, self.cone = (
            member(mujoco.mjtIntegrator, mj.opt.integrator),
            member(mujoco.mjtCone, mj.opt.cone),
        )
        if contact == "closed_form" and self.integrator == "rk4":
            self.integrator = "euler"  # Its forces are impulses over one whole step.
        # PGS and CG seek the same optimum as Newton, but their limits would mean something else to it.
        newton = member(mujoco.mjtSolver, mj.opt.solver) == "newton"
        self.solver = SolverOptions(*(getattr(mj.opt, name) for name in SolverOptions._fields if newton))
        self._shortest_time = 2 * self.timestep if self.enabled("refsafe") else 0.0
        self.shapes = [member(mujoco.mjtGeom, kind) for kind in mj.geom_type]
        flags = self.enabled("filterparent"), self.enabled("multiccd")
        touches = self.enabled("constraint") and self.enabled("contact")
        self.pairs = find_pairs(mj, self._shortest_time, *flags) if touches else []
        problems = [*unsupported(mj), *unsupported_pairs(mj, self.pairs)]
        if problems:
            raise refusal(model.name, problems)
        self.touching_geoms = sorted({geom for pair in self.pairs for geom in pair.geoms})
        self.may_lose_contacts = sum(pair.collider.most for pair in self.pairs) > self.max_contacts
        self.mocap_links = np.flatnonzero(mj.body_mocapid >= 0).tolist()
        self.mocap_names = tuple(self.tree.links[link].name for link in self.mocap_links)
        self.geom_names = tuple(mj.geom(k).name or f"geom{k}" for k in range(mj.ngeom))
        self.fleet, self.sensors = Fleet(mj, self.tree), checked_sensors(sensors)
        self.control = Control(self, control, model.actuator_names)
        self.rangefinders = np.flatnonzero(mj.sensor_type == int(mujoco.mjtSensor.mjSENS_RANGEFINDER)).tolist()
        self._range_targets: dict[int, Targets] = {}

    def range_targets(self, lanes: int) -> Targets:
        """What the rangefinders see. The first call for a number of lanes adds to the assets."""
        if lanes not in self._range_targets:
            geoms = list(range(self.mujoco.ngeom if self.rangefinders else 0))
            self._range_targets[lanes] = Targets(self, geoms, lanes, self.assets.builder, {})
        return self._range_targets[lanes]

    @functools.cached_property
    def floor(self) -> float | None:
        """The height of the highest level plane."""
        planes = [self.mount(geom)[1] for geom, shape in enumerate(self.shapes) if shape == "plane"]
        return max((position.z for position, axes in planes if axes.z.z > 0.999), default=None)

    @functools.cached_property
    def assets(self) -> Assets:
        return Assets(self.mujoco, {geom: self.shapes[geom] for geom in self.touching_geoms})

    def terrain(self, geom: int) -> HeightField | None:
        return self.assets.terrains[self.mujoco.geom_dataid[geom]] if self.shapes[geom] == "hfield" else None

    def mount(self, geom: int) -> tuple[int, Transform]:
        """The nearest link above a geom that can move, or the world, and the geom's pose on it."""
        link, offset, _ = self.marker("geom", geom)
        while link and not self.tree.links[link].joints and link not in self.mocap_links:
            link, offset = self.tree.links[link].parent, self.tree.links[link].pose.transform() @ offset
        return link, offset

    def enabled(self, flag: str) -> bool:
        """One of MJCF's flags that are on by default."""
        return not self.mujoco.opt.disableflags & int(getattr(mujoco.mjtDisableBit, f"mjDSBL_{flag.upper()}"))

    @property
    def converges(self) -> bool:
        """Whether the solver is allowed to finish. If so, its answer does not depend on the path it takes."""
        options = self.solver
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

    def sensor_marker(self, name: str) -> Marker:
        sensor = self.sensors[name]
        (link, offset, turn), pose = self.named_marker(sensor.link), Pose.single("pose", sensor.pose)
        return Marker(link, offset @ pose.transform(), turn @ pose.quat())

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
        """The state that a keyframe sets, or the zero pose."""
        state = self._keyframe(key)
        return state | {"ctrl": np.array(self.control.holding(state["qpos"].tolist(), state["ctrl"].tolist()))}

    def _keyframe(self, key: int | str | None) -> dict[str, Any]:
        mj = self.mujoco
        if key is None:
            zeros = {"time": np.zeros(()), "qvel": np.zeros(mj.nv), "act": np.zeros(mj.na), "ctrl": np.zeros(mj.nu)}
            held = {"mocap_pos": mj.body_pos[self.mocap_links], "mocap_quat": mj.body_quat[self.mocap_links]}
            return {"qpos": mj.qpos0.copy(), **zeros, **held}
        index = self.find(key, "key")[1] if isinstance(key, str) else key
        if isinstance(index, bool) or not isinstance(index, (int, np.integer)) or not 0 <= index < mj.nkey:
            raise AbreastError(
                f"There is no keyframe {key!r}: the model has {mj.nkey}. Leave it out for the zero pose."
            )
        held = {"mocap_pos": mj.key_mpos[index].reshape(-1, 3), "mocap_quat": mj.key_mquat[index].reshape(-1, 4)}
        return {name: getattr(mj, f"key_{name}")[index] for name in ("time", "qpos", "qvel", "act", "ctrl")} | held
