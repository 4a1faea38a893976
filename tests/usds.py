"""USD files for tests, written as text in the manner of Isaac Sim's importers."""

import numpy as np

BODY = ("PhysicsRigidBodyAPI", "PhysicsMassAPI")
COLLIDER = ("PhysicsCollisionAPI",)


def prim(kind, name, *lines, schemas=(), metadata=""):
    applied = f"prepend apiSchemas = {list(schemas)}".replace("'", '"') if schemas else ""
    return f'def {kind} "{name}" (\n{applied}\n{metadata}\n)\n{{\n' + "\n".join(lines) + "\n}\n"


def vector(values):
    return str(tuple(np.asarray(values, float).tolist()))


def placed(position=(0, 0, 0), wxyz=(1, 0, 0, 0), scale=(1, 1, 1)):
    return f"""double3 xformOp:translate = {vector(position)}
        quatd xformOp:orient = {vector(wxyz)}
        double3 xformOp:scale = {vector(scale)}
        uniform token[] xformOpOrder = ["xformOp:translate", "xformOp:orient", "xformOp:scale"]"""


def inertial(mass=1.0, centre=(0, 0, 0), moments=(0.02, 0.03, 0.04)):
    return f"""float physics:mass = {mass}
        point3f physics:centerOfMass = {vector(centre)}
        float3 physics:diagonalInertia = {vector(moments)}"""


def body(name, *lines, schemas=()):
    return prim("Xform", name, *lines, schemas=(*BODY, *schemas))


def ball(name="ball", radius=0.1, *lines, schemas=()):
    return prim("Sphere", name, f"double radius = {radius}", *lines, schemas=(*COLLIDER, *schemas))


def joint(kind, name, first, second, *lines, at=((0, 0, 0), (0, 0, 0)), axis="Y", schemas=()):
    """Return a joint between two bodies under /robot, either of which may be None for the world."""
    ends = [f"rel physics:body{side} = </robot/{end}>" for side, end in enumerate((first, second)) if end]
    positions = [f"point3f physics:localPos{side} = {vector(position)}" for side, position in enumerate(at)]
    axis_line = f'uniform token physics:axis = "{axis}"' if kind in ("Revolute", "Prismatic", "Spherical") else ""
    return prim(f"Physics{kind}Joint", name, *ends, *positions, axis_line, *lines, schemas=schemas)


def floats(prefix, **values):
    return "\n".join(f"float {prefix}:{name} = {value}" for name, value in values.items())


def mesh(name, shape, *lines, schemas=()):
    """Return a Mesh prim with the triangles of a trimesh."""
    return prim(
        "Mesh",
        name,
        f"point3f[] points = [{', '.join(map(vector, shape.vertices))}]",
        f"int[] faceVertexCounts = {[3] * len(shape.faces)}",
        f"int[] faceVertexIndices = {shape.faces.ravel().tolist()}",
        *lines,
        schemas=schemas,
    )


def write(path, *parts, outside="", metres=1, kilograms=1, up="Z"):
    """Write a stage whose default prim, /robot, is an articulation that holds the parts."""
    header = f'defaultPrim = "robot"\nmetersPerUnit = {metres}\nkilogramsPerUnit = {kilograms}\nupAxis = "{up}"'
    robot = prim("Xform", "robot", *parts, schemas=["PhysicsArticulationRootAPI"])
    path.write_text(f"#usda 1.0\n(\n{header}\n)\n{robot}\n{outside}")
    return path


def pendulum(path, *joint_lines, schemas=(), extra=""):
    """Write a bob of 2 kg that hangs 0.5 m below the hinge `swing`."""
    bob = body("bob", placed((0, 0, 0.5)), inertial(2))
    swing = joint("Revolute", "swing", None, "bob", *joint_lines, at=((0, 0, 1), (0, 0, 0.5)), schemas=schemas)
    return write(path, bob, swing, extra)


def arm(path, metres=1.0, kilograms=1.0, up="Z"):
    """Write a fixed arm with a driven hinge and a driven slide, in any units. `ARM_MJCF` is the same arm."""
    length = 1 / metres
    mass = 1 / kilograms
    inertia = mass * length**2
    degree = np.radians(1)

    def link(name, height, *lines):
        shape = prim("Capsule", "rod", f"double radius = {0.03 * length}", f"double height = {0.2 * length}",
                     'token axis = "X"', placed((0.15 * length, 0, 0)))  # fmt: skip
        collisions = prim("Xform", "collisions", shape, 'token purpose = "guide"', schemas=COLLIDER)
        visuals = prim("Xform", "visuals", shape, "color3f[] primvars:displayColor = [(1, 0, 0)]")
        properties = inertial(2 * mass, (0.1 * length, 0, 0), np.array([0.02, 0.03, 0.04]) * inertia)
        return body(name, placed((0, 0, height * length)), properties, collisions, visuals, *lines)

    shoulder = joint(
        "Revolute", "shoulder", "base", "upper",
        floats("physics", lowerLimit=-120, upperLimit=90),
        floats("drive:angular:physics", stiffness=40 * degree * inertia, damping=2 * degree * inertia,
               maxForce=30 * inertia, targetPosition=-20),
        floats("physxJoint", armature=0.05 * inertia, maxJointVelocity=180),
        floats("physxJointAxis:angular", dynamicFrictionEffort=0.1 * inertia,
               viscousFrictionCoefficient=0.3 * degree * inertia),
        at=((0, 0, 0.3 * length), (0, 0, 0)), schemas=["PhysicsDriveAPI:angular"],
    )  # fmt: skip
    reach = joint(
        "Prismatic", "reach", "upper", "lower",
        floats("physics", lowerLimit=-0.1 * length, upperLimit=0.3 * length),
        floats("drive:linear:physics", stiffness=500 * mass, damping=20 * mass, maxForce=80 * mass * length,
               targetPosition=0.1 * length),
        floats("physxJoint", armature=0.2 * mass, maxJointVelocity=0.5 * length),
        at=((0, 0, 0.1 * length), (0, 0, 0)), axis="X", schemas=["PhysicsDriveAPI:linear"],
    )  # fmt: skip
    links = (
        link("base", 0.2),
        link("upper", 0.5),
        link("lower", 0.6, prim("Xform", "tool", placed((0.3 * length, 0, 0)))),
    )
    turn = placed(wxyz=(0.5**0.5, -(0.5**0.5), 0, 0)) if up == "Y" else ""
    scene = prim("PhysicsScene", "scene", floats("physics", gravityMagnitude=9.81 * length))
    joints = prim("Scope", "joints", joint("Fixed", "root_joint", None, "base"), shoulder, reach)
    return write(path, turn, *links, joints, outside=scene, metres=metres, kilograms=kilograms, up=up)


_LINK = """<inertial mass="2" pos="0.1 0 0" diaginertia="0.02 0.03 0.04"/>
    <geom type="capsule" size="0.03" fromto="0.05 0 0 0.25 0 0" friction="0.5"/>"""
ARM_MJCF = f"""<mujoco><option integrator="implicitfast"/>
  <worldbody><body name="base" pos="0 0 0.2">{_LINK}
    <body name="upper" pos="0 0 0.3">{_LINK}
      <joint name="shoulder" axis="0 1 0" range="-120 90" armature="0.05" frictionloss="0.1" damping="0.3"/>
      <body name="lower" pos="0 0 0.1">{_LINK}<site name="tool" pos="0.3 0 0"/>
        <joint name="reach" type="slide" axis="1 0 0" range="-0.1 0.3" armature="0.2"/>
  </body></body></body></worldbody>
  <contact><exclude body1="base" body2="upper"/></contact>
  <actuator><position joint="shoulder" kp="40" kv="2" forcerange="-30 30"/>
    <position joint="reach" kp="500" kv="20" forcerange="-80 80"/></actuator></mujoco>"""
