"""What a function's bytecode tells of its control flow. Unlike its source, the bytecode is always there."""

import dis
import functools
from collections.abc import Iterator
from types import CodeType

_ENDS = ("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE")
_JUMPS = ("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT")
_GATHERING = ("LIST_APPEND", "SET_ADD", "MAP_ADD")
_NO_STATEMENT = ("POP_TOP", "POP_EXCEPT", "NOP", "NOT_TAKEN", "EXTENDED_ARG", "POP_ITER", *_JUMPS)


class ControlFlow:
    """Places in the code are offsets, as in a frame's `f_lasti`. Exceptions are taken not to happen."""

    def __init__(self, code: CodeType) -> None:
        bytecode = dis.Bytecode(code)
        self._instructions = list(bytecode)
        self._handlers = bytecode.exception_entries  # type: ignore[attr-defined]
        self._numbers = {own.offset: k for k, own in enumerate(self._instructions)}
        self.globals = frozenset(own.argval for own in self._instructions if own.opname.endswith("_GLOBAL"))

    def is_read_after(self, offset: int, name: str) -> bool:
        """Whether some path from there reads the local variable before it assigns it."""
        waiting, seen = list(self._successors(self._number(offset))), set()
        while waiting:
            if (k := waiting.pop()) not in seen:
                seen.add(k)
                uses = [verb for verb, own in _variable_uses(self._instructions[k]) if own == name]
                if uses[:1] == ["LOAD"]:
                    return True
                waiting += [] if uses else self._successors(k)
        return False

    def leaves_with_early(self, entered: int, left: int) -> bool:
        """Whether a `with` block was left by return, break or continue.

        Its exception handler shows where the statement after it starts, since a suppressed exception goes on there.
        """
        inside = self._instructions[self._number(entered) + 1].offset
        handlers = [self._numbers[own.target] for own in self._handlers if own.start <= inside < own.end]
        is_loop = self._number(entered) == self._number(left)  # A loop opens and closes at one instruction.
        if is_loop or not handlers or self._instructions[handlers[0] + 1].opname != "WITH_EXCEPT_START":
            return False
        suppressed = next(own for own in self._instructions[handlers[0] :] if own.opcode in dis.hasjrel).argval
        return self._next_statement(self._number(left) + 1) != self._next_statement(self._numbers[suppressed])

    def instruction(self, offset: int) -> dis.Instruction:
        return self._instructions[self._number(offset)]

    def assigns_into(self, offset: int) -> bool:
        """Whether the expression that is evaluated there is the `x` of an assignment to `x[...]`."""
        k = self._number(offset)
        start = _start(self._instructions[k])
        chain = (own for own in self._instructions[k:] if _start(own) == start)
        return None not in (start or [None]) and any(own.opname in ("STORE_SUBSCR", "STORE_SLICE") for own in chain)

    def collects(self, offset: int) -> bool:
        """Whether the code that asks an iterator for an item there counts or gathers the items in Python."""
        k, asking = self._number(offset), self.instruction(offset)
        if asking.opname != "FOR_ITER":
            return asking.opname != "SEND"  # A function such as sum() is asking, unless this is `yield from`.
        call = next((own for own in reversed(self._instructions[:k][-3:]) if own.opname.startswith("CALL")), None)
        wrappers = [own for own in self._instructions[:k] if call and _start(own) == _start(call)]
        last = [own.opname for own in self._loop_body(asking) if own.opname not in _NO_STATEMENT][-1]
        return last in _GATHERING or any(own.argval in ("enumerate", "zip") for own in wrappers)

    def passes_items_on(self, offset: int) -> bool:
        """Whether the loop there yields, so that its body is really in the caller."""
        asking = self.instruction(offset)
        return asking.opname == "SEND" or any(own.opname == "YIELD_VALUE" for own in self._loop_body(asking))

    def _loop_body(self, head: dis.Instruction) -> list[dis.Instruction]:
        return self._instructions[self._numbers[head.offset] : self._numbers[head.argval]]

    def _next_statement(self, k: int) -> tuple[object, ...]:
        """The compiler copies a function's last statements, so this tells them by their text and not their offset."""
        while self._instructions[k].opname in _NO_STATEMENT:
            (k,) = self._successors(k)
        found = self._instructions[k]
        return ("None",) if found.argrepr == "None" else (found.argrepr, found.positions)

    def _number(self, offset: int) -> int:
        """A frame may point into the cache that follows an instruction."""
        while offset not in self._numbers:
            offset -= 2
        return self._numbers[offset]

    def _successors(self, k: int) -> Iterator[int]:
        instruction = self._instructions[k]
        if instruction.opcode in dis.hasjrel:
            yield self._numbers[instruction.argval]
        if instruction.opname not in (*_ENDS, *_JUMPS):
            yield k + 1


@functools.lru_cache(256)
def control_flow(code: CodeType) -> ControlFlow:
    return ControlFlow(code)


def _start(instruction: dis.Instruction) -> tuple[int | None, ...] | None:
    """The line and the column where its expression starts."""
    return instruction.positions and (instruction.positions.lineno, instruction.positions.col_offset)


def _variable_uses(instruction: dis.Instruction) -> list[tuple[str, str]]:
    """LOAD, STORE or DELETE, with a name. Some instructions join two, such as STORE_FAST_LOAD_FAST."""
    words = instruction.opname.split("_")
    if not {"FAST", "DEREF", "CLOSURE"} & set(words) or "CLEAR" in words:  # A comprehension sets its variable aside.
        return []
    names = instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)
    return list(zip([word for word in words if word in ("LOAD", "STORE", "DELETE")], names, strict=True))
