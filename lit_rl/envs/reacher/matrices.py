"""4 x 4 matrices as tuples of rows, without loops, so that the caller's loop can be vectorized."""

from lit_rl.envs.reacher.geometry import Vector, add_scaled, dot, scale_vector
from lit_rl.utils.jit import inlined

Vector4 = tuple[float, float, float, float]
Matrix = tuple[Vector4, Vector4, Vector4, Vector4]
Vectors = tuple[Vector, Vector, Vector, Vector]


@inlined
def add_scaled4(a: Vector4, factor: float, b: Vector4) -> Vector4:
    """a + factor * b"""
    return a[0] + factor * b[0], a[1] + factor * b[1], a[2] + factor * b[2], a[3] + factor * b[3]


@inlined
def matvec(matrix: Matrix, v: Vector4) -> Vector4:
    def dot_row(row: Vector4) -> float:
        return (row[0] * v[0] + row[1] * v[1]) + (row[2] * v[2] + row[3] * v[3])

    return dot_row(matrix[0]), dot_row(matrix[1]), dot_row(matrix[2]), dot_row(matrix[3])


@inlined
def transpose(m: Matrix) -> Matrix:
    a, b, c, d = m
    return (
        (a[0], b[0], c[0], d[0]),
        (a[1], b[1], c[1], d[1]),
        (a[2], b[2], c[2], d[2]),
        (a[3], b[3], c[3], d[3]),
    )


@inlined
def matmul(a: Matrix, b: Matrix) -> Matrix:
    columns = transpose(b)
    return matvec(columns, a[0]), matvec(columns, a[1]), matvec(columns, a[2]), matvec(columns, a[3])


@inlined
def invert(m: Matrix) -> Matrix:
    """`m` must be positive definite, so that no pivot search is needed."""
    return _eliminate_column(_eliminate_column(_eliminate_column(_eliminate_column(m))))


@inlined
def _eliminate_column(m: Matrix) -> Matrix:
    """One Gauss-Jordan step on the first row and column, which then move to the end."""
    inverse_pivot = 1 / m[0][0]
    pivot_row = m[0][1] * inverse_pivot, m[0][2] * inverse_pivot, m[0][3] * inverse_pivot, inverse_pivot

    def reduce_row(row: Vector4) -> Vector4:
        return add_scaled4((row[1], row[2], row[3], 0.0), -row[0], pivot_row)

    return reduce_row(m[1]), reduce_row(m[2]), reduce_row(m[3]), pivot_row


@inlined
def dot_each(vectors: Vectors, v: Vector) -> Vector4:
    """The dot product of each of `vectors` with `v`."""
    return dot(vectors[0], v), dot(vectors[1], v), dot(vectors[2], v), dot(vectors[3], v)


@inlined
def add_pairwise_dots(m: Matrix, rows: Vectors, columns: Vectors) -> Matrix:
    """m[i, j] + rows[i] · columns[j]"""
    return (
        add_scaled4(m[0], 1.0, dot_each(columns, rows[0])),
        add_scaled4(m[1], 1.0, dot_each(columns, rows[1])),
        add_scaled4(m[2], 1.0, dot_each(columns, rows[2])),
        add_scaled4(m[3], 1.0, dot_each(columns, rows[3])),
    )


@inlined
def weighted_sum(vectors: Vectors, weights: Vector4) -> Vector:
    total = add_scaled(scale_vector(weights[0], vectors[0]), weights[1], vectors[1])
    return add_scaled(add_scaled(total, weights[2], vectors[2]), weights[3], vectors[3])
