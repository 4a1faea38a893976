"""The constraints that a model's file declares, as components. Contacts are a stage of their own."""

from abreast.sim.rigid.components import ComponentView, JointConstraint
from abreast.sim.rigid.constraints.joint_rows import friction_rows, limit_rows
from abreast.sim.rigid.constraints.rows import Rates, RowSet
from abreast.sim.rigid.constraints.sparse_rows import equality_rows, tendon_rows


class EqualityConstraints(JointConstraint):
    """MJCF's connect, weld, joint and tendon equalities."""

    def row_sets(self, view: ComponentView, velocity: Rates) -> list[RowSet]:
        return equality_rows(view.model, view.model_parameters, view.motion, view.bias_accelerations, view.tendons)


class FrictionLossConstraints(JointConstraint):
    """Dry friction in the joints."""

    def row_sets(self, view: ComponentView, velocity: Rates) -> list[RowSet]:
        return friction_rows(view.model, view.model_parameters, view.motion.qvel)


class JointLimitConstraints(JointConstraint):
    """The ranges of hinges, slides and ball joints."""

    def row_sets(self, view: ComponentView, velocity: Rates) -> list[RowSet]:
        return limit_rows(view.model, view.model_parameters, view.motion.qpos, velocity)


class TendonConstraints(JointConstraint):
    """The tendons' ranges and dry friction."""

    def row_sets(self, view: ComponentView, velocity: Rates) -> list[RowSet]:
        return tendon_rows(view.model, view.model_parameters, view.tendons, view.motion.qvel)
