"""One model fixed to a link of another, or put beside it."""

import dataclasses
import warnings
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import mujoco
import numpy as np

from abreast.errors import AbreastError, AbreastWarning
from abreast.geometry.pose import Pose
from abreast.geometry.spatial import MassProperties
from abreast.model.description import Body, Semantics, Shape
from abreast.model.io.mjcf import compile_spec, exclude_self_collisions, mujoco_warnings
from abreast.model.source import Source
from abreast.model.tree import Joint, Link, Site, Tree

T = TypeVar("T")
_REMEDY = 'If the two share a name, set them apart with prefix="left_", or give an object or a terrain another name=.'


class Attached(Source):
    """The child's links follow the subtree of `link`, which is where MuJoCo puts them."""

    def __init__(self, parent: Source, child: Source, link: int, pose: Pose, prefix: str, beside: bool = False) -> None:
        self._beside = beside
        self._parent, self._child, self._link, self._pose, self._prefix = parent, child, link, pose, prefix
        self._at = max(k for k in range(len(parent.tree.links)) if parent.tree.is_within(k, link)) + 1
        if not beside and any(placed.joint.kind == "free" for placed in child.tree.joints):
            raise AbreastError(
                f"{child.name!r} has a free joint, so it cannot be fixed to a link. "
                "Load it without one, or call with_robot()."
            )
        if any(own.kind == "plane" and own.pose.matrix()[2, 2] > 0.5 for own in child.bodies()[0].collisions):
            raise AbreastError(f"{child.name!r} comes with a floor. Use the robot alone, loaded with floor=False.")
        self.name, self.nu, self.tree = parent.name, parent.nu + child.nu, self._joined_trees()
        self.actuator_names = (*parent.actuator_names, *(prefix + name for name in child.actuator_names))
        self.semantics, self.gravity = self._joined_semantics(), parent.gravity
        self.linkages = (*parent.linkages, *(own.prefixed(prefix) for own in child.linkages))
        _refuse_twins("link", (link.name for link in self.tree.links))
        _refuse_twins("joint", (placed.joint.name for placed in self.tree.joints))
        self.tree.check_size(self.name)
        _refuse_twins("site", (site.name for site in self.tree.sites))

    def _inserted(self, own: Iterable[T], added: Iterable[T]) -> tuple[T, ...]:
        own = tuple(own)
        return (*own[: self._at], *added, *own[self._at :])

    def _joined_trees(self) -> Tree:
        parent, child, prefix = self._parent.tree, self._child.tree, self._prefix

        def shifted(index: int) -> int:
            return index if index < self._at else index + len(child.links) - 1

        def placed(index: int, pose: Pose) -> tuple[int, Pose]:
            return (index + self._at - 1, pose) if index else (self._link, self._pose @ pose)

        def renamed(joint: Joint) -> Joint:
            mimic = joint.mimic and dataclasses.replace(joint.mimic, leader=prefix + joint.mimic.leader)
            return dataclasses.replace(joint, name=prefix + joint.name, mimic=mimic)

        links = self._inserted(
            (dataclasses.replace(link, parent=shifted(link.parent)) for link in parent.links),
            (
                Link(prefix + link.name, *placed(link.parent, link.pose), tuple(map(renamed, link.joints)))
                for link in child.links[1:]
            ),
        )
        sites = [dataclasses.replace(site, link=shifted(site.link)) for site in parent.sites]
        sites += [Site(prefix + site.name, *placed(site.link, site.pose)) for site in child.sites]
        return Tree(links, tuple(sites))

    def _joined_semantics(self) -> Semantics:
        parent, child, prefix = self._parent.semantics, self._child.semantics, self._prefix
        pairs = {frozenset(prefix + name for name in pair) for pair in child.ignored_pairs}
        groups = {prefix + group: tuple(prefix + name for name in own) for group, own in child.groups.items()}
        added = {
            pose: {prefix + name: self._carried(q) for name, q in own.items()} for pose, own in child.poses.items()
        }
        poses = {
            pose: _named_or_first(added, pose, {}) | _named_or_first(parent.poses, pose, {})
            for pose in parent.poses | added
        }
        covered = {frozenset(prefix + name for name in links) for links in child.covered}
        return Semantics(parent.ignored_pairs | pairs, groups | parent.groups, poses, parent.covered | covered)

    def _carried(self, q: Any) -> tuple[float, ...]:
        """A joint's position, of which only a free joint's depends on where the child is put."""
        if len(q) != 7:
            return tuple(q)
        pose = self._pose @ Pose(q[:3], q[3:] if any(q[3:]) else (1, 0, 0, 0))
        return (*pose.position.tolist(), *pose.wxyz.tolist())

    def bodies(self) -> tuple[Body, ...]:
        def moved(shapes: tuple[Shape, ...]) -> tuple[Shape, ...]:
            return tuple(dataclasses.replace(shape, pose=self._pose @ shape.pose) for shape in shapes)

        bodies, (ground, *added) = list(self._parent.bodies()), self._child.bodies()
        own = bodies[self._link]
        inertia = MassProperties.joined([own.inertia, ground.inertia.moved(self._pose.transform())])
        collisions, visuals = own.collisions + moved(ground.collisions), own.visuals + moved(ground.visuals)
        bodies[self._link] = Body(inertia, collisions, visuals, own.place)
        return self._inserted(bodies, added)

    def spec(self, carried: bool = False) -> Any:
        moves = carried or self._parent.tree.carriers[self._link] != 0
        spec, child = self._parent.spec(carried), self._child.spec(moves)
        compiled = compile_spec(spec, self.name), compile_spec(child, self._child.name)
        keys = self._joined_keyframes(*compiled)
        self._warn_of_options(*compiled)
        if self._beside:
            self._let_touch(child, *compiled)
        for own in (spec, child):
            own.nkey = 0
            for key in list(own.keys):
                own.delete(key)
        frame = spec.bodies[self._link].add_frame(pos=self._pose.position, quat=self._pose.wxyz)
        try:
            with mujoco_warnings():
                spec.attach(child, prefix=self._prefix, frame=frame)
            for name, fields in keys.items():
                spec.add_key(name=name, **fields)
            compile_spec(spec, self.name)
        except (ValueError, AbreastError) as error:
            reason = " ".join(str(error).split())
            raise AbreastError(f"{self._child.name!r} cannot be attached ({reason}). {_REMEDY}") from None
        return spec

    def _let_touch(self, child: Any, *compiled: Any) -> None:
        """A robot that avoids itself by having no affinity would pass through another like it."""
        moving = [model.body_weldid[model.geom_bodyid] > 0 for model in compiled]
        if not compiled[1].geom_conaffinity[moving[1]].any():
            exclude_self_collisions(child, keep_pairs=True)
            for geom in (geom for body in child.bodies[1:] for geom in body.geoms):
                geom.conaffinity = geom.contype
        for model, own, source in zip(compiled, moving, (self._parent, self._child), strict=True):
            if model.nv and own.any() and not (model.geom_contype | model.geom_conaffinity)[own].any():
                message = f"{source.name!r} has no contype or conaffinity, so it touches only what its <pair>s name."
                warnings.warn(message, AbreastWarning, stacklevel=2)

    def _warn_of_options(self, parent: Any, child: Any) -> None:
        """A model has one set of options. The child loses those that it set for itself."""
        names = [name for name in dir(child.opt) if not name.startswith("_")]
        own = [name for name in names if np.any(getattr(child.opt, name) != getattr(mujoco.MjOption(), name))]
        lost = [name for name in own if np.any(getattr(child.opt, name) != getattr(parent.opt, name))]
        if lost and child.nv:
            message = f"{self._child.name!r} is simulated with the {', '.join(lost)} of {self.name!r}, not its own."
            message += " To keep them, start from it and add the rest."
            warnings.warn(message, AbreastWarning, stacklevel=2)

    def _joined_keyframes(self, parent: Any, child: Any) -> dict[str, dict[str, np.ndarray]]:
        """Keyframes of the same name become one. A side that lacks it is in its first keyframe, or its zero pose."""
        before = [placed for placed in self._parent.tree.joints if placed.link < self._at]
        splits = {"qpos": sum(placed.joint.nq for placed in before), "qvel": sum(placed.joint.nv for placed in before)}
        splits |= {"act": parent.na, "ctrl": parent.nu, "mpos": 3 * parent.nmocap, "mquat": 4 * parent.nmocap}
        own, added = ({model.key(k).name or f"key{k}": k for k in range(model.nkey)} for model in (parent, child))

        def rows(model: Any, key: int | None) -> dict[str, np.ndarray]:
            if key is not None:
                return {field: getattr(model, f"key_{field}")[key].copy() for field in splits}
            held = model.body_mocapid >= 0
            zeros = {"qvel": np.zeros(model.nv), "act": np.zeros(model.na), "ctrl": np.zeros(model.nu)}
            return zeros | {"qpos": model.qpos0.copy(), "mpos": model.body_pos[held], "mquat": model.body_quat[held]}

        keys = {}
        for name in own | added:
            first, second = (
                rows(parent, _named_or_first(own, name, None)),
                rows(child, _named_or_first(added, name, None)),
            )
            for placed in self._child.tree.joints:
                second["qpos"][placed.positions] = self._carried(second["qpos"][placed.positions])
                if placed.joint.kind == "free":
                    linear = slice(placed.dofs.start, placed.dofs.start + 3)
                    second["qvel"][linear] = self._pose.matrix()[:3, :3] @ second["qvel"][linear]
            held = np.c_[second["mpos"].reshape(-1, 3), second["mquat"].reshape(-1, 4)]
            second["mpos"], second["mquat"] = np.split(np.reshape(list(map(self._carried, held)), (-1, 7)), [3], axis=1)
            keys[name] = {field: np.insert(first[field], at, second[field].ravel()) for field, at in splits.items()}
        return keys


def _named_or_first(options: Mapping[str, Any], name: str, otherwise: Any) -> Any:
    return options.get(name, next(iter(options.values()), otherwise))


def _refuse_twins(kind: str, names: Iterable[str]) -> None:
    seen = set()
    for name in names:
        if name in seen:
            raise AbreastError(f"Both models have a {kind} named {name!r}. {_REMEDY}")
        seen.add(name)
