"""The `implicit` integrator's linear system, (M + h B + h U) x = b, solved without forming U.

B is the symmetric damping matrix that implicitfast uses. U holds the other derivatives by the velocity: those of the
Coriolis and centrifugal forces, and the antisymmetric part of the fluid forces'.
"""

import abreast.kernel as K
from abreast.sim.rigid.forward import ForwardResult
from abreast.sim.rigid.joint_vectors import JointVector, each, inner, plus_scaled, variable
from abreast.sim.rigid.solver.krylov import solve_perturbed
from abreast.sim.rigid.tree_matrix import JointMatrix

_LEAST_SQUARED_NORM = 1e-30


def implicit_correction(
    result: ForwardResult, h: float, symmetric: JointMatrix, right_side: JointVector
) -> JointVector:
    """Return the x for which (symmetric + h U) x = right_side + h U qacc.

    The Coriolis and centrifugal forces c(v) are quadratic in the velocity, so their derivative along x is exactly
    (c(v + s x) − c(v − s x)) / 2 s for any s. Rounding costs least if s x is as long as v.
    """
    qvel = result.motion.qvel
    smooth = result.smooth
    speed = _norm(qvel)

    def perturbation(x: JointVector) -> JointVector:
        scale = speed / _norm(x)
        product = variable(smooth.loads.drag.skew_times(x), like=x)
        for step in K.Table([scale, -scale]):
            forces = smooth.bodies.bias_forces(plus_scaled(qvel, step, x))
            product.value = plus_scaled(product.value, 0.5 / step, forces)
        return each(lambda force: h * force, product.value)

    return solve_perturbed(symmetric.factor().solve, perturbation, right_side, result.solution.qacc)


def _norm(vector: JointVector) -> K.Scalar:
    return K.sqrt(K.clip(inner(vector, vector), _LEAST_SQUARED_NORM))
