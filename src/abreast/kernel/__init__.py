"""The kernel language: write the work of one world in Python, and run it on every lane. See docs/kernels.md."""

from abreast.kernel.checks import check
from abreast.kernel.cpu import Cpu
from abreast.kernel.crosslane import all_lanes, any_lane, count_lanes, first_lane, from_lane, group, index, lane, lane_argmin, lane_max, lane_min, lane_sum, lanes, lanes_before, real
from abreast.kernel.device import Batch, Device, get_device
from abreast.kernel.dtypes import DType, bool_, float32, float64, int32, uint32
from abreast.kernel.flow import Var, loop, when, while_any
from abreast.kernel.launch import Kernel, Launch, kernel
from abreast.kernel.llvm import Target
from abreast.kernel.maths import acos, asin, atan2, clip, copysign, cos, exp, expm1, floor, isfinite, log, maximum, minimum, power, rint, sign, sin, sincos, sqrt, tan, tanh
from abreast.kernel.memory import Array, Scratch, fence
from abreast.kernel.random import Random
from abreast.kernel.records import Records, Table
from abreast.kernel.value import Scalar, Value, logical_not, where

__all__ = ['Array', 'Batch', 'Cpu', 'DType', 'Device', 'Kernel', 'Launch', 'Random', 'Records', 'Scalar', 'Scratch', 'Table', 'Target', 'Value', 'Var', 'acos', 'all_lanes', 'any_lane', 'asin', 'atan2', 'bool_', 'check', 'clip', 'copysign', 'cos', 'count_lanes', 'exp', 'expm1', 'fence', 'first_lane', 'float32', 'float64', 'floor', 'from_lane', 'get_device', 'group', 'index', 'int32', 'isfinite', 'kernel', 'lane', 'lane_argmin', 'lane_max', 'lane_min', 'lane_sum', 'lanes', 'lanes_before', 'log', 'logical_not', 'loop', 'maximum', 'minimum', 'power', 'real', 'rint', 'sign', 'sin', 'sincos', 'sqrt', 'tan', 'tanh', 'uint32', 'when', 'where', 'while_any']
