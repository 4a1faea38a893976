"""One model fixed to a link of another."""

import dataclasses
import warnings
from collections.abc import Iterable
from typing import Any, TypeVar

import mujoco
import numpy as np

from abreast.errors import AbreastError, AbreastWarning
from abreast.geometry.pose import Pose
from abreast.geometry.spatial import MassProperties
from abreast.model.description import Body, Semantics, Shape
from abreast.model.mjcf import compile_spec, mujoco_warnings
from abreast.model.source import Source
from abreast.model.tree import Joint, Link, Site, Tree

T = TypeVar("T")
_REMEDY = 'If the two share a name, set them apart with prefix="left_" or the like.'


class Attached(Source):
    """The child's links follow the subtree of `link`, which is where MuJoCo puts them."""

    def __init__(self, parent: Source, child: Source, link: int, pose: Pose, prefix: str) -> None:
        self._parent, self._child, self._link, self._pose, self._prefix = parent, child, link, pose, prefix
        self._at = max(k for k in range(len(parent.tree.links)) if parent.tree.is_within(k, link)) + 1
        if any(placed.joint.kind == "free" for placed in child.tree.joints):
            raise AbreastError(
                f"{child.name!r} has a free joint, so it cannot be fixed to a link. Load it without one."
            )
        if any(shape.kind == "plane" for shape in child.bodies()[0].collisions):
            raise AbreastError(f"{child.name!r} comes with a floor. Attach the robot alone, loaded without floor=True.")
        self.name, self.nu, self.tree = parent.name, parent.nu + child.nu, self._joined_trees()
        self.actuator_names = (*parent.actuator_names, *(prefix + name for name in child.actuator_names))
        self.semantics = self._joined_semantics()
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
        poses = {prefix + pose: {prefix + name: q for name, q in own.items()} for pose, own in child.poses.items()}
        poses |= {pose: poses.get(pose, {}) | own for pose, own in parent.poses.items()}
        covered = {frozenset(prefix + name for name in links) for links in child.covered}
        return Semantics(parent.ignored_pairs | pairs, groups | parent.groups, poses, parent.covered | covered)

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

    def _warn_of_options(self, parent: Any, child: Any) -> None:
        """A model has one set of options. The child loses those that it set for itself."""
        names = [name for name in dir(child.opt) if not name.startswith("_")]
        own = [name for name in names if np.any(getattr(child.opt, name) != getattr(mujoco.MjOption(), name))]
        lost = [name for name in own if np.any(getattr(child.opt, name) != getattr(parent.opt, name))]
        if lost and child.nv:
            message = f"{self._child.name!r} is simulated with the {', '.join(lost)} of {self.name!r}, not its own."
            warnings.warn(message, AbreastWarning, stacklevel=2)

    def _joined_keyframes(self, parent: Any, child: Any) -> dict[str, dict[str, np.ndarray]]:
        """Keyframes of the same name become one. Where a side has none, it is in its zero pose."""
        before = [placed for placed in self._parent.tree.joints if placed.link < self._at]
        splits = {"qpos": sum(placed.joint.nq for placed in before), "qvel": sum(placed.joint.nv for placed in before)}
        splits |= {"act": parent.na, "ctrl": parent.nu}
        own = {parent.key(k).name or f"key{k}": k for k in range(parent.nkey)}
        added = {self._prefix + (child.key(k).name or f"key{k}"): k for k in range(child.nkey)}

        def row(model: Any, field: str, key: int | None) -> np.ndarray:
            rows = getattr(model, f"key_{field}")
            return rows[key] if key is not None else model.qpos0 if field == "qpos" else np.zeros(rows.shape[1])

        return {
            name: {
                field: np.insert(row(parent, field, own.get(name)), split, row(child, field, added.get(name)))
                for field, split in splits.items()
            }
            for name in own | added
        }


def _refuse_twins(kind: str, names: Iterable[str]) -> None:
    seen = set()
    for name in names:
        if name in seen:
            raise AbreastError(f"Both models have a {kind} named {name!r}. {_REMEDY}")
        seen.add(name)
