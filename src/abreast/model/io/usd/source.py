"""The source of a model that was read from USD. It holds nothing of USD's, so it can be pickled."""

from collections.abc import Collection

import mujoco

from abreast.model.decomposition.geoms import decompose_geoms
from abreast.model.description import Body, Description
from abreast.model.io.inertias import link_inertias
from abreast.model.options import LoadOptions
from abreast.model.source import MujocoSource, Source


class UsdSource(Source):
    """A robot whose slow or failing steps wait until its dynamics are needed.

    Args:
        draft: The model with any impossible inertias repaired, and no mesh decomposed.
        robot: The tree with its velocity limits, and the links with their visual shapes and the file's inertias.
        concave: The names of the geoms that the file asks to collide as themselves.
        has_rigid_drives: Whether some drive's stiffness is so high that it cannot be the real robot's gain.
    """

    def __init__(
        self,
        draft: MujocoSource,
        robot: Description,
        options: LoadOptions,
        concave: Collection[str],
        has_rigid_drives: bool,
    ) -> None:
        self.has_rigid_drives = has_rigid_drives
        self._draft = draft
        self._robot = robot
        self._options = options
        self._concave = () if options.decompose == {} else concave
        self.name = robot.name
        self.tree = robot.tree
        self.semantics = draft.semantics
        self.actuator_names = draft.actuator_names
        self.ctrl_names = draft.ctrl_names
        self.nu = draft.nu
        self.linkages = draft.linkages
        self.gravity = draft.gravity

    def bodies(self) -> tuple[Body, ...]:
        return self._robot.bodies

    def spec(self, base_moves: bool = False) -> mujoco.MjSpec:
        link_inertias(self._robot, bool(self._options.repair_inertia), base_moves)  # It refuses impossible inertias.
        spec = self._draft.spec()
        if self._options.decompose or self._concave:
            decompose_geoms(spec, self._options.decompose or {}, self.name, by_default=self._concave)
        return spec
