"""Planning with dynamics. This package offers example systems and courses for `ab.KinodynamicPlanner`."""

from abreast.plan.kinodynamic.courses import Course, course
from abreast.plan.kinodynamic.systems import double_integrator, dubins_aeroplane, quadrotor

__all__ = ["Course", "course", "double_integrator", "dubins_aeroplane", "quadrotor"]
