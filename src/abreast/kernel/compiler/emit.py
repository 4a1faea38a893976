"""LLVM IR for a graph: all that the targets share. A target adds its entry point, memory and cross-lane operations."""

import math
import struct
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from abreast.kernel.compiler.graph import Graph, Region, Storage
from abreast.kernel.compiler.schedule import schedule, storage_of
from abreast.kernel.lang import dtypes
from abreast.kernel.lang.dtypes import DType
from abreast.kernel.lang.memory import Access
from abreast.kernel.lang.value import Value

# By the operands' kind: float, signed, unsigned.
_INSTRUCTIONS = {
    "add": ("fadd", "add", "add"),
    "subtract": ("fsub", "sub", "sub"),
    "multiply": ("fmul", "mul", "mul"),
    "divide": ("fdiv", "sdiv", "udiv"),
    "and": ("", "and", "and"),
    "or": ("", "or", "or"),
    "xor": ("", "xor", "xor"),
    "shift_left": ("", "shl", "shl"),
    "shift_right": ("", "ashr", "lshr"),
}
_COMPARISONS = {
    "lt": ("fcmp olt", "icmp slt", "icmp ult"),
    "le": ("fcmp ole", "icmp sle", "icmp ule"),
    "eq": ("fcmp oeq", "icmp eq", "icmp eq"),
    "ne": ("fcmp une", "icmp ne", "icmp ne"),
}
_ATOMICS = {
    "add": ("fadd", "add", "add"),
    "min": ("", "min", "umin"),
    "max": ("", "max", "umax"),
    "exchange": ("xchg",) * 3,
}
_COLUMN = {"f": 0, "i": 1, "u": 2, "b": 2}
_INTRINSICS = {
    "abs": "fabs",
    "sqrt": "sqrt",
    "floor": "floor",
    "rint": "rint",
    "copysign": "copysign",
    "count_ones": "ctpop",
}
# Which operand of a·b + c changes sign.
_FUSED = {"multiply_add": None, "subtract_product": 0, "multiply_subtract": 2}
# An integer of the same size, the mantissa's bits and the exponent's bias.
_FLOAT_BITS = {dtypes.float32: (dtypes.int32, 23, 127), dtypes.float64: (dtypes.offset, 52, 1023)}


def literal(number: float, dtype: DType) -> str:
    if dtype.kind == "b":
        return "true" if number else "false"
    if dtype.kind != "f":
        return str(dtypes.int32.cast(number) if dtype.size == 4 else number)
    if dtype is dtypes.float32:
        number = float(np.float32(number)) if abs(number) < 3.4028235677973366e38 else number * math.inf
    return "0x" + struct.pack(">d", number).hex().upper()


def stored_type(dtype: DType) -> str:
    return "i8" if dtype is dtypes.bool_ else dtype.llvm


class Emitter(ABC):
    """Writes one group's work. A varying value is a vector of `width`, or a scalar where a lane is a thread."""

    width: int
    constant_space = ""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.schedule = schedule(graph)
        self.lines: list[str] = []
        self.preamble: list[str] = []  # the start of the function's first block
        self.globals: dict[str, None] = {}
        self.block = "start"
        self._names: dict[int, str] = {}
        self._spread: dict[int, str] = {}  # uniform values already copied to every lane
        self._places: dict[Storage, str] = {}
        self._tables: dict[str, str] = {}
        self._exits: list[str] = []
        self._count = 0
        in_use = (storage_of(node) for nodes in self.schedule.values() for node in nodes)
        self.storages = [storage for storage in dict.fromkeys(in_use) if storage is not None]

    @abstractmethod
    def module(self) -> str:
        """The whole module's text."""

    @abstractmethod
    def emit_argument(self, node: Value) -> str: ...

    @abstractmethod
    def emit_lane(self, node: Value) -> str: ...

    @abstractmethod
    def emit_load(self, node: Value) -> str: ...

    @abstractmethod
    def emit_store(self, node: Value) -> None: ...

    @abstractmethod
    def emit_atomic(self, node: Value) -> str: ...

    @abstractmethod
    def emit_fence(self, node: Value) -> None: ...

    @abstractmethod
    def emit_ballot(self, node: Value) -> str: ...

    @abstractmethod
    def emit_shuffle(self, node: Value) -> str: ...

    @abstractmethod
    def emit_butterfly(self, node: Value) -> str: ...

    @abstractmethod
    def place_of(self, storage: Storage) -> str:
        """A pointer to the start of an array or of scratch space."""

    def function_body(self) -> str:
        return "\n".join(["start:", *self.preamble, *self.lines, "ret void"])

    def region(self, region: Region) -> None:
        spread = dict(self._spread)
        for node in self.schedule.get(region, ()):
            self.node(node)
        self._spread = spread

    def node(self, node: Value) -> None:
        if node.op in _INSTRUCTIONS:
            name = self._binary(_INSTRUCTIONS[node.op][_COLUMN[node.dtype.kind]], node)
        elif node.op in _FUSED:
            name = self._fused(node)
        elif node.op in _INTRINSICS:
            name = self.intrinsic(_INTRINSICS[node.op], self.type_of(node), self.operands(node))
        else:
            name = getattr(self, "emit_" + node.op)(node)
        self._names[node.number] = name

    # Text

    def fresh(self, prefix: str = "%v") -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def define(self, instruction: str) -> str:
        name = self.fresh()
        self.lines.append(f"{name} = {instruction}")
        return name

    def start_block(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self.block = label

    def shaped(self, scalar: str, uniform: bool) -> str:
        return scalar if uniform or self.width == 1 else f"<{self.width} x {scalar}>"

    def type_of(self, node: Value) -> str:
        return self.shaped(node.dtype.llvm, node.uniform)

    def number(self, number: float, dtype: DType, uniform: bool) -> str:
        text = literal(number, dtype)
        return text if uniform or self.width == 1 else f"splat ({dtype.llvm} {text})"

    def operand(self, node: Value, uniform: bool) -> str:
        """The name of `node`'s value, copied to every lane unless `uniform`."""
        if node.op == "constant":
            return self.number(node.data, node.dtype, uniform)
        name = self._names[node.number]
        if uniform or not node.uniform or self.width == 1:
            return name
        if node.number not in self._spread:
            vector = self.shaped(node.dtype.llvm, False)
            first = self.define(f"insertelement {vector} poison, {node.dtype.llvm} {name}, i32 0")
            self._spread[node.number] = self.define(
                f"shufflevector {vector} {first}, {vector} poison, <{self.width} x i32> zeroinitializer"
            )
        return self._spread[node.number]

    def operands(self, node: Value) -> list[str]:
        return [self.operand(arg, node.uniform) for arg in node.args]

    def call(self, result: str, function: str, arguments: Sequence[tuple[str, str]]) -> str:
        self.globals[f"declare {result} @{function}({', '.join(kind for kind, _ in arguments)})"] = None
        text = f"call {result} @{function}({', '.join(f'{kind} {name}' for kind, name in arguments)})"
        if result != "void":
            return self.define(text)
        self.lines.append(text)
        return ""

    def intrinsic(self, name: str, kind: str, operands: Sequence[str]) -> str:
        return self.call(kind, f"llvm.{name}.{self.suffix(kind)}", [(kind, operand) for operand in operands])

    @staticmethod
    def suffix(kind: str) -> str:
        """How a type is spelt in an intrinsic's name."""
        return kind.replace("float", "f32").replace("double", "f64").replace(" x ", "").replace("<", "v").rstrip(">")

    # Arithmetic

    def _binary(self, instruction: str, node: Value) -> str:
        a, b = self.operands(node)
        return self.define(f"{instruction} {self.shaped(node.args[0].dtype.llvm, node.uniform)} {a}, {b}")

    def _fused(self, node: Value) -> str:
        kind, operands, negated = self.type_of(node), self.operands(node), _FUSED[node.op]
        if negated is not None:
            operands[negated] = self.define(f"fneg {kind} {operands[negated]}")
        return self.intrinsic("fma", kind, operands)

    def emit_first(self, node: Value) -> str:
        return "%first"

    def emit_copy(self, node: Value) -> str:
        return self.operands(node)[0]

    def emit_compare(self, node: Value) -> str:
        return self._binary(_COMPARISONS[node.data][_COLUMN[node.args[0].dtype.kind]], node)

    def emit_negate(self, node: Value) -> str:
        kind, (value,) = self.type_of(node), self.operands(node)
        return self.define(f"fneg {kind} {value}" if node.dtype.kind == "f" else f"sub {kind} zeroinitializer, {value}")

    def emit_select(self, node: Value) -> str:
        kind, (condition, a, b) = self.type_of(node), self.operands(node)
        return self.define(f"select {self.shaped('i1', node.uniform)} {condition}, {kind} {a}, {kind} {b}")

    def emit_trailing_zeros(self, node: Value) -> str:
        kind, (value,) = self.type_of(node), self.operands(node)
        return self.call(kind, f"llvm.cttz.{self.suffix(kind)}", [(kind, value), ("i1", "false")])

    def emit_convert(self, node: Value) -> str:
        return self._convert(self.operands(node)[0], node.args[0].dtype, node.dtype, node.uniform)

    def _convert(self, value: str, source: DType, target: DType, uniform: bool) -> str:
        if source.llvm == target.llvm:
            return value
        signed, wider = source.kind == "i", target.size > source.size
        if source.kind == "f":
            cast = {"f": "fpext" if wider else "fptrunc", "i": "fptosi", "u": "fptoui"}[target.kind]
        elif target.kind == "f":
            cast = "sitofp" if signed else "uitofp"
        else:
            cast = ("sext" if signed else "zext") if wider else "trunc"
        kind = self.shaped(target.llvm, uniform)
        result = self.define(f"{cast} {self.shaped(source.llvm, uniform)} {value} to {kind}")
        # Out of range, LLVM's result is poison, which would spread through selects and branches.
        return self.define(f"freeze {kind} {result}") if cast.startswith("fpto") else result

    def emit_power_of_two(self, node: Value) -> str:
        integer, bits, bias = _FLOAT_BITS[node.dtype]
        kind = self.shaped(integer.llvm, node.uniform)
        exponent = self._convert(self.operands(node)[0], dtypes.int32, integer, node.uniform)
        biased = self.define(f"add {kind} {exponent}, {self.number(bias, integer, node.uniform)}")
        shifted = self.define(f"shl {kind} {biased}, {self.number(bits, integer, node.uniform)}")
        return self.define(f"bitcast {kind} {shifted} to {self.type_of(node)}")

    def emit_exponent(self, node: Value) -> str:
        (source,) = node.args
        integer, bits, bias = _FLOAT_BITS[source.dtype]
        kind = self.shaped(integer.llvm, node.uniform)
        raw = self.define(f"bitcast {self.type_of(source)} {self.operands(node)[0]} to {kind}")
        biased = self.define(f"lshr {kind} {raw}, {self.number(bits, integer, node.uniform)}")
        exponent = self.define(f"sub {kind} {biased}, {self.number(bias, integer, node.uniform)}")
        return self._convert(exponent, integer, dtypes.int32, node.uniform)

    # Variables and control flow

    def _variable(self, cell: Storage) -> tuple[str, str]:
        kind = self.shaped(cell.dtype.llvm, cell.uniform)
        if cell not in self._places:
            self._places[cell] = self.fresh()
            self.preamble.append(f"{self._places[cell]} = alloca {kind}")
        return kind, self._places[cell]

    def emit_read(self, node: Value) -> str:
        kind, place = self._variable(node.data)
        return self.define(f"load {kind}, ptr {place}")

    def emit_assign(self, node: Value) -> None:
        kind, place = self._variable(node.data)
        self.lines.append(f"store {kind} {self.operand(node.args[0], node.data.uniform)}, ptr {place}")

    def emit_if(self, node: Value) -> None:
        inside, after = self.fresh("then"), self.fresh("after")
        self.lines.append(f"br i1 {self.operand(node.args[0], True)}, label %{inside}, label %{after}")
        self.start_block(inside)
        self.region(node.data)
        self.lines.append(f"br label %{after}")
        self.start_block(after)

    def emit_loop(self, node: Value) -> None:
        top = self.fresh("loop")
        self._exits.append(self.fresh("after"))
        self.lines.append(f"br label %{top}")
        self.start_block(top)
        self.region(node.data)
        self.lines.append(f"br label %{top}")
        self.start_block(self._exits.pop())

    def emit_stay(self, node: Value) -> None:
        body = self.fresh("body")
        self.lines.append(f"br i1 {self.operand(node.args[0], True)}, label %{body}, label %{self._exits[-1]}")
        self.start_block(body)

    # Memory

    def base_of(self, storage: Storage) -> str:
        if storage.kind != "constant":
            return self.place_of(storage)
        if storage not in self._places:
            kind = stored_type(storage.dtype)
            spelt = (str(int(x)) if kind == "i8" else literal(x, storage.dtype) for x in storage.contents)
            contents = f"[{storage.length} x {kind}] [{', '.join(f'{kind} {text}' for text in spelt)}]"
            name = self._places[storage] = self._tables.setdefault(contents, f"@table{len(self._tables)}")
            self.globals[f"{name} = private unnamed_addr {self.constant_space}constant {contents}"] = None
        return self._places[storage]

    def to_memory(self, value: Value, uniform: bool) -> str:
        """A bool is a byte in memory."""
        name = self.operand(value, uniform)
        if value.dtype is not dtypes.bool_:
            return name
        return self.define(f"zext {self.shaped('i1', uniform)} {name} to {self.shaped('i8', uniform)}")

    def from_memory(self, name: str, node: Value) -> str:
        if node.dtype is not dtypes.bool_:
            return name
        return self.define(f"icmp ne {self.shaped('i8', node.uniform)} {name}, zeroinitializer")

    def one_atomic(self, access: Access, pointer: str, values: Sequence[str], scope: str = "") -> str:
        """One lane's atomic operation. It orders nothing else: that is the job of a fence."""
        dtype = access.storage.dtype
        kind, order = dtype.llvm, f"{scope}monotonic"
        if access.operation == "load":
            return self.define(f"load atomic {kind}, {pointer} {order}, align {dtype.size}")
        if access.operation == "compare_exchange":
            pair = self.define(f"cmpxchg {pointer}, {kind} {values[0]}, {kind} {values[1]} {order} monotonic")
            return self.define(f"extractvalue {{{kind}, i1}} {pair}, 0")
        instruction = _ATOMICS[access.operation][_COLUMN[dtype.kind]]
        return self.define(f"atomicrmw {instruction} {pointer}, {kind} {values[0]} {order}")
