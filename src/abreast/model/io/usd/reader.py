"""The USD reader: it builds a MuJoCo specification from a stage's bodies, joints, colliders and drives."""

import dataclasses
import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import mujoco

from abreast.errors import AbreastError
from abreast.geometry.spatial import MassProperties
from abreast.model.description import Body, Description, LinkShape
from abreast.model.io.controls import neutral_controls
from abreast.model.io.from_mujoco import tree_of
from abreast.model.io.inertias import link_inertias
from abreast.model.io.mjcf import add_imu, compile_spec
from abreast.model.io.mjcf_options import apply_options_to_spec
from abreast.model.io.ros.urdf import MAX_LINKS
from abreast.model.io.ros.urdf_joints import unused_name
from abreast.model.io.to_mujoco import actuated_joints, add_actuator, add_shape_geom, depth_below_floor, set_inertia
from abreast.model.io.usd import mjc
from abreast.model.io.usd.articulation import articulate
from abreast.model.io.usd.colliders import UsdCollider, add_collider_geom, read_colliders
from abreast.model.io.usd.composition import open_stage, usd_diagnostics, variant_choices
from abreast.model.io.usd.dofs import AddedJoint, add_joints, add_mimics, denoised_pose
from abreast.model.io.usd.drives import Drive, add_drives, is_rigid, read_drives
from abreast.model.io.usd.filters import add_filters
from abreast.model.io.usd.frames import add_cameras, add_sites
from abreast.model.io.usd.joints import read_joints
from abreast.model.io.usd.loops import add_constraint, weld_halves
from abreast.model.io.usd.masses import body_inertia, default_inertia, scaled_inertia
from abreast.model.io.usd.scene import scene_of, set_options
from abreast.model.io.usd.shapes import SHAPE_TYPES, read_shape, visual_shapes
from abreast.model.io.usd.source import UsdSource
from abreast.model.io.usd.stage import Prim, Stage
from abreast.model.kinematics.linkages import linkages_of
from abreast.model.kinematics.tree import Joint, KinematicTree, Link
from abreast.model.options import LoadOptions
from abreast.model.source import MujocoSource


def read_usd(path: Path, variants: Mapping[str, str], options: LoadOptions) -> UsdSource:
    """Return the robot in a USD file, with the options of `load` applied."""
    with usd_diagnostics(path):
        stage = Stage(open_stage(path, variants), path)
        _check_body_count(stage)
        source = _SpecBuilder(stage, options).build()
        stage.warn()
    return source


def _check_body_count(stage: Stage) -> None:
    count = sum(prim.body is prim for prim in stage.prims)
    if count > MAX_LINKS:
        raise AbreastError(f"{stage.file} has {count:,} rigid bodies, and the limit is {MAX_LINKS:,}.")
    if not count:
        remedy = "Load the file that adds its physics, or apply that schema in a layer over this one."
        if choices := variant_choices(stage.usd):
            remedy = f"If a variant has its physics, select that with variants=. They are {choices}."
        raise AbreastError(f"{stage.file} has no rigid body, since no prim has a PhysicsRigidBodyAPI. {remedy}")


class _SpecBuilder:
    """Builds the specification in stages, and remembers what each prim has become."""

    def __init__(self, stage: Stage, options: LoadOptions) -> None:
        self._stage = stage
        self._options = options
        self._label = str(stage.file)
        self._scene = scene_of(stage)
        self._articulation = articulate(stage, read_joints(stage), options.floating)
        self._colliders = read_colliders(stage, self._scene)
        self._spec = mujoco.MjSpec()
        self._link_bodies = [self._spec.worldbody]
        self._bodies: dict[Prim | None, mujoco.MjsBody] = {None: self._spec.worldbody}
        self._joints: dict[Prim, list[AddedJoint]] = {}
        self._elements: dict[Prim, Any] = {}

    def build(self) -> UsdSource:
        spec = self._spec
        stage = self._stage
        options = self._options
        default_prim = stage.usd.GetDefaultPrim()
        spec.modelname = (default_prim.GetDisplayName() or default_prim.GetName()) if default_prim else stage.file.stem
        spec.compiler.degree = False
        spec.compiler.inertiafromgeom = mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_FALSE
        set_options(spec, self._scene)
        robot = self._add_links()
        geoms = self._add_colliders()
        self._elements |= add_sites(spec, stage, self._bodies)
        add_cameras(stage, self._bodies)
        if options.floating:
            add_imu(spec, self._free_bodies()[0])
        for joint in self._articulation.constraints:
            add_constraint(spec, joint, self._bodies)
        followers = add_mimics(spec, self._joints)
        mjc.add_actuators(spec, stage, self._element, mjc.add_tendons(spec, stage, self._element))

        shared = ("floor", "armature", "timestep", "ranges", "exclude")
        apply_options_to_spec(spec, LoadOptions(**{name: getattr(options, name) for name in shared}), self._label)
        model = self._stand_on_floor(compile_spec(spec, self._label))
        added = [each for joint in self._joints.values() for each in joint]
        drives = self._add_actuators(added, followers, model)
        model = compile_spec(spec, self._label)
        efforts = {indexed.joint.name: indexed.joint.max_effort for indexed in tree_of(model).joints}
        if options.actuators is not None:
            self._replace_actuators(model)
            model = compile_spec(spec, self._label)
        self._add_keyframes(model)

        draft = MujocoSource(compile_spec(spec, self._label), spec)
        velocities = {each.joint.name: each.max_velocity for each in added}
        tree = draft.tree.map_joints(
            lambda joint: dataclasses.replace(
                joint, max_effort=efforts[joint.name], max_velocity=velocities.get(joint.name, math.inf)
            )
        )
        concave = [geom.name for geom, collider in zip(geoms, self._colliders, strict=True) if collider.is_concave]
        described = Description(robot.name, tree, self._described_bodies(robot, draft))
        return UsdSource(draft, described, options, concave, has_rigid_drives=any(map(is_rigid, drives)))

    def _add_links(self) -> Description:
        """Add the bodies with their joints and inertias. Return them with the inertias that the file gives."""
        usd_links = self._articulation.links
        joint_names = {dof.name for link in usd_links for dof in link.dofs}
        links = [Link("world", 0)]
        for link in usd_links:
            joints = tuple(Joint(dof.name, dof.kind) for dof in link.dofs)
            if link.is_free:
                name = f"{link.name}_root" if "root" in joint_names else "root"
                joints = (Joint(unused_name(name, joint_names), "free"),)
                joint_names.add(joints[0].name)
            links.append(Link(link.name, link.parent, denoised_pose(link.pose()), joints))
        tree = KinematicTree(tuple(links))
        tree.check_size(self._label)
        places = [link.body.place for link in usd_links]
        bodies = [Body(inertia, place=place) for inertia, place in zip(self._inertias(tree), places, strict=True)]
        robot = Description(self._spec.modelname, tree, (Body(), *bodies))

        inertias = link_inertias(robot, repair=True, base_moves=True)
        for index, (link, placed) in enumerate(zip(usd_links, links[1:], strict=True), 1):
            body = self._link_bodies[link.parent].add_body(
                name=link.name, pos=placed.pose.position, quat=placed.pose.wxyz
            )
            self._link_bodies.append(body)
            body.simple = False  # MuJoCo does not let the centre of mass of a simple body change at run time.
            set_inertia(body, inertias.get(index, MassProperties()))
            prim = link.body
            weightless = prim.get("physxRigidBody:disableGravity", False)
            body.gravcomp = prim.number("mjc:body:gravcomp mjc:gravcomp", float(weightless))
            if self._options.gravity_compensation is not None:
                body.gravcomp = float(self._options.gravity_compensation and tree.weld_roots[index] != 0)
            if link.is_free:
                body.add_freejoint(name=placed.joints[0].name).align = 0
            body.mocap = link.parent == 0 and not link.is_free and bool(prim.get("physics:kinematicEnabled"))
            for added in add_joints(body, link, self._scene, self._options):
                self._joints.setdefault(added.dof.prim, []).append(added)
                self._elements.setdefault(added.dof.prim, added.joint)
            if not link.is_copy:
                self._bodies[prim] = self._elements[prim] = body
        for link, body in zip(usd_links, self._link_bodies[1:], strict=True):
            if link.is_copy:
                weld_halves(self._spec, body, self._bodies[link.body])
        return robot

    def _inertias(self, tree: KinematicTree) -> list[MassProperties]:
        """Return the inertia of each link after the world. The links that share a rigid body share its inertia."""
        links = self._articulation.links
        colliders: dict[Prim | None, list[UsdCollider]] = defaultdict(list)
        for collider in self._colliders:
            colliders[collider.prim.body].append(collider)
        first_group, last_group = self._spec.compiler.inertiagrouprange
        shares = Counter(link.body for link in links)
        inertias = []
        for link, placed in zip(links, tree.links[1:], strict=True):
            whole = body_inertia(link.body, colliders[link.body], range(first_group, last_group + 1), not placed.joints)
            inertias.append(scaled_inertia(whole, 1 / shares[link.body]))
        massive = {root for root, inertia in zip(tree.weld_roots[1:], inertias, strict=True) if inertia.mass}
        for root in set(tree.weld_roots) - massive - {0}:
            links[root - 1].body.note("a moving body with no mass and no collider gets USD's default of 1 kg")
            inertias[root - 1] = default_inertia()
        return inertias

    def _add_colliders(self) -> list[mujoco.MjsGeom]:
        names = self._stage.names(collider.prim for collider in self._colliders)
        geoms = []
        for collider in self._colliders:
            prim = collider.prim
            geoms.append(add_collider_geom(self._spec, self._bodies[prim.body], names[prim], collider))
            self._elements.setdefault(prim, geoms[-1])
        add_filters(self._spec, self._stage, self._articulation, self._colliders, geoms, self._options.self_collision)
        return geoms

    def _element(self, prim: Prim) -> Any:
        """Return what a prim has become. A shape that a tendon wraps around becomes a geom now, if it is not one."""
        if prim not in self._elements:
            shape = read_shape(prim) if prim.type in ("Sphere", "Cylinder") else None
            if shape is None:
                raise prim.error("a tendon or an actuator points to it, but it is no enabled joint, site or body.")
            geom = self._elements[prim] = add_shape_geom(self._spec, self._bodies[prim.body], prim.path, shape)
            geom.contype = geom.conaffinity = 0
            geom.group = 3
        return self._elements[prim]

    def _free_bodies(self) -> list[mujoco.MjsBody]:
        return [self._bodies[link.body] for link in self._articulation.links if link.is_free]

    def _stand_on_floor(self, model: mujoco.MjModel) -> mujoco.MjModel:
        """Raise a floating robot that the file draws about the origin, so that it is clear of an added floor."""
        roots = self._free_bodies()
        if not self._options.floor or len(roots) != 1 or roots[0].pos[2] >= (depth := depth_below_floor(model)):
            return model
        roots[0].pos[2] += depth
        return compile_spec(self._spec, self._label)

    def _add_actuators(self, joints: list[AddedJoint], followers: set[str], model: mujoco.MjModel) -> list[Drive]:
        """Add and return the drives. A joint that has an `MjcActuator` too, for that other engine, keeps only that."""
        spec = self._spec
        effort = self._options.effort
        actuators = [actuator for actuator in spec.actuators if actuator.trntype == mujoco.mjtTrn.mjTRN_JOINT]
        for actuator in actuators if effort else ():
            actuator.forcelimited = mujoco.mjtLimited.mjLIMITED_FALSE  # The joint's own limit replaces it.
        actuated = {actuator.target for actuator in actuators}
        drives = [drive for drive in read_drives(joints, followers, effort) if drive.joint not in actuated]
        if self._options.actuators is not None:  # Only their limits are kept.
            drives = [drive._replace(stiffness=0.0, damping=0.0) for drive in drives]
        add_drives(spec, drives, model)
        return drives

    def _replace_actuators(self, model: mujoco.MjModel) -> None:
        """Replace the file's actuators by those that `actuators=` asks for, but not on a linkage's passive joints."""
        spec = self._spec
        tree = tree_of(model)
        passive = {name for linkage in linkages_of(model, tree) for name in {*linkage.names} - {*linkage.drivers(())}}
        for actuator in list(spec.actuators):
            spec.delete(actuator)
        for joint in actuated_joints(tree, self._options):
            if joint.name not in passive:
                add_actuator(spec, joint, self._options.actuators)

    def _add_keyframes(self, model: mujoco.MjModel) -> None:
        """Add the file's keyframes, and one with the drives' targets, for programs that use MuJoCo itself."""
        mjc.add_keyframes(self._spec, self._stage, model)
        ctrl = neutral_controls(model)
        if ctrl.any():
            self._spec.add_key(name="targets", qpos=model.qpos0, ctrl=ctrl)

    def _described_bodies(self, robot: Description, draft: MujocoSource) -> tuple[Body, ...]:
        """Return the links with their collision and visual shapes, and with the file's inertias where it has faults."""
        visuals: dict[Prim | None, list[LinkShape]] = defaultdict(list)
        for prim in self._stage.of_type(*SHAPE_TYPES):
            visuals[prim.body] += visual_shapes(prim)
        world, *compiled = draft.bodies()
        planes = [shape for shape in world.collisions if shape.kind == "plane"]
        bodies = [Body(collisions=world.collisions, visuals=(*visuals[None], *(planes if self._options.floor else ())))]
        is_rescaled = self._spec.compiler.settotalmass > 0
        for link, body, stated in zip(self._articulation.links, compiled, robot.bodies[1:], strict=True):
            seen = () if link.is_copy else tuple(visuals[link.body])
            bodies.append(Body(body.inertia if is_rescaled else stated.inertia, body.collisions, seen, stated.place))
        return tuple(bodies)
