"""Control-flow analysis of a Python function's bytecode, which unlike its source is always available."""

import dis
import functools
from collections.abc import Iterator
from types import CodeType

_ENDS = ("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE")
_JUMPS = ("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT")
_GATHERING = ("LIST_APPEND", "SET_ADD", "MAP_ADD")
_NO_STATEMENT = ("POP_TOP", "POP_EXCEPT", "NOP", "NOT_TAKEN", "EXTENDED_ARG", "POP_ITER", *_JUMPS)


class BytecodeControlFlow:
    """Answers questions about one code object, on the assumption that no exception is raised.

    An offset is a place in the bytecode, as in a frame's `f_lasti`. A position counts whole instructions.
    """

    def __init__(self, code: CodeType) -> None:
        bytecode = dis.Bytecode(code)
        self._instructions = list(bytecode)
        self._handlers = bytecode.exception_entries  # type: ignore[attr-defined]
        self._positions = {instruction.offset: k for k, instruction in enumerate(self._instructions)}
        self.globals = frozenset(
            instruction.argval for instruction in self._instructions if instruction.opname.endswith("_GLOBAL")
        )

    def is_read_after(self, offset: int, name: str) -> bool:
        """Return whether a local variable is live after `offset`: whether some path reads it before assigning it."""
        pending = list(self._successors(self._position(offset)))
        visited = set()
        while pending:
            k = pending.pop()
            if k in visited:
                continue
            visited.add(k)
            uses = [verb for verb, variable in _variable_uses(self._instructions[k]) if variable == name]
            if not uses:
                pending += self._successors(k)
            elif uses[0] == "LOAD":
                return True
        return False

    def leaves_with_early(self, entered: int, left: int) -> bool:
        """Return whether a `with` block was left by return, break or continue.

        Its exception handler shows where the statement after it starts, since a suppressed exception goes on there.
        """
        inside = self._instructions[self._position(entered) + 1].offset
        handlers = [self._positions[entry.target] for entry in self._handlers if entry.start <= inside < entry.end]
        is_loop = self._position(entered) == self._position(left)  # A loop opens and closes at one instruction.
        if is_loop or not handlers or self._instructions[handlers[0] + 1].opname != "WITH_EXCEPT_START":
            return False
        handler = self._instructions[handlers[0] :]
        suppressed = next(instruction for instruction in handler if instruction.opcode in dis.hasjrel).argval
        return self._next_statement(self._position(left) + 1) != self._next_statement(self._positions[suppressed])

    def instruction(self, offset: int) -> dis.Instruction:
        return self._instructions[self._position(offset)]

    def assigns_into(self, offset: int) -> bool:
        """Return whether the expression that is evaluated at `offset` is the `x` of an assignment to `x[...]`."""
        k = self._position(offset)
        start = _source_start(self._instructions[k])
        if start is None or None in start:  # Python may be run without column numbers.
            return False
        return any(
            later.opname in ("STORE_SUBSCR", "STORE_SLICE") and _source_start(later) == start
            for later in self._instructions[k:]
        )

    def collects(self, offset: int) -> bool:
        """Return whether the code that asks an iterator for an item at `offset` counts or gathers the items."""
        asking = self.instruction(offset)
        if asking.opname != "FOR_ITER":
            return asking.opname != "SEND"  # A function such as sum() is asking, unless this is `yield from`.
        statements = [inner.opname for inner in self._loop_body(asking) if inner.opname not in _NO_STATEMENT]
        if statements[-1] in _GATHERING:
            return True
        before = self._instructions[: self._position(offset)]
        calls = [earlier for earlier in before[-3:] if earlier.opname.startswith("CALL")]
        return bool(calls) and any(
            earlier.argval in ("enumerate", "zip") and _source_start(earlier) == _source_start(calls[-1])
            for earlier in before
        )

    def passes_items_on(self, offset: int) -> bool:
        """Return whether the loop at `offset` yields, so that its body is really in the caller."""
        asking = self.instruction(offset)
        return asking.opname == "SEND" or any(
            instruction.opname == "YIELD_VALUE" for instruction in self._loop_body(asking)
        )

    def _loop_body(self, head: dis.Instruction) -> list[dis.Instruction]:
        return self._instructions[self._positions[head.offset] : self._positions[head.argval]]

    def _next_statement(self, k: int) -> tuple[object, ...]:
        """Identify the next statement by its source. Its offset would not do, as Python duplicates final statements."""
        while self._instructions[k].opname in _NO_STATEMENT:
            (k,) = self._successors(k)
        instruction = self._instructions[k]
        return ("None",) if instruction.argrepr == "None" else (instruction.argrepr, instruction.positions)

    def _position(self, offset: int) -> int:
        """Return the position of the instruction at `offset`, which may point into the inline cache behind it."""
        while offset not in self._positions:
            offset -= 2
        return self._positions[offset]

    def _successors(self, k: int) -> Iterator[int]:
        instruction = self._instructions[k]
        if instruction.opcode in dis.hasjrel:
            yield self._positions[instruction.argval]
        if instruction.opname not in (*_ENDS, *_JUMPS):
            yield k + 1


@functools.lru_cache(256)
def control_flow(code: CodeType) -> BytecodeControlFlow:
    return BytecodeControlFlow(code)


def _source_start(instruction: dis.Instruction) -> tuple[int | None, ...] | None:
    """Return the line and the column where an instruction's expression starts."""
    return instruction.positions and (instruction.positions.lineno, instruction.positions.col_offset)


def _variable_uses(instruction: dis.Instruction) -> list[tuple[str, str]]:
    """Return pairs of LOAD, STORE or DELETE and a name. An instruction such as STORE_FAST_LOAD_FAST has two."""
    words = instruction.opname.split("_")
    if not {"FAST", "DEREF", "CLOSURE"} & set(words) or "CLEAR" in words:  # A comprehension sets its variable aside.
        return []
    names = instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)
    return list(zip([word for word in words if word in ("LOAD", "STORE", "DELETE")], names, strict=True))
