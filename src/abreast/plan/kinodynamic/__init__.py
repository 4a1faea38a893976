"""Planning with dynamics. Here are the systems and the courses that come with it."""

from abreast.plan.kinodynamic.courses import Course, course
from abreast.plan.kinodynamic.systems import double_integrator, dubins_aeroplane, quadrotor

__all__ = ["Course", "course", "double_integrator", "dubins_aeroplane", "quadrotor"]
