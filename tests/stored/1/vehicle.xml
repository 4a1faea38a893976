<mujoco model="crazyflie">
  <compiler angle="radian"/>

  <size nkey="1"/>

  <worldbody>
    <body name="base" simple="false">
      <inertial pos="0 0 0" mass="0.027" diaginertia="1.4e-05 1.4e-05 2.17e-05"/>
      <joint name="root" type="free"/>
      <geom name="hull" size="0.0511 0.0511 0.0125396" type="box" contype="2147483647" conaffinity="2147483647" group="3" density="0"/>
      <geom size="0.0188094 0.0125396 0.00752376" type="box" contype="0" conaffinity="0" group="2" rgba="0.2 0.22 0.25 1" density="0"/>
      <geom size="0.0231 0.00062698" pos="0.028 -0.028 0" type="cylinder" contype="0" conaffinity="0" group="2" rgba="0.95 0.45 0.15 1" density="0"/>
      <geom size="0.00219443 0.019799" pos="0.014 -0.014 0" quat="0.707107 0.5 0.5 0" type="capsule" contype="0" conaffinity="0" group="2" rgba="0.2 0.22 0.25 1" density="0"/>
      <geom size="0.0231 0.00062698" pos="-0.028 -0.028 0" type="cylinder" contype="0" conaffinity="0" group="2" rgba="0.3 0.55 0.9 1" density="0"/>
      <geom size="0.00219443 0.019799" pos="-0.014 -0.014 0" quat="0.707107 0.5 -0.5 0" type="capsule" contype="0" conaffinity="0" group="2" rgba="0.2 0.22 0.25 1" density="0"/>
      <geom size="0.0231 0.00062698" pos="-0.028 0.028 0" type="cylinder" contype="0" conaffinity="0" group="2" rgba="0.3 0.55 0.9 1" density="0"/>
      <geom size="0.00219443 0.019799" pos="-0.014 0.014 0" quat="0.707107 -0.5 -0.5 0" type="capsule" contype="0" conaffinity="0" group="2" rgba="0.2 0.22 0.25 1" density="0"/>
      <geom size="0.0231 0.00062698" pos="0.028 0.028 0" type="cylinder" contype="0" conaffinity="0" group="2" rgba="0.95 0.45 0.15 1" density="0"/>
      <geom size="0.00219443 0.019799" pos="0.014 0.014 0" quat="0.707107 -0.5 0.5 0" type="capsule" contype="0" conaffinity="0" group="2" rgba="0.2 0.22 0.25 1" density="0"/>
      <site name="imu" group="3"/>
      <site name="rotor0" pos="0.028 -0.028 0" group="3"/>
      <site name="rotor1" pos="-0.028 -0.028 0" group="3"/>
      <site name="rotor2" pos="-0.028 0.028 0" group="3"/>
      <site name="rotor3" pos="0.028 0.028 0" group="3"/>
    </body>
  </worldbody>

  <actuator>
    <general name="rotor0" site="rotor0" ctrlrange="0 2273.85" ctrllimited="true" gear="0 0 1 0 0 -0.0251266" dyntype="filterexact" dynprm="0.14" gainprm="4.36819e-05"/>
    <general name="rotor1" site="rotor1" ctrlrange="0 2273.85" ctrllimited="true" gear="0 0 1 0 0 0.0251266" dyntype="filterexact" dynprm="0.14" gainprm="4.36819e-05"/>
    <general name="rotor2" site="rotor2" ctrlrange="0 2273.85" ctrllimited="true" gear="0 0 1 0 0 -0.0251266" dyntype="filterexact" dynprm="0.14" gainprm="4.36819e-05"/>
    <general name="rotor3" site="rotor3" ctrlrange="0 2273.85" ctrllimited="true" gear="0 0 1 0 0 0.0251266" dyntype="filterexact" dynprm="0.14" gainprm="4.36819e-05"/>
  </actuator>

  <sensor>
    <gyro site="imu" name="gyro"/>
    <accelerometer site="imu" name="accelerometer"/>
  </sensor>

  <custom>
    <numeric name="rotor0:abreast_rotor" size="11" data="1 1 0.0231 0 0 2.88157e-08 0 7.24041e-10 9.18e-07 9.18e-07 1.031e-06"/>
    <numeric name="rotor1:abreast_rotor" size="11" data="1 -1 0.0231 0 0 2.88157e-08 0 7.24041e-10 9.18e-07 9.18e-07 1.031e-06"/>
    <numeric name="rotor2:abreast_rotor" size="11" data="1 1 0.0231 0 0 2.88157e-08 0 7.24041e-10 9.18e-07 9.18e-07 1.031e-06"/>
    <numeric name="rotor3:abreast_rotor" size="11" data="1 -1 0.0231 0 0 2.88157e-08 0 7.24041e-10 9.18e-07 9.18e-07 1.031e-06"/>
    <numeric name="base:abreast_airframe" size="6" data="1 0 0 0 11.37 0.534271"/>
  </custom>

  <keyframe>
    <key name="hover" act="1515.9 1515.9 1515.9 1515.9" ctrl="1515.9 1515.9 1515.9 1515.9"/>
  </keyframe>
</mujoco>
