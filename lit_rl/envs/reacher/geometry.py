"""Vectors and (x, y, z, w) quaternions as tuples, which numba keeps in registers."""

import math

from lit_rl.utils.jit import inlined

Vector = tuple[float, float, float]
Quaternion = tuple[float, float, float, float]


@inlined
def scale_vector(factor: float, a: Vector) -> Vector:
    return factor * a[0], factor * a[1], factor * a[2]


@inlined
def add_scaled(a: Vector, factor: float, b: Vector) -> Vector:
    """a + factor * b"""
    return a[0] + factor * b[0], a[1] + factor * b[1], a[2] + factor * b[2]


@inlined
def dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inlined
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inlined
def get_local_axes(q: Quaternion) -> tuple[Vector, Vector, Vector]:
    """A body's local x, y and z axes in world coordinates."""
    x, y, z, w = q
    return (
        (1 - 2 * (y * y + z * z), 2 * (x * y + z * w), 2 * (x * z - y * w)),
        (2 * (x * y - z * w), 1 - 2 * (x * x + z * z), 2 * (y * z + x * w)),
        (2 * (x * z + y * w), 2 * (y * z - x * w), 1 - 2 * (x * x + y * y)),
    )


@inlined
def rotate_quaternion(q: Quaternion, rotation: Vector) -> Quaternion:
    """Applies `rotation`, a rotation vector (axis times angle) in world coordinates, to `q`."""
    # Taylor series of sine and cosine, accurate to 1e-12 for angles below 0.5 rad.
    x2 = dot(rotation, rotation) / 4  # the square of half the angle
    sine_over_angle = 1 - x2 / 6 * (1 - x2 / 20 * (1 - x2 / 42 * (1 - x2 / 72)))
    delta_w = 1 - x2 / 2 * (1 - x2 / 12 * (1 - x2 / 30 * (1 - x2 / 56)))
    delta = scale_vector(sine_over_angle / 2, rotation)
    old_xyz = q[0], q[1], q[2]
    new_xyz = add_scaled(add_scaled(cross(delta, old_xyz), delta_w, old_xyz), q[3], delta)
    new_w = delta_w * q[3] - dot(delta, old_xyz)
    norm = math.sqrt(dot(new_xyz, new_xyz) + new_w * new_w)
    return new_xyz[0] / norm, new_xyz[1] / norm, new_xyz[2] / norm, new_w / norm
