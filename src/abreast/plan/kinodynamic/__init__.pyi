from .courses import Course as Course, course as course
from .systems import (
    double_integrator as double_integrator,
    dubins_aeroplane as dubins_aeroplane,
    quadrotor as quadrotor,
)
