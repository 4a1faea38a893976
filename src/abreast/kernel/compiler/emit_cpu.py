"""LLVM IR for a CPU, where a group is one vector."""

from collections.abc import Sequence

from abreast.kernel.compiler.emit import Emitter, stored_type
from abreast.kernel.compiler.graph import Graph, Storage
from abreast.kernel.compiler.llvm import Target
from abreast.kernel.lang.value import Value

ALIGNMENT = 64


class CpuEmitter(Emitter):
    def __init__(self, graph: Graph, target: Target) -> None:
        super().__init__(graph)
        self.width, self._base_register = graph.lanes, target.triple.startswith("x86")
        self._lacks_fma = "-fma" in target.features.split(",")
        # Scratch space is on the heap: a thread's stack may be as small as 512 kB.
        self.scratch_bytes = 0
        self._scratch_offsets: dict[Storage, int] = {}
        for storage in self.storages:
            if storage.kind == "scratch":
                self._scratch_offsets[storage] = self.scratch_bytes
                size = storage.length * storage.dtype.size * (1 if storage.uniform else self.width)
                # An odd number of cache lines keeps equal arrays from sharing cache sets.
                self.scratch_bytes += (-(-size // ALIGNMENT) | 1) * ALIGNMENT

    def module(self) -> str:
        if self._base_register:
            # An allocation of unknown size makes LLVM reach its spills from a base register. On x86 each such
            # instruction is then a byte shorter, and a large kernel runs as fast as its code can be fetched.
            self.preamble += ["%none = ashr i32 %first, 31", f"%nothing = alloca i8, i32 %none, align {ALIGNMENT}"]
            self.preamble.append('call void asm sideeffect "", "r"(ptr %nothing)')
        self.region(self.graph.root)
        body = self.function_body()
        bits = self.width * self.graph.real.size * 8
        return "\n".join(
            [
                "define void @group(ptr noalias dereferenceable"
                f"({8 * self.graph.slots}) %arguments, ptr noalias %scratch, i32 %first) noinline nounwind "
                f'"min-legal-vector-width"="{bits}" "prefer-vector-width"="{bits}" {{',
                body,
                "}",
                *self.globals,
                "!0 = !{}",
            ]
        )

    def intrinsic(self, name: str, kind: str, operands: Sequence[str]) -> str:
        if not (name == "fma" and "float" in kind and self._lacks_fma):
            return super().intrinsic(name, kind, operands)
        # LLVM would call libm for each lane. The product of two floats is exact as a double, which is far quicker.
        wide = kind.replace("float", "double")
        a, b, c = (self.define(f"fpext {kind} {operand} to {wide}") for operand in operands)
        product = self.define(f"fmul {wide} {a}, {b}")
        total = self.define(f"fadd {wide} {product}, {c}")
        return self.define(f"fptrunc {wide} {total} to {kind}")

    def _slot(self, slot: int, kind: str) -> str:
        place = self.define(f"getelementptr i64, ptr %arguments, i64 {slot}")
        return self.define(f"load {kind}, ptr {place}, !invariant.load !0")

    def _lane_numbers(self, kind: str, flip: int = 0) -> str:
        return f"<{', '.join(f'{kind} {lane ^ flip}' for lane in range(self.width))}>"

    def emit_argument(self, node: Value) -> str:
        return self.from_memory(self._slot(node.data, stored_type(node.dtype)), node)

    def emit_lane(self, node: Value) -> str:
        return self._lane_numbers("i32")

    def place_of(self, storage: Storage) -> str:
        if storage.kind == "array":
            return self._slot(storage.slot, "ptr")
        return self.define(f"getelementptr i8, ptr %scratch, i64 {self._scratch_offsets[storage]}")

    def _address(self, node: Value) -> str:
        """A pointer, or a vector of them for a scattered access."""
        storage, pattern, _ = node.data
        element, base = stored_type(storage.dtype), self.base_of(storage)
        per_lane = storage.kind == "scratch" and not storage.uniform
        if pattern != "scattered":
            step = self.shaped(element, not per_lane)
            return self.define(f"getelementptr {step}, ptr {base}, i64 {self.operand(node.args[0], True)}")
        offsets = f"{self.shaped('i64', False)} {self.operand(node.args[0], False)}"
        if per_lane:
            lanes = f"{self.shaped('i64', False)} {self._lane_numbers('i64')}"
            return self.define(f"getelementptr [{self.width} x {element}], ptr {base}, {offsets}, {lanes}")
        return self.define(f"getelementptr {element}, ptr {base}, {offsets}")

    def _masked(self, node: Value, kind: str, stored: str | None) -> str:
        scattered = node.data.pattern == "scattered"
        pointer = self.shaped("ptr", not scattered)
        verb = [["load", "store"], ["gather", "scatter"]][scattered][stored is not None]
        function = f"llvm.masked.{verb}.{self.suffix(kind)}.{self.suffix(pointer).replace('ptr', 'p0')}"
        place = [
            (pointer, f"align {node.dtype.size} {self._address(node)}"),
            (self.shaped("i1", False), self.operand(node.args[1], False)),
        ]
        if stored is None:
            return self.call(kind, function, [*place, (kind, "zeroinitializer")])
        return self.call("void", function, [(kind, stored), *place])

    def _is_plain(self, node: Value) -> bool:
        return node.data.pattern != "scattered" and node.args[1].op == "constant"

    def _alignment(self, node: Value, uniform: bool) -> int:
        whole_vectors = node.data.storage.kind == "scratch" and not uniform
        return min(node.dtype.size * self.width, ALIGNMENT) if whole_vectors else node.dtype.size

    def emit_load(self, node: Value) -> str:
        kind = self.shaped(stored_type(node.dtype), node.uniform)
        if not self._is_plain(node):
            return self.from_memory(self._masked(node, kind, None), node)
        loaded = self.define(f"load {kind}, ptr {self._address(node)}, align {self._alignment(node, node.uniform)}")
        return self.from_memory(loaded, node)

    def emit_store(self, node: Value) -> None:
        storage, pattern, _ = node.data
        uniform = pattern == "uniform" and (storage.kind == "array" or storage.uniform)
        kind, value = self.shaped(stored_type(node.dtype), uniform), self.to_memory(node.args[2], uniform)
        if self._is_plain(node):
            self.lines.append(
                f"store {kind} {value}, ptr {self._address(node)}, align {self._alignment(node, uniform)}"
            )
        else:
            self._masked(node, kind, value)

    def emit_atomic(self, node: Value) -> str:
        address = self._address(node)
        _, mask, *values = self.operands(node)
        if node.uniform:
            return self.one_atomic(node.data, f"ptr {address}", values)
        # Lane by lane, in order.
        vector, scalar = self.type_of(node), node.dtype.llvm
        before, top, act, join, after = self.block, *(self.fresh("atomic") for _ in range(4))
        lane, following, results, updated = (self.fresh() for _ in range(4))
        self.lines.append(f"br label %{top}")
        self.start_block(top)
        self.lines.append(f"{lane} = phi i32 [0, %{before}], [{following}, %{join}]")
        self.lines.append(f"{results} = phi {vector} [zeroinitializer, %{before}], [{updated}, %{join}]")
        wanted = self.define(f"extractelement {self.shaped('i1', False)} {mask}, i32 {lane}")
        self.lines.append(f"br i1 {wanted}, label %{act}, label %{join}")
        self.start_block(act)
        pointer = self.define(f"extractelement {self.shaped('ptr', False)} {address}, i32 {lane}")
        own = [self.define(f"extractelement {vector} {value}, i32 {lane}") for value in values]
        old = self.one_atomic(node.data, f"ptr {pointer}", own)
        inserted = self.define(f"insertelement {vector} {results}, {scalar} {old}, i32 {lane}")
        self.lines.append(f"br label %{join}")
        self.start_block(join)
        self.lines.append(f"{updated} = phi {vector} [{results}, %{top}], [{inserted}, %{act}]")
        self.lines.append(f"{following} = add i32 {lane}, 1")
        more = self.define(f"icmp slt i32 {following}, {self.width}")
        self.lines.append(f"br i1 {more}, label %{top}, label %{after}")
        self.start_block(after)
        return updated

    def emit_fence(self, node: Value) -> None:
        self.lines.append("fence seq_cst")

    def emit_ballot(self, node: Value) -> str:
        bits = self.define(f"bitcast {self.shaped('i1', False)} {self.operand(node.args[0], False)} to i{self.width}")
        return self.define(f"zext i{self.width} {bits} to i32")

    def emit_shuffle(self, node: Value) -> str:
        vector, value = self.type_of(node.args[0]), self.operand(node.args[0], False)
        source = self.operand(node.args[1], node.uniform)
        if node.uniform:
            return self.define(f"extractelement {vector} {value}, i32 {source}")
        result = "poison"
        for lane in range(self.width):
            own_source = self.define(f"extractelement {self.shaped('i32', False)} {source}, i32 {lane}")
            element = self.define(f"extractelement {vector} {value}, i32 {own_source}")
            result = self.define(f"insertelement {vector} {result}, {node.dtype.llvm} {element}, i32 {lane}")
        return result

    def emit_butterfly(self, node: Value) -> str:
        vector, (value,) = self.type_of(node), self.operands(node)
        order = f"{self.shaped('i32', False)} {self._lane_numbers('i32', node.data)}"
        return self.define(f"shufflevector {vector} {value}, {vector} poison, {order}")
