"""Forward kinematics, traced or on plain numbers."""

from collections.abc import Mapping, Sequence

from abreast.geometry.pose import Pose
from abreast.geometry.rotation import Quat, rotation_about
from abreast.geometry.spatial import Spatial, Transform
from abreast.geometry.vector import Vec3, X, Y, Z
from abreast.kernel import Scalar
from abreast.model.tree import Tree


class Frames:
    """Where every link is, and how each degree of freedom moves it.

    All is in the world's axes, but measured from an origin that travels with the link's root. So a robot far
    from the world's origin loses no precision in float32. `held` puts links on the world, as mocap bodies are.
    """

    def __init__(self, tree: Tree, qpos: Sequence[Scalar], held: Mapping[int, tuple[Vec3, Quat]] | None = None) -> None:
        self.tree, self.qpos, self._held = tree, qpos, held or {}
        self.origins = [Vec3()]  # by link
        self.poses = [Transform()]  # by link, from its origin
        self.axes: list[Spatial] = []  # by degree of freedom: the motion at unit speed
        for index in range(1, len(tree.links)):
            self._place(index)

    def _place(self, index: int) -> None:
        link = self.tree.links[index]
        origin = self.origins[link.parent]
        position, rotation = self.poses[link.parent] @ link.pose.transform()
        if index in self._held:
            position, rotation = self._held[index][0], self._held[index][1].matrix()
        # Until something turns, a root's translation goes into its origin.
        travelling = bool(link.joints) and self.tree.carriers[link.parent] == 0
        if travelling:
            origin, position = position, Vec3()
        for placed in self.tree.joints_of[index]:
            joint, q = placed.joint, self.qpos[placed.positions]
            if joint.kind == "free":
                origin, rotation = Vec3(*q[:3]), Quat(*q[3:]).normalised().matrix()
                self.axes += [Spatial(linear=axis) for axis in (X, Y, Z)] + [Spatial(axis) for axis in rotation]
            elif joint.kind == "slide":
                axis = rotation.apply(joint.axis)
                shift = axis * (q[0] - joint.reference)
                origin, position = (origin + shift, position) if travelling else (origin, position + shift)
                self.axes.append(Spatial(linear=axis))
            else:
                anchor, travelling = rotation.apply(joint.anchor, position), False
                if joint.kind == "hinge":
                    axes = [rotation.apply(joint.axis)]
                    rotation = rotation @ rotation_about(joint.axis, q[0] - joint.reference)
                else:
                    rotation = rotation @ Quat(*q).normalised().matrix()
                    axes = list(rotation)
                position = rotation.apply(-joint.anchor, anchor)
                self.axes += [Spatial(axis, anchor.cross(axis)) for axis in axes]
        self.origins.append(origin)
        self.poses.append(Transform(position, rotation))

    def position(self, link: int, offset: Pose) -> Vec3:
        """Of a frame on a link, in the world."""
        return self.origins[link] + self.poses[link].apply(offset.transform().position)

    def orientation(self, link: int) -> Quat:
        """As a product of quaternions along the chain, which has MuJoCo's sign and no branches."""
        chain, result = [], Quat()
        while link:
            chain.append(link)
            link = self.tree.links[link].parent
        for link in reversed(chain):
            result = self._held[link][1] if link in self._held else result @ self.tree.links[link].pose.quat()
            for placed in self.tree.joints_of[link]:
                joint, q = placed.joint, self.qpos[placed.positions]
                if joint.kind == "free":
                    result = Quat(*q[3:]).normalised()
                elif joint.kind == "ball":
                    result = result @ Quat(*q).normalised()
                elif joint.kind == "hinge":
                    result = result @ Quat.about(joint.axis, q[0] - joint.reference)
        return result

    def jacobian(self, link: int, offset: Pose, columns: Sequence[dict[int, float]]) -> list[list[Scalar]]:
        """Six rows: a frame's linear velocity, then its angular. A column sets some degrees of freedom moving."""
        point, chain = self.poses[link].apply(offset.transform().position), self.tree.chains[link]
        motions = [
            sum((self.axes[dof] * rate for dof, rate in own.items() if dof in chain), Spatial()) for own in columns
        ]
        return [[(*motion.at(point), *motion.angular)[row] for motion in motions] for row in range(6)]

    def motions(self, rates: Sequence[Scalar]) -> list[Spatial]:
        """Each link's motion when the joints move at `rates`."""
        motions = [Spatial()]
        for link, joints in zip(self.tree.links[1:], self.tree.joints_of[1:], strict=True):
            motion = motions[link.parent]
            for placed in joints:
                for dof in placed.dofs:
                    motion = motion + self.axes[dof] * rates[dof]
            motions.append(motion)
        return motions

    def joint_forces(self, wrenches: dict[int, Spatial], start: Sequence[Scalar]) -> list[Scalar]:
        """`start` plus the generalised forces of wrenches on links: each joint bears its whole subtree's."""
        forces, borne = list(start), dict(wrenches)
        for index in range(len(self.tree.links) - 1, 0, -1):
            if index in borne:
                for placed in self.tree.joints_of[index]:
                    for dof in placed.dofs:
                        forces[dof] = self.axes[dof].dot(borne[index], forces[dof])
                parent = self.tree.links[index].parent
                borne[parent] = borne.get(parent, Spatial()) + borne[index]
        return forces
