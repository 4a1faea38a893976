"""Small mechanisms with closed loops, as MJCF."""

import mujoco

import abreast as ab

ROD = '<geom type="capsule" size="0.01" fromto="0 0 0 {}"/>'


def loaded(bodies, rest):
    head = '<compiler angle="radian"/><default><joint damping="0.1" armature="0.005"/></default>'
    return ab.load(mujoco.MjSpec.from_string(f"<mujoco>{head}<worldbody>{bodies}</worldbody>{rest}</mujoco>"))


def four_bar(
    crank="", rocker="", tie='<connect body1="coupler" body2="rocker" anchor="0.4 0.2 0"/>', motor="crank", up="0 0 1"
):
    """A crank of 0.1 at the origin and a rocker of 0.3 at (0.4, 0). The coupler has a beak."""
    bodies = f"""
    <body name="crank"><joint name="crank" {crank}/>{ROD.format("0 0.1 0")}
      <body name="coupler" pos="0 0.1 0"><joint name="coupler"/>{ROD.format("0.4 0.2 0")}<site name="a" pos="0.4 0.2 0"/>
        <body name="beak" pos="0.1 0.4 0.05"><geom size="0.01"/></body></body></body>
    <body name="rocker" pos="0.4 0 0"><joint name="rocker" {rocker}/>{ROD.format("0 0.3 0")}
      <site name="b" pos="0 0.3 0"/></body>"""
    motors = f'<actuator><motor joint="{motor}"/></actuator>' if motor else ""
    return loaded(f'<body name="frame" zaxis="{up}">{bodies}</body>', f"<equality>{tie}</equality>{motors}")


def spatial():
    """A crank drives a slide through a rod on a ball joint, out of the crank's plane."""
    bodies = f"""
    <body><joint name="crank" range="-2 2"/>{ROD.format("0.1 0 0")}
      <body name="rod" pos="0.1 0 0"><joint name="ball" type="ball"/>{ROD.format("0.1 0.1 0.4")}
        <site name="beak" pos="0.1 0.1 0.4"/></body></body>
    <body name="piston" pos="0.2 0.1 0.4"><joint name="piston" type="slide"/><geom size="0.02"/></body>"""
    tie = '<connect body1="piston" body2="rod" anchor="0 0 0"/>'
    return loaded(bodies, f'<equality>{tie}</equality><actuator><motor joint="crank"/></actuator>')


def five_bar():
    bodies = "".join(
        f"""<body pos="{x} 0 0"><joint name="{side}" range="-0.6 0.6"/>{ROD.format("0 0.2 0")}
        <body name="{side}" pos="0 0.2 0"><joint name="{side}_elbow"/>{ROD.format(f"{-x} 0.2 0")}
        <site name="{side}_tip" pos="{-x} 0.2 0"/></body></body>"""
        for side, x in (("left", -0.15), ("right", 0.15))
    )
    motors = '<actuator><motor joint="left"/><motor joint="right"/></actuator>'
    return loaded(bodies, f'<equality><connect site1="left_tip" site2="right_tip"/></equality>{motors}')


def gantry():
    """Three slides without limits and a wrist carry a gripper. Each finger is a five-bar that a spring holds at a stop.

    The fingers are 7 cm apart when the driver is at zero, and swing forward as they close.
    """
    fingers = "".join(
        f"""<body euler="0 0 {turn}">
        <body pos="0 0.035 0"><joint name="{side}_driver" axis="1 0 0" range="0 0.6"/><geom size="0.004"/>
          <body name="{side}_coupler" pos="0 0.03 0"><joint name="{side}_coupler" axis="1 0 0" range="-1 0"/>
            <geom size="0.004" pos="0 0 0.02"/></body></body>
        <body pos="0 0.015 0.005"><joint name="{side}_spring" axis="1 0 0" stiffness="0.05" springref="2"/>
          <geom size="0.004" pos="0 0.01 0.015"/>
          <body name="{side}_finger" pos="0 0.035 0.045"><joint name="{side}_finger" axis="1 0 0"/>
            <geom type="box" size="0.01 0.003 0.015" pos="0 -0.012 0.03"/></body></body></body>"""
        for side, turn in (("left", 0), ("right", 3.141592653589793))
    )
    slides = "".join(
        f'<joint name="{"xyz"[k]}" type="slide" axis="{axis}"/>' for k, axis in enumerate(("1 0 0", "0 1 0", "0 0 1"))
    )
    bodies = f"""<body name="carriage">{slides}<geom size="0.02" pos="0 0 0.2"/>
      <body name="palm" pos="0 0 0.085" quat="0 1 0 0"><joint name="wrist"/><geom size="0.01"/>
      <site name="tip" pos="0 0 0.085"/>{fingers}</body></body>"""
    ties = "".join(
        f'<connect body1="{side}_finger" body2="{side}_coupler" anchor="0 0.018 -0.007" solimp="0.99 0.999 0.001"/>'
        for side in ("left", "right")
    )
    ties += '<joint joint1="right_driver" joint2="left_driver"/>'
    motors = '<actuator><position joint="left_driver" kp="5"/></actuator>'
    return loaded(bodies, f'<equality>{ties}</equality>{motors}<option gravity="0 0 0" integrator="implicitfast"/>')
