# format_version: 1, optimised: true
header:
  stamp: {sec: 0, nanosec: 0}
  frame_id: ''
joint_names: [shoulder, elbow]
points:
- positions: [0.0, 0.0]
  velocities: [0.0, 0.0]
  accelerations: [0.0, 0.0]
  effort: []
  time_from_start: {sec: 0, nanosec: 0}
- positions: [0.040833333225833324, 0.020416666612916662]
  velocities: [0.39999999899999994, 0.19999999949999997]
  accelerations: [1.999999995333333, 0.9999999976666665]
  effort: []
  time_from_start: {sec: 0, nanosec: 250000000}
- positions: [0.20297595292686638, 0.10148797646343319]
  velocities: [0.8774315900404974, 0.4387157950202487]
  accelerations: [1.0498756303130334, 0.5249378151565167]
  effort: []
  time_from_start: {sec: 0, nanosec: 500000000}
- positions: [0.4061492531089804, 0.2030746265544902]
  velocities: [0.6099751252025902, 0.3049875626012951]
  accelerations: [-1.999999995333333, -0.9999999976666665]
  effort: []
  time_from_start: {sec: 0, nanosec: 750000000}
- positions: [0.49614303455546127, 0.24807151727773064]
  velocities: [0.10997512636925699, 0.054987563184628496]
  accelerations: [-1.999999995333333, -0.9999999976666665]
  effort: []
  time_from_start: {sec: 1, nanosec: 0}
- positions: [0.5, 0.25]
  velocities: [0.0, 0.0]
  accelerations: [0.0, 0.0]
  effort: []
  time_from_start: {sec: 1, nanosec: 250000000}
