"""Explaining the errors that Python and NumPy raise when they meet a traced value."""

import linecache
import re
import traceback

from abreast.errors import AbreastError, unknown_name
from abreast.kernel.lang.graph import Node
from abreast.kernel.lang.side_effects import is_library

# Each is the type of an error, a pattern in its text, and what it means in traced code.
_MISTAKES: tuple[tuple[type[Exception], str, str], ...] = (
    (
        IndexError,
        r"are valid indices|arrays used as indices must be of integer",
        "A NumPy array takes neither a float nor a traced value as an index. To read at a traced index, write "
        "K.Vector(array)[i], or for a large array in a task, pass it in data= and read world.data[name][i]. "
        "To write at one, use K.where, a K.Scratch, or world.memory.array(name)[i]. For a mask, use K.where.",
    ),
    (
        TypeError,
        r"only (integer scalar|0-dimensional|length-1|size-1) arrays can be converted",
        "This is a vector, and is used as one number. Take an element, as in world.memory[name][0], and to index "
        "with a float, convert it with .astype(K.int32). Python's math takes no vectors: use NumPy's functions.",
    ),
    (
        TypeError,
        r"loop of ufunc does not support argument",
        "A NumPy array cannot mix traced values and plain numbers. Write K.Vector(values) in place of np.array.",
    ),
    (
        TypeError,
        r"unsupported operand.*'(Velocity|Transform)'",
        "Poses and velocities have no arithmetic, but their parts do: .position, .linear and .angular.",
    ),
    (
        Exception,
        r"convert np.ndarray of type numpy.object_|Could not infer dtype of Value",
        "PyTorch cannot take traced values. Write this with NumPy's functions, or compute it outside the step.",
    ),
    (
        KeyError,
        r"^<traced ",
        "A dict cannot take a traced key. List its values in order, and write K.Table(values)[i].",
    ),
    (
        TypeError,
        r"for [-+*/]: ('(int|float)' and '(list|tuple)'|'(list|tuple)' and '(int|float|list|tuple)')"
        r"|can only concatenate (list|tuple)|can't multiply sequence",
        "Python's lists and tuples have no arithmetic. Make a vector with K.Vector(values). "
        "In place of sum(rows), write K.Vector(rows).sum(axis=0), or K.Vector(rows).sum() for one number.",
    ),
    (
        TypeError,
        r"'Value' (has no len|object is not (subscriptable|iterable))|not Value$|non-iterable Value",
        "This is a single number, and is used as a vector. Put it in a list, [x], or drop the index.",
    ),
    (
        TypeError,
        r"not supported between instances of .*'(Vec3|Quat)'",
        "Compare a position's parts, as in position.z > 0, or all of them with K.Vector(position) > 0.",
    ),
    (
        TypeError,
        r"Cannot cast .*dtype\('O'\)|ufunc .* not supported for the input types",
        "This function needs plain numbers, and cannot take traced values. Write it with arithmetic and the functions "
        "of abreast.kernel, or compute it before the kernel if its input is constant.",
    ),
)


def explanation(error: Exception) -> str | None:
    """Return the cause and the remedy of an error that was raised in traced code, or None if they are not known."""
    if isinstance(error, AbreastError) and re.search(r"named '[^']*<traced ", str(error)):
        return (
            "A name cannot depend on a traced value. Compute the result for every name, and pick one: "
            "K.Table([world.pose(name).position for name in names])[i]."
        )
    if isinstance(error, AbreastError):
        return str(error)
    if isinstance(error, AttributeError) and error.name and type(error.obj).__module__.startswith("abreast."):
        if isinstance(error.obj, Node):
            return f"This is a single traced number, which has no .{error.name}. Use NumPy's functions on it."
        members = [member for member in dir(error.obj) if not member.startswith("_") and not hasattr((), member)]
        if error.name not in members:  # Otherwise, it exists and cannot be assigned.
            return str(unknown_name(f"member of a {type(error.obj).__name__}", error.name, members))
    for kind, pattern, meaning in _MISTAKES:
        if isinstance(error, kind) and re.search(pattern, str(error)):
            return meaning
    return None


def users_line(error: Exception) -> str:
    """Return the innermost line of the user's that an error passed through, as a further line for its message."""
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if not is_library(frame.f_globals.get("__name__", "").partition(".")[0]):
            file = frame.f_code.co_filename
            return f"\n  {file}:{line}: {linecache.getline(file, line).strip()}".rstrip(": ")
    return ""
