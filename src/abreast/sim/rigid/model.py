"""The constants of a rigid-body model that the stages of a step read while they are traced."""

import copy
import functools
from collections.abc import Sequence
from typing import NamedTuple

import mujoco
import numpy as np

from abreast.errors import AbreastError, unknown_name
from abreast.geometry.pose import Pose
from abreast.geometry.rotation import Quat
from abreast.geometry.spatial import Transform
from abreast.kernel import Scalar
from abreast.model.geom_names import geom_roles
from abreast.model.io.controls import neutral_controls
from abreast.model.io.from_mujoco import tree_of
from abreast.model.kinematics.tree import KinematicTree
from abreast.model.model import Model
from abreast.sim.mjcf_names import enum_name
from abreast.sim.rigid.constraints.impedance import SolverParameters
from abreast.sim.rigid.contact_override import override_contact_parameters
from abreast.sim.rigid.looped.nodes import NodeTree, lone_bodies
from abreast.sim.rigid.object_sets import ChosenInertias, ObjectSets
from abreast.sim.sensors.sensor import LinkSensor
from abreast.sim.state import State

CONTACT_MODELS = ("soft", "closed_form")
# A model that passes any of these limits is looped. Unrolled, it would compile too slowly.
MAX_UNROLLED_DOFS = 48
MAX_UNROLLED_CHAIN = 28  # The factors of a longer chain's mass matrix also lose their digits in float32.
MAX_UNROLLED_LOOSE_BODIES = 5


class Marker(NamedTuple):
    """A frame that is fixed to a link, such as a site or a geom."""

    link: int
    offset: Transform  # the frame's pose in the link's frame
    turn: Quat  # the offset's rotation again, with the sign that the file gives it


class SolverOptions(NamedTuple):
    """MuJoCo's options for its Newton solver. The defaults let the solver converge."""

    iterations: int = 100
    ls_iterations: int = 50
    tolerance: float = 1e-10
    ls_tolerance: float = 0.01


class RigidModel:
    """A model's kinematic tree, options and named frames. It knows nothing of contacts, components or state.

    Attributes:
        mujoco: a private copy of the compiled `mujoco.MjModel`, from which constants are read.
        contact: the contact model, "soft" or "closed_form".
        looped: whether the tree algorithms are traced as loops over `nodes`, and not unrolled.
        shapes: each geom's type, as MJCF spells it.
        min_time_constant: the least time constant that a constraint's `solref` may have, in seconds.
    """

    def __init__(self, model: Model, contact: str = "soft") -> None:
        if contact not in CONTACT_MODELS:
            raise unknown_name("contact model", contact, CONTACT_MODELS)
        self.name = model.name
        self.contact = contact
        self.mujoco = mj = copy.copy(model.source.compiled)
        if self.opted_in("override"):
            override_contact_parameters(mj)
        self.tree = tree_of(mj)
        self.timestep = float(mj.opt.timestep)
        self.cone = enum_name(mujoco.mjtCone, mj.opt.cone)
        self.integrator = enum_name(mujoco.mjtIntegrator, mj.opt.integrator)
        if contact == "closed_form" and self.integrator == "rk4":
            self.integrator = "euler"  # Closed-form contact forces are impulses over one whole step.
        if contact == "closed_form" and self.integrator == "discrete":
            self.integrator = "implicitfast"  # Closed-form contacts are not part of the discrete step's solve.
        # PGS and CG seek the same optimum as Newton's method, but their limits would mean something else to it.
        self.solver = SolverOptions()
        if enum_name(mujoco.mjtSolver, mj.opt.solver) == "newton":
            self.solver = SolverOptions(*(getattr(mj.opt, name) for name in SolverOptions._fields))
        is_any_spring_stable = self.integrator == "discrete"
        self.min_time_constant = 2 * self.timestep if self.enabled("refsafe") and not is_any_spring_stable else 0.0
        self.shapes = [enum_name(mujoco.mjtGeom, kind) for kind in mj.geom_type]
        self.mocap_links = np.flatnonzero(mj.body_mocapid >= 0).tolist()
        self.mocap_names = tuple(self.tree.links[link].name for link in self.mocap_links)
        self.geom_names = tuple(mj.geom(k).name or f"geom{k}" for k in range(mj.ngeom))
        self.looped = _is_large(mj, self.tree)
        self.geom_roles = geom_roles(mj)
        self.object_sets = ObjectSets(mj, self.geom_roles)

    def chosen_inertias(self, state: State) -> ChosenInertias | None:
        """Return the inertial parameters that the traced world's objects decide, if the model has sets of them."""
        return ChosenInertias(self.object_sets, self.mujoco, state) if self.object_sets.sets else None

    @functools.cached_property
    def nodes(self) -> NodeTree:
        return NodeTree(self.tree, self.mocap_links)

    def enabled(self, flag: str) -> bool:
        """Return whether one of MJCF's flags that are on by default is still on."""
        return not self.mujoco.opt.disableflags & int(getattr(mujoco.mjtDisableBit, f"mjDSBL_{flag.upper()}"))

    def opted_in(self, flag: str) -> bool:
        """Return whether one of MJCF's flags that are off by default has been turned on."""
        return bool(self.mujoco.opt.enableflags & int(getattr(mujoco.mjtEnableBit, f"mjENBL_{flag.upper()}")))

    @property
    def noslip(self) -> str | None:
        """The noslip solver that the model asks for, "primal" or "dual", or None."""
        if not self.mujoco.opt.noslip_iterations:
            return None
        is_pgs = enum_name(mujoco.mjtSolver, self.mujoco.opt.solver) == "pgs"
        return "primal" if self.opted_in("primalnoslip") and not is_pgs else "dual"

    @property
    def converges(self) -> bool:
        """Whether the solver is allowed to finish. If so, its answer does not depend on the path that it takes."""
        options = self.solver
        return options.iterations >= 20 and options.ls_iterations >= 10 and options.tolerance <= 1e-6

    def solver_parameters(self, solref: Sequence[float], solimp: Sequence[float]) -> SolverParameters:
        """Return the spring, damper and impedance that MuJoCo derives from `solref` and `solimp`."""
        return SolverParameters.of(solref, solimp, self.min_time_constant)

    def nominal(self, name: str) -> np.ndarray:
        """Return a parameter, by MuJoCo's name, as the model has it."""
        mj = self.mujoco
        match name:
            case "gravity":
                return mj.opt.gravity
            case "eq_active":
                return mj.eq_active0.astype(float)
            case "qfrc_applied":
                return np.zeros(mj.nv)
            case "xfrc_applied":
                return np.zeros((mj.nbody, 6))
        return getattr(mj, name)

    @functools.cached_property
    def floor(self) -> Scalar | None:
        """The height of the highest level plane, or None if there is no such plane."""
        planes = [self.mount(geom)[1] for geom, shape in enumerate(self.shapes) if shape == "plane"]
        return max((position.z for position, axes in planes if axes.z.z > 0.999), default=None)

    def mount(self, geom: int) -> tuple[int, Transform]:
        """Return the nearest link above a geom that can move, or else the world, and the geom's pose on that link."""
        link, offset, _ = self.marker("geom", geom)
        while link and not self.tree.links[link].joints and link not in self.mocap_links:
            offset = self.tree.links[link].pose.transform() @ offset
            link = self.tree.links[link].parent
        return link, offset

    def names(self, kind: str) -> dict[str, int]:
        """Return the index of each named "link", or each named element of a kind that MuJoCo has, such as "geom"."""
        if kind == "link":
            return {link.name: index for index, link in enumerate(self.tree.links)}
        count = self.mujoco.njnt if kind == "joint" else getattr(self.mujoco, f"n{kind}")
        elements = map(getattr(self.mujoco, kind), range(count))
        return {element.name: element.id for element in elements if element.name}

    def find(self, name: str, *kinds: str) -> tuple[str, int]:
        """Return the first of `kinds` that has an element of that name, and the element's index."""
        for kind in kinds:
            if isinstance(name, str) and name in (names := self.names(kind)):
                return kind, names[name]
        wanted = " or ".join(filter(None, [", ".join(kinds[:-1]), kinds[-1]]))
        raise unknown_name(wanted, name, dict.fromkeys(known for kind in kinds for known in self.names(kind)))

    def dof(self, joint: str | int) -> int:
        """Return the place in `qvel` of a hinge or a slide that is given by name. A place is returned as it is."""
        if isinstance(joint, int) and 0 <= joint < self.tree.nv:
            return joint
        dofs = self.tree.joints[self.find(str(joint), "joint")[1]].dofs
        if len(dofs) != 1:
            raise AbreastError(f"The joint {joint!r} has several degrees of freedom. Give one of {list(dofs)}.")
        return dofs.start

    def marker(self, kind: str, index: int) -> Marker:
        """Return the frame of a "link", "site", "geom" or "cam"."""
        if kind == "link":
            return Marker(index, Transform(), Quat())
        link, position, wxyz = (getattr(self.mujoco, f"{kind}_{field}")[index] for field in ("bodyid", "pos", "quat"))
        pose = Pose(position, wxyz)
        return Marker(int(link), pose.transform(), pose.quat())

    def named_marker(self, name: str) -> Marker:
        """Return the frame of the link, site or geom of that name."""
        return self.marker(*self.find(name, "link", "site", "geom"))

    def sensor_marker(self, sensor: LinkSensor) -> Marker:
        """Return a mounted sensor's frame."""
        link, offset, turn = self.named_marker(sensor.link)
        pose = Pose.single("pose", sensor.pose)
        return Marker(link, offset @ pose.transform(), turn @ pose.quat())

    def sensor_columns(self, name: str) -> range:
        """Return the columns of `sensordata` that one of the file's sensors fills."""
        index = self.find(name, "sensor")[1]
        start = int(self.mujoco.sensor_adr[index])
        return range(start, start + int(self.mujoco.sensor_dim[index]))

    def keyframe(self, key: int | str | None) -> dict[str, np.ndarray]:
        """Return the state that a keyframe sets, or the zero pose for None. Its `ctrl` is that of the actuators."""
        mj = self.mujoco
        if key is None:
            return {
                "qpos": mj.qpos0.copy(),
                "time": np.zeros(()),
                "qvel": np.zeros(mj.nv),
                "act": np.zeros(mj.na),
                "ctrl": neutral_controls(mj),
                "mocap_pos": mj.body_pos[self.mocap_links],
                "mocap_quat": mj.body_quat[self.mocap_links],
            }
        index = self.find(key, "key")[1] if isinstance(key, str) else key
        if isinstance(index, bool) or not isinstance(index, (int, np.integer)) or not 0 <= index < mj.nkey:
            raise AbreastError(
                f"There is no keyframe {key!r}: the model has {mj.nkey}. Leave it out for the zero pose."
            )
        mocap = {"mocap_pos": mj.key_mpos[index].reshape(-1, 3), "mocap_quat": mj.key_mquat[index].reshape(-1, 4)}
        return {name: getattr(mj, f"key_{name}")[index] for name in ("time", "qpos", "qvel", "act", "ctrl")} | mocap


def _is_large(mj: mujoco.MjModel, tree: KinematicTree) -> bool:
    """Return whether the tree algorithms should be traced as loops."""
    # Loose bodies heap up, and their contacts then fill the Hessian. Those that fly under their own thrust keep apart.
    thrust_sites = mj.actuator_trnid[mj.actuator_trntype == mujoco.mjtTrn.mjTRN_SITE, 0]
    loose = set(lone_bodies(tree)) - {tree.weld_roots[link] for link in mj.site_bodyid[thrust_sites]}
    longest_chain = max(len(chain) for chain in tree.chains)
    # Stiff equalities cost a looped model many iterations, so a model that has some stays unrolled for longer.
    most_dofs = MAX_UNROLLED_DOFS * 4 // 3 if mj.neq else MAX_UNROLLED_DOFS
    return mj.nv > most_dofs or longest_chain > MAX_UNROLLED_CHAIN or len(loose) > MAX_UNROLLED_LOOSE_BODIES
