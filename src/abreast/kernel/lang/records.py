"""Arrays of nested values, which carry data between unrolled code and traced loops.

Each leaf of the nest has an array of its own, called a column. A leaf that is the same in every row needs no column, so
it still folds inside the loop. A column that nothing reads is never stored.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from abreast.errors import AbreastError
from abreast.kernel.lang.checks import check
from abreast.kernel.lang.dtypes import DType, DTypeLike, as_dtype, promoted
from abreast.kernel.lang.flow import Var, loop
from abreast.kernel.lang.graph import Graph, Storage
from abreast.kernel.lang.growth import GrowingBuffer, GrowingScratch
from abreast.kernel.lang.index_ranges import assume, clamped
from abreast.kernel.lang.memory import Scratch, load_private
from abreast.kernel.lang.pytree import leaves, rebuild
from abreast.kernel.lang.rows import ConstantRows, Rows
from abreast.kernel.lang.tracing import current, is_tracing
from abreast.kernel.lang.value import Integer, Scalar, Value, astype, same

T = TypeVar("T")
U = TypeVar("U")


def _common_dtype(graph: Graph[Value], column: Sequence[Scalar]) -> DType:
    """Return the widest type in a column. Among equally wide types, that of a traced value wins."""
    traced = [leaf.dtype for leaf in column if isinstance(leaf, Value)]
    examples = {type(leaf): leaf for leaf in column if not isinstance(leaf, Value)}
    return max([*traced, *map(graph.dtype_of, examples.values())], key=lambda dtype: (dtype.kind == "f", dtype.size))


def _is_traced(column: Sequence[Scalar]) -> bool:
    return Value in map(type, column)


def _is_uniform(leaf: Scalar) -> bool:
    return not isinstance(leaf, Value) or leaf.uniform


class Table(Generic[T]):
    """A Python list that a traced index can read. Rows are numbers or nests of one shape, constant or traced.

    `dtype` converts every number and stores it in that type, as `K.uint8` does to keep a large map small.
    `gathered` stores the table row by row, which is quicker for an index that varies by lane.
    """

    def __init__(self, rows: Iterable[T], dtype: DTypeLike | None = None, *, gathered: bool = False) -> None:
        if not is_tracing():
            raise AbreastError(
                "A K.Table exists only while a kernel is traced. Keep the rows in a list or an array, and write "
                "K.Table(rows)[i] inside the term or the kernel. A task can also take a large array in data=."
            )
        self._graph = current()
        self._rows: list[Any] = rows.tolist() if isinstance(rows, np.ndarray) and rows.ndim > 1 else list(rows)
        self._dtype = None if dtype is None else as_dtype(dtype)
        if dtype is not None:
            self._rows = rebuild(self._rows, [astype(leaf, dtype) for leaf in leaves(self._rows)])
        flat_rows = [leaves(row) for row in self._rows]
        if len({len(row) for row in flat_rows}) != 1:
            raise AbreastError("A K.Table needs at least one row, and the same number of values in every row.")
        if len(self._rows) > 1 and isinstance(self._rows[0], str):
            raise AbreastError(
                "A K.Table holds numbers, and not names. Compute the result for every name, and pick one: "
                "K.Table([world.pose(name).position for name in names])[i]."
            )
        self._first_row = flat_rows[0]
        columns = enumerate(zip(*flat_rows, strict=True))
        differing = {k: column for k, column in columns if not all(same(leaf, column[0]) for leaf in column)}
        self._columns: dict[int, Storage] = {}
        self._row_stores: list[tuple[list[int], ConstantRows | Rows[list[Value]]]] = []  # each after its columns
        if gathered:
            self._store_by_row(differing)
        else:
            self._columns = {k: self._column(column) for k, column in differing.items()}

    def _dtype_of(self, column: tuple[Any, ...]) -> DType:
        return self._dtype or _common_dtype(self._graph, column)

    def _store_by_row(self, columns: dict[int, tuple[Any, ...]]) -> None:
        """Store the constant columns once for all lanes, and the others for each lane."""
        traced = {k: column for k, column in columns.items() if _is_traced(column)}
        constant = {k: column for k, column in columns.items() if k not in traced}
        if constant:
            types = [self._dtype_of(column) for column in constant.values()]
            self._row_stores.append((list(constant), ConstantRows(list(constant.values()), types)))
        if traced:
            rows = Rows(len(self), [self._graph.constant(0, promoted(self._dtype_of(c))) for c in traced.values()])
            for k, row in enumerate(zip(*traced.values(), strict=True)):
                rows[k] = list(row)
            self._row_stores.append((list(traced), rows))

    def _column(self, column: tuple[Any, ...]) -> Storage:
        dtype = self._dtype_of(column)
        if not _is_traced(column):
            return Storage("constant", dtype, True, len(column), tuple(map(dtype.cast, column)))
        scratch = Scratch(len(column), dtype, uniform=all(map(_is_uniform, column)))
        for k, leaf in enumerate(column):
            scratch[k] = leaf
        return scratch.storage

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Scalar) -> T:
        if not isinstance(index, Value):
            return self._rows[index]  # type: ignore[call-overload]
        row = list(self._first_row)
        for k, column in self._columns.items():
            row[k] = load_private(self._graph, column, index, len(self))
        for columns, rows in self._row_stores:
            for k, value in zip(columns, rows[index], strict=True):
                row[k] = value
        return rebuild(self._rows[0], row)

    def __iter__(self) -> Iterator[T]:
        """Yield the rows in a traced loop."""
        for k in loop(len(self)):
            yield self[k]


class Records(Generic[T]):
    """A list that the group fills at run time. Each lane has its own values, and all share the length.

    Trace every `append` before the first read. Beyond `capacity`, a record replaces the last one, unless the list
    `grows`. An integer that is uniform in the first record must be so in all, unless the list is `varying`.
    """

    def __init__(self, capacity: int, *, grows: bool = False, varying: bool = False) -> None:
        self.capacity = capacity
        self._is_varying = varying
        self._graph = current()
        self._region = self._graph.region
        self._length = Var(0, uniform=True)
        self._buffer = GrowingBuffer(capacity) if grows else None
        self._template: Any = None
        self._columns: list[Scratch] = []
        self._constants: list[Scalar | None] = []  # a leaf's value while every write has agreed on it
        self._was_read = False

    @property
    def grows(self) -> bool:
        return self._buffer is not None

    @property
    def length(self) -> Integer:
        """The number of records so far, which is uniform."""
        length = self._length.value
        assume(length, 0, self.capacity if self._buffer is None else 2**31 - 2)
        return length

    def append(self, record: T) -> None:
        """Add a record at the end. Every record must be a nest of the same shape."""
        position = self.length
        if self._buffer is not None:
            self._buffer.reserve(position + 1)
        else:
            check(position < self.capacity, f"more than {self.capacity} records")
            if isinstance(position, Value):
                position = clamped(position, self.capacity)
        self[position] = record
        self._length.value = position + 1

    def __setitem__(self, index: Scalar, record: T) -> None:
        values = leaves(record)
        if self._template is None:
            self._template = record
            self._constants = [None if isinstance(leaf, Value) else leaf for leaf in values]
            self._columns = [self._new_column(leaf) for leaf in values]
        if len(values) != len(self._columns):
            raise AbreastError(f"These K.Records hold {len(self._columns)} values each, not {len(values)}.")
        for k, leaf in enumerate(values):
            constant = self._constants[k]
            if constant is not None and not same(leaf, constant):
                if self._was_read:
                    raise AbreastError("A field of K.Records was read as a constant, then changed. Write first.")
                self._constants[k] = None
            self._columns[k][index] = leaf

    def _new_column(self, leaf: Scalar) -> Scratch:
        dtype = self._graph.dtype_of(leaf)
        # Uniform integers stay uniform, so that they can index without a gather.
        uniform = dtype.kind in "iu" and _is_uniform(leaf) and not self._is_varying
        if self._buffer is None:
            column = Scratch(self.capacity, dtype, uniform=uniform)
        else:
            column = GrowingScratch(self._buffer, dtype, uniform)
        # The column is made at the first write, but belongs to the block in which the records were made.
        column._mask = self._region.mask
        return column

    def __getitem__(self, index: Scalar) -> T:
        if self._template is None:
            raise AbreastError("Nothing has been appended to these K.Records.")
        self._was_read = True
        pairs = zip(self._columns, self._constants, strict=True)
        return rebuild(self._template, [column[index] if constant is None else constant for column, constant in pairs])

    def indices(self) -> Iterator[Value]:
        """Yield the positions in use, in a traced loop."""
        return loop(self.length)

    def __iter__(self) -> Iterator[T]:
        for k in self.indices():
            yield self[k]

    def parallel(self) -> "Records[Any]":
        """Return new records that share their length with these, to be filled by index."""
        other: Records[Any] = Records(self.capacity)
        other._length = self._length
        other._buffer = self._buffer
        return other

    def map(self, function: Callable[[T], U]) -> "Records[U]":
        """Return the records of `function(record)`, computed in a traced loop."""
        results = self.parallel()
        for k in self.indices():
            results[k] = function(self[k])
        return results


def looped(function: Callable[[T], U], rows: Sequence[T]) -> list[U]:
    """Return `[function(row) for row in rows]`, traced as one loop so that the code does not grow with the rows."""
    if len(rows) <= 1 or current().differentiating:
        return [function(row) for row in rows]
    results: Records[U] = Records(len(rows))
    for row in Table(rows):
        results.append(function(row))
    return [results[k] for k in range(len(rows))]
