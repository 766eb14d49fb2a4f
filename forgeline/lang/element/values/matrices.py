"""Vectors and matrices of scalars, with shapes fixed at build time. Storage is column by column."""

from __future__ import annotations

import enum
import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

from forgeline.ir.expr import Op
from forgeline.lang.element.values import algebra, elimination
from forgeline.lang.element.values.scalars import Real, Scalar, expr_of, is_scalar
from forgeline.lang.element.values.scalars import epsilon as default_epsilon
from forgeline.lang.sites import WrongIndexError, fail, user_site, wrong_type

LARGEST = 4096  # Entries. Every one is a register, and its code is written out.


@functools.cache
def matrix_type(rows: int, cols: int) -> type[Matrix]:
    if not (rows > 0 and cols > 0 and rows * cols <= LARGEST):
        fail(f"a matrix holds from 1 to {LARGEST} entries, not {rows}×{cols}")
    name = f"V{rows}" if cols == 1 else f"Matrix({rows}, {cols})"
    return type(name, (Matrix,), {"SHAPE": (rows, cols), "__module__": __name__})


def _of_rows(rows: Sequence[Sequence[Real]]) -> Matrix:
    if len({len(row) for row in rows}) != 1:
        fail("the rows of a matrix must all have the same length")
    return matrix_type(len(rows), len(rows[0])).from_storage([x for column in zip(*rows, strict=True) for x in column])


def _rows_in(value: Any) -> list[list[Real]]:
    if isinstance(value, Matrix):
        return [list(row) for row in value.to_list()]
    if not isinstance(value, Iterable) or isinstance(value, str):
        wrong_type("the entries of a matrix", "numbers, Scalars or lists of them", value)
    return [[row] if is_scalar(row) else [x for part in _rows_in(row) for x in part] for row in value]


class Matrix:
    """`Matrix([[a, b], [c, d]])` is given by rows, and `Matrix([a, b])` is a column.

    `Matrix(r, c)` is zero, as in SymForce. It also stands for its type: annotate with it, call it or derive from it.
    """

    SHAPE: ClassVar[tuple[int, int]] = (0, 0)
    __array_ufunc__ = None
    _entries: list[Scalar]

    class Triangle(enum.Enum):
        LOWER = "lower"
        UPPER = "upper"

    def __new__(cls, *args: Any) -> Self:
        made: Any
        if not args:
            made = cls.zero()
        elif cls is not Matrix:
            rows = _rows_in(args if len(args) > 1 or is_scalar(args[0]) else args[0])
            given = _of_rows(rows) if rows else None
            if given is None or len(given) != cls.storage_dim() or not (given.shape == cls.SHAPE or given.is_vector()):
                fail(f"{cls.__name__} takes {cls.storage_dim()} entries, not {0 if given is None else given._size()}")
            made = cls.from_flat_list(given.to_flat_list())
        elif len(args) == 1:
            made = _of_rows(_rows_in(args[0]))
        elif len(args) <= 3 and all(hasattr(size, "__index__") for size in args[:2]):
            made = matrix_type(*map(operator.index, args[:2]))(*args[2:])
        else:
            fail("write Matrix(rows, cols), Matrix(rows, cols, entries) or Matrix(list of rows)")
        return made  # type: ignore[no-any-return]

    def __init__(self, *args: Any) -> None:
        pass

    def __call__(self, *args: Any) -> Self:
        return type(self)(*args)

    def __mro_entries__(self, bases: object) -> tuple[type]:
        return (type(self),)

    def __instancecheck__(self, value: object) -> bool:
        return isinstance(value, type(self))

    @classmethod
    def storage_dim(cls) -> int:
        if cls is Matrix:
            fail("Matrix needs a shape here, as in Matrix(2, 3)")
        return cls.SHAPE[0] * cls.SHAPE[1]

    tangent_dim = storage_dim

    @classmethod
    def from_storage(cls, vec: Iterable[Real]) -> Self:
        self = object.__new__(cls)
        self._entries = [Scalar(expr_of(x, "an entry")) for x in vec]
        if len(self._entries) != cls.storage_dim():
            fail(f"{cls.__name__} is stored as {cls.storage_dim()} scalars, not {len(self._entries)}")
        return self

    def to_storage(self) -> list[Scalar]:
        return list(self._entries)

    @classmethod
    def from_tangent(cls, vec: Iterable[Real], epsilon: Real = 0) -> Self:
        return cls.from_storage(vec)

    def to_tangent(self, epsilon: Real = 0) -> list[Scalar]:
        return self.to_storage()

    def retract(self, vec: Iterable[Real], epsilon: Real = 0) -> Self:
        return self + self.from_storage(vec)

    def local_coordinates(self, b: Matrix, epsilon: Real = 0) -> list[Scalar]:
        return (b - self).to_storage()

    @classmethod
    def from_flat_list(cls, vec: Sequence[Real]) -> Self:
        """Row by row, unlike storage."""
        cols = cls.SHAPE[1]
        return cls.from_storage([x for col in range(cols) for x in vec[col::cols]])

    def to_flat_list(self) -> list[Scalar]:
        return [x for row in self.to_list() for x in row]

    def to_list(self) -> list[list[Scalar]]:
        return [self._entries[row :: self.rows] for row in range(self.rows)]

    @classmethod
    def zero(cls) -> Self:
        return cls.from_storage([0] * cls.storage_dim())

    @classmethod
    def one(cls) -> Self:
        return cls.from_storage([1] * cls.storage_dim())

    @staticmethod
    def zeros(rows: int, cols: int) -> Matrix:
        return matrix_type(rows, cols).zero()

    @staticmethod
    def ones(rows: int, cols: int) -> Matrix:
        return matrix_type(rows, cols).one()

    @classmethod
    def eye(cls, rows: int | None = None, cols: int | None = None) -> Matrix:
        rows, cols = cls.zero().shape if rows is None else (rows, cols or rows)
        return _of_rows([[float(row == col) for col in range(cols)] for row in range(rows)])

    @staticmethod
    def diag(diagonal: Iterable[Real]) -> Matrix:
        entries = list(diagonal)
        return _of_rows([[x if row == col else 0 for col in range(len(entries))] for row, x in enumerate(entries)])

    @classmethod
    def _unit(cls, axis: int) -> Self:
        result = cls.zero()
        result[axis] = 1
        return result

    @classmethod
    def unit_x(cls) -> Self:
        return cls._unit(0)

    @classmethod
    def unit_y(cls) -> Self:
        return cls._unit(1)

    @classmethod
    def unit_z(cls) -> Self:
        return cls._unit(2)

    @staticmethod
    def skew_symmetric(a: Iterable[Real]) -> Matrix:
        x, y, z = V3(a)
        return _of_rows([[0, -z, y], [z, 0, -x], [-y, x, 0]])

    @staticmethod
    def block_matrix(array: Sequence[Sequence[Matrix]]) -> Matrix:
        return functools.reduce(Matrix.col_join, (functools.reduce(Matrix.row_join, row) for row in array))

    @staticmethod
    def column_stack(*columns: Matrix) -> Matrix:
        return Matrix.block_matrix([columns])

    shape = property(lambda self: self.SHAPE)
    rows = property(lambda self: self.SHAPE[0])
    cols = property(lambda self: self.SHAPE[1])
    x = property(lambda self: self[0])
    y = property(lambda self: self[1])
    z = property(lambda self: self[2])
    T = property(lambda self: self.transpose())

    def is_vector(self) -> bool:
        return 1 in self.SHAPE

    def _size(self) -> str:
        return str(self.rows) if self.cols == 1 else f"{self.rows}×{self.cols}"

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[Scalar]:
        return iter(self.to_flat_list())

    def _places(self, key: Any) -> list[list[int]]:
        """Where the entries that a subscript names are stored, by rows."""

        def chosen(index: Any, count: int) -> Sequence[int]:
            if isinstance(index, slice):
                return range(count)[index]
            if not hasattr(index, "__index__"):
                wrong_type("a subscript", "an int or a slice, known at build time", index)
            if not -count <= index < count:
                raise WrongIndexError(f"{type(self).__name__} has no entry {key}", user_site())
            return [range(count)[index]]

        rows, cols = self.SHAPE
        if isinstance(key, tuple) and len(key) == 2:
            return [[col * rows + row for col in chosen(key[1], cols)] for row in chosen(key[0], rows)]
        flat = [k % cols * rows + k // cols for k in chosen(key, len(self))]
        return [flat] if cols > 1 else [[place] for place in flat]

    def __getitem__(self, key: Any) -> Any:
        picked = [[self._entries[place] for place in row] for row in self._places(key)]
        is_part = any(isinstance(index, slice) for index in (key if isinstance(key, tuple) else (key,)))
        if not (picked and picked[0]):
            fail(f"this slice of a {type(self).__name__} is empty")
        return _of_rows(picked) if is_part else picked[0][0]

    def __setitem__(self, key: Any, value: Any) -> None:
        part = self[key]
        entries = part._alike(value) if isinstance(part, Matrix) else [Scalar(value)]
        for place, entry in zip((place for row in self._places(key) for place in row), entries, strict=True):
            self._entries[place] = entry

    def row(self, r: int) -> Matrix:
        return Matrix(self[r, :])

    def col(self, c: int) -> Matrix:
        return Matrix(self[:, c])

    def transpose(self) -> Matrix:
        return matrix_type(self.cols, self.rows).from_storage(self.to_flat_list())

    def reshape(self, rows: int, cols: int) -> Matrix:
        return matrix_type(rows, cols)(self.to_flat_list())

    def row_join(self, right: Matrix) -> Matrix:
        if self.rows != right.rows:
            fail(f"cannot put {right.rows} rows beside {self.rows}")
        return matrix_type(self.rows, self.cols + right.cols).from_storage(self._entries + right._entries)

    def col_join(self, bottom: Matrix) -> Matrix:
        return _of_rows(self.to_list() + bottom.to_list())

    def lower_triangle(self) -> Self:
        return self.from_storage(x if k % self.rows >= k // self.rows else 0 for k, x in enumerate(self._entries))

    def applyfunc(self, func: Callable[[Scalar], Real]) -> Self:
        return self.from_storage(map(func, self._entries))

    def _alike(self, value: Any) -> Self:
        """`value` as a matrix of this type; a scalar fills it."""
        if is_scalar(value):
            return self.from_storage([value] * len(self))
        if isinstance(value, Matrix) and value.shape != self.shape:
            fail(f"the shapes differ: {self._size()} and {value._size()}")
        return self.from_storage(matrix_type(*self.SHAPE)(value)._entries)

    def _paired(self, other: Any, combine: Callable[[Scalar, Scalar], Scalar]) -> Self:
        return self.from_storage(map(combine, self._entries, self._alike(other)._entries))

    def __neg__(self) -> Self:
        return self.applyfunc(operator.neg)

    def __pos__(self) -> Self:
        return self

    def __abs__(self) -> Self:
        return self.applyfunc(abs)

    def __add__(self, right: Any) -> Self:
        return self._paired(right, operator.add)

    __radd__ = __add__

    def __sub__(self, right: Any) -> Self:
        return self._paired(right, operator.sub)

    def __rsub__(self, left: Any) -> Self:
        return self._alike(left) - self

    def multiply_elementwise(self, rhs: Matrix) -> Self:
        return self._paired(rhs, operator.mul)

    def __lt__(self, right: Any) -> Self:
        return self._paired(right, operator.lt)

    def __le__(self, right: Any) -> Self:
        return self._paired(right, operator.le)

    def __gt__(self, right: Any) -> Self:
        return self._paired(right, operator.gt)

    def __ge__(self, right: Any) -> Self:
        return self._paired(right, operator.ge)

    def __and__(self, right: Any) -> Self:
        return self._paired(right, operator.and_)

    def __or__(self, right: Any) -> Self:
        return self._paired(right, operator.or_)

    __rand__, __ror__ = __and__, __or__

    def __invert__(self) -> Self:
        return self.applyfunc(operator.invert)

    def __eq__(self, right: object) -> Any:
        """One Scalar for the whole: whether every entry is equal."""
        if not isinstance(right, Matrix) or right.shape != self.shape:
            return NotImplemented
        return functools.reduce(operator.and_, map(operator.eq, self._entries, right._entries))

    def __ne__(self, right: object) -> Any:
        equal = self.__eq__(right)
        return equal if equal is NotImplemented else ~equal

    __hash__ = object.__hash__  # For annotations, and the defaults of dataclasses.

    def __bool__(self) -> bool:
        """True, as any sequence with entries is; but Python cannot branch on the result of a comparison."""
        return all(entry for entry in self._entries if algebra.is_flag(entry._expr))

    def __mul__(self, right: Any) -> Any:
        """By a scalar, or the matrix product."""
        return self._paired(right, operator.mul) if is_scalar(right) else self @ right

    def __rmul__(self, left: Any) -> Any:
        return self * left if is_scalar(left) else Matrix(left) @ self

    def __matmul__(self, right: Any) -> Matrix:
        right = right if isinstance(right, Matrix) else Matrix(right)
        if self.cols != right.rows:
            hint = "; use dot or multiply_elementwise" if self.shape == right.shape else ""
            fail(f"cannot multiply a {self.rows}×{self.cols} matrix by a {right.rows}×{right.cols} one{hint}")
        columns = right.T.to_list()
        return _of_rows([[_dot(row, column) for column in columns] for row in self.to_list()])

    def __rmatmul__(self, left: Any) -> Matrix:
        return Matrix(left) @ self

    def __truediv__(self, right: Any) -> Any:
        return self._paired(right, operator.truediv) if is_scalar(right) else self @ Matrix(right).inv()

    def dot(self, other: Matrix) -> Scalar:
        other = Matrix(other)
        if not (self.is_vector() and other.is_vector() and len(self) == len(other)):
            fail(f"dot needs two vectors of one length, not {self._size()} and {other._size()}")
        return _dot(self._entries, other._entries)

    def cross(self, other: Matrix) -> Matrix:
        (a, b, c), (x, y, z) = V3(self), V3(other)
        return V3(b * z - c * y, c * x - a * z, a * y - b * x)

    def squared_norm(self) -> Scalar:
        return _dot(self._entries, self._entries)

    def norm(self, epsilon: Real | None = None) -> Scalar:
        """sqrt(squared_norm + epsilon). By default that is the square of `el.epsilon`: too small to show, and enough to
        keep the derivative at zero finite."""
        return (self.squared_norm() + (default_epsilon**2 if epsilon is None else epsilon)) ** 0.5

    def normalized(self, epsilon: Real | None = None) -> Self:
        return self._paired(self.norm(epsilon), operator.truediv)

    def clamp_norm(self, max_norm: Real, epsilon: Real | None = None) -> Self:
        shrink = max_norm / self.norm(epsilon)
        return self._paired(Scalar(algebra.extreme(Op.MIN, shrink._expr, algebra.ONE)), operator.mul)

    def compute_AtA(self, lower_only: bool = False) -> Matrix:
        product: Matrix = self.T @ self
        return product.lower_triangle() if lower_only else product

    def jacobian(self, X: object) -> Matrix:
        from forgeline.lang.element.values.manifolds import jacobian

        return jacobian(self, X)

    def diff(self, x: Scalar) -> Self:
        return self.applyfunc(lambda entry: entry.diff(x))

    def storage_D_tangent(self, epsilon: Real = 0) -> Matrix:
        return Matrix.eye(len(self))

    tangent_D_storage = storage_D_tangent

    def are_parallel(self, b: Matrix, tolerance: Real) -> Scalar:
        return self.cross(b).squared_norm() < tolerance * tolerance

    def _square(self, wanted: str) -> list[list[Scalar]]:
        if self.rows != self.cols:
            fail(f"{wanted} needs a square matrix, not a {self.rows}×{self.cols} one")
        return self.to_list()

    def trace(self) -> Scalar:
        return sum((row[k] for k, row in enumerate(self._square("trace"))), Scalar())

    def det(self) -> Scalar:
        return elimination.determinant(self._square("det"))

    def inv(self, method: str = "LU") -> Self:
        return self._alike(self.solve(self.eye(self.rows)))

    def solve(self, b: Matrix, method: str = "LU") -> Matrix:
        if b.rows != self.rows:
            fail(f"cannot solve {self.rows} equations with {b.rows} right-hand rows")
        return _of_rows(elimination.solve(self._square("inv or solve"), b.to_list()))

    def LDL(self) -> tuple[Matrix, Matrix]:
        """L with a diagonal of ones, and a diagonal D, for which L D Lᵀ is this symmetric matrix."""
        lower, diagonal = elimination.ldl(self._square("LDL"))
        return _of_rows(lower), Matrix.diag(diagonal)

    def symmetric_copy(self, upper_or_lower: Matrix.Triangle) -> Self:
        """With that triangle mirrored into the other."""
        rows = (self if Matrix.Triangle(upper_or_lower) is Matrix.Triangle.LOWER else self.T)._square("symmetric_copy")
        return self.from_storage(rows[max(a, b)][min(a, b)] for a in range(self.rows) for b in range(self.rows))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._entries if self.cols == 1 else self.to_list()})"


def _dot(a: Iterable[Scalar], b: Iterable[Scalar]) -> Scalar:
    return Scalar(algebra.dot((x._expr for x in a), (y._expr for y in b)))


def Vector(size: Any) -> Any:
    """`Vector(n)` is the type of a column of n scalars; `Vector([a, b, ...])` is such a column."""
    return Matrix(size) if isinstance(size, Iterable) else matrix_type(operator.index(size), 1)


if TYPE_CHECKING:
    V1 = Matrix
    V2 = Matrix
    V3 = Matrix
    V4 = Matrix
    V5 = Matrix
    V6 = Matrix
    V7 = Matrix
    V8 = Matrix
    V9 = Matrix
else:
    V1, V2, V3, V4, V5, V6, V7, V8, V9 = (matrix_type(rows, 1) for rows in range(1, 10))
