"""The physics of Reacher's arm, as Unity's engine computes it. `docs/reacher.md` describes the model.

An arm's state has the layout of its observation, in float64: the solver keeps no other state between
substeps. `_substep` handles one arm, with no loop or branch, so that the compiler can vectorize it across
arms, one per SIMD lane.
"""

import math
from typing import NamedTuple

import numpy as np

from lit_rl.envs.reacher.geometry import (
    Quaternion,
    Vector,
    add_scaled,
    cross,
    dot,
    get_local_axes,
    rotate_quaternion,
    scale_vector,
)
from lit_rl.envs.reacher.matrices import (
    Matrix,
    Vector4,
    Vectors,
    add_pairwise_dots,
    add_scaled4,
    dot_each,
    invert,
    matmul,
    matvec,
    transpose,
    weighted_sum,
)
from lit_rl.utils.jit import inlined, kernel

# State columns. Each link has 13: origin, rotation, angular velocity, and center-of-mass velocity.
LINK_SIZE = 13
ORIGIN, ROTATION, ANGULAR_VELOCITY, VELOCITY = 0, 3, 7, 10
GOAL, HAND_OFFSET, GOAL_SPEED = 26, 29, 32
OBS_SIZE = 33

DT = 0.02
SUBSTEPS = 4
GRAVITY = 9.81
TORQUE = 150.0
ANGULAR_DRAG = 0.05
MAX_ANGULAR_SPEED = 7.0
REWARD = 0.01
GOAL_ORBIT_RADIUS = 8.0

# The upper link, then the lower one with the hand. Both have mass 1.
UPPER, LOWER = 0, 1
CENTER_OF_MASS = (0.0, 16 / 11)  # from the origin, along the link
TRANSVERSE_INERTIA = (2.7507353, 3.8589187)
AXIAL_INERTIA = (0.1220588, 0.2568182)
HALF_LENGTH = 3.0
HAND_RADIUS = 1.0
SHOULDER_POINT = (0.0, 0.02, 0.0)
SHOULDER_TO_ORIGIN = 4.02

# A block stores LANES arms in column-major order. These scratch columns follow the state columns.
LANES = 4
TORQUES, GOAL_SIN_COS, CONTACT_COUNT, COLUMN_COUNT = 33, 37, 39, 40


class Link(NamedTuple):
    origin: Vector
    rotation: Quaternion
    angular_velocity: Vector
    velocity: Vector


class Joints(NamedTuple):
    """A joint has four constraint rows: three keep its anchors coincident, and the fourth keeps the parent's
    x axis perpendicular to the child's z axis. A row's velocity is the links' relative linear velocity plus
    the dot products of its angular Jacobians with their angular velocities.
    """

    elbow_on_upper: Vectors  # angular Jacobians
    elbow_on_lower: Vectors
    shoulder_on_upper: Vectors
    elbow_mass: Matrix  # maps velocity errors to impulses, ignoring the other joint
    shoulder_mass: Matrix
    elbow_from_shoulder: Matrix  # coupling: how much the other joint's impulses reduce them
    shoulder_from_elbow: Matrix
    sweep_powers: tuple[Matrix, Matrix, Matrix]  # M, M², M⁴, where M is one sweep's iteration matrix


@kernel
def step_arms(arms: np.ndarray, actions: np.ndarray, goal_radius: float) -> np.ndarray:
    """Advance `[arms, 33]` states by one decision, in place, and return the rewards."""
    rewards, block = np.empty(len(arms), np.float32), np.empty(COLUMN_COUNT * LANES)
    by_lane = block.reshape(COLUMN_COUNT, LANES).T
    for start in range(0, len(arms), LANES):
        for lane in range(LANES):
            index = min(start + lane, len(arms) - 1)  # unused lanes repeat the last arm
            for column in range(OBS_SIZE):
                by_lane[lane, column] = arms[index, column]
            for k in range(4):
                by_lane[lane, TORQUES + k] = TORQUE * min(max(actions[index, k], -1.0), 1.0)
            angle = math.radians(arms[index, GOAL_SPEED])
            by_lane[lane, GOAL_SIN_COS], by_lane[lane, GOAL_SIN_COS + 1] = math.sin(angle), math.cos(angle)
            by_lane[lane, CONTACT_COUNT] = 0
        for _ in range(SUBSTEPS):
            _substep_block(block, goal_radius)
        for lane in range(min(LANES, len(arms) - start)):
            for column in range(OBS_SIZE):
                arms[start + lane, column] = by_lane[lane, column]
            rewards[start + lane] = REWARD * by_lane[lane, CONTACT_COUNT]
    return rewards


@inlined
def _substep_block(block: np.ndarray, goal_radius: float) -> None:
    """The compiler vectorizes this loop, since constant offsets show that the lanes are independent."""
    for lane in range(LANES):

        def get_index(column: int) -> int:
            return column * LANES + lane  # noqa: B023 - called in the same iteration

        def load(column: int) -> Vector:
            return block[get_index(column)], block[get_index(column + 1)], block[get_index(column + 2)]

        def store(column: int, vector: Vector) -> None:
            block[get_index(column)], block[get_index(column + 1)], block[get_index(column + 2)] = vector

        def load_link(start: int) -> Link:
            rotation = (*load(start + ROTATION), block[get_index(start + ROTATION + 3)])
            return Link(
                load(start + ORIGIN), rotation, load(start + ANGULAR_VELOCITY), load(start + VELOCITY)
            )

        def store_link(start: int, link: Link) -> None:
            store(start + ORIGIN, link.origin)
            store(start + ROTATION, link.rotation[:3])
            block[get_index(start + ROTATION + 3)] = link.rotation[3]
            store(start + ANGULAR_VELOCITY, link.angular_velocity)
            store(start + VELOCITY, link.velocity)

        upper, lower = load_link(0), load_link(LINK_SIZE)
        x, y, z = load(GOAL)
        sine = block[get_index(GOAL_SIN_COS)]
        cosine = block[get_index(GOAL_SIN_COS + 1)]
        goal = (x * cosine + z * sine, y, z * cosine - x * sine)
        # Unity runs scripts before physics, so the goal has moved and the hand has not.
        offset = add_scaled(add_scaled(lower.origin, HALF_LENGTH, _get_long_axis(lower)), -1.0, goal)
        block[get_index(CONTACT_COUNT)] += dot(offset, offset) < (goal_radius + HAND_RADIUS) ** 2
        upper = _apply_forces(upper, UPPER, (block[get_index(TORQUES)], 0.0, block[get_index(TORQUES + 1)]))
        lower = _apply_forces(
            lower, LOWER, (block[get_index(TORQUES + 2)], 0.0, block[get_index(TORQUES + 3)])
        )
        upper, lower = _substep(upper, lower)
        store(GOAL, goal)
        store_link(0, upper)
        store_link(LINK_SIZE, lower)


@inlined
def _substep(upper: Link, lower: Link) -> tuple[Link, Link]:
    joints, (elbow_bias, shoulder_bias) = _build_joints(upper, lower), _compute_bias_velocities(upper, lower)
    biased_upper, biased_lower = _solve_joints(joints, upper, lower, elbow_bias, shoulder_bias)
    # A second solve removes the bias velocity, which only corrects position error.
    no_bias = (0.0, 0.0, 0.0, 0.0)
    upper, lower = _solve_joints(joints, biased_upper, biased_lower, no_bias, no_bias)
    return _integrate(biased_upper, UPPER, upper), _integrate(biased_lower, LOWER, lower)


@inlined
def _get_long_axis(link: Link) -> Vector:
    return get_local_axes(link.rotation)[1]


@inlined
def _apply_inverse_inertia(torque: Vector, link: Link, link_index: int) -> Vector:
    inverse_transverse = 1 / TRANSVERSE_INERTIA[link_index]
    inverse_axial = 1 / AXIAL_INERTIA[link_index]
    axis = _get_long_axis(link)
    return add_scaled(
        scale_vector(inverse_transverse, torque),
        (inverse_axial - inverse_transverse) * dot(axis, torque),
        axis,
    )


@inlined
def _apply_forces(link: Link, link_index: int, torque: Vector) -> Link:
    """Applies gravity, motor torque, drag and the angular speed limit. Unity has no gyroscopic term."""
    omega = add_scaled(link.angular_velocity, DT, _apply_inverse_inertia(torque, link, link_index))
    omega = scale_vector(1 - ANGULAR_DRAG * DT, omega)
    omega = scale_vector(MAX_ANGULAR_SPEED / max(MAX_ANGULAR_SPEED, math.sqrt(dot(omega, omega))), omega)
    return Link(link.origin, link.rotation, omega, add_scaled(link.velocity, DT, (0.0, -GRAVITY, 0.0)))


@inlined
def _build_joints(upper: Link, lower: Link) -> Joints:
    """Both lever arms of a joint end at the parent's anchor."""

    def build_jacobian(lever_arm: Vector, angular_row: Vector) -> Vectors:
        x, y, z = lever_arm
        return (0.0, z, -y), (-z, 0.0, x), (y, -x, 0.0), angular_row

    def compute_response(jacobian: Vectors, link: Link, link_index: int) -> Vectors:
        return (
            _apply_inverse_inertia(jacobian[0], link, link_index),
            _apply_inverse_inertia(jacobian[1], link, link_index),
            _apply_inverse_inertia(jacobian[2], link, link_index),
            _apply_inverse_inertia(jacobian[3], link, link_index),
        )

    def build_linear_response(inverse_mass: float) -> Matrix:
        """The linear part of the map from impulses to constraint velocities."""
        return (
            (inverse_mass, 0.0, 0.0, 0.0),
            (0.0, inverse_mass, 0.0, 0.0),
            (0.0, 0.0, inverse_mass, 0.0),
            (0.0, 0.0, 0.0, 0.0),
        )

    upper_x, upper_axis, upper_z = get_local_axes(upper.rotation)
    lower_z = get_local_axes(lower.rotation)[2]
    elbow = add_scaled(upper.origin, HALF_LENGTH, upper_axis)
    lower_to_elbow = add_scaled(
        elbow, -1.0, add_scaled(lower.origin, CENTER_OF_MASS[LOWER], _get_long_axis(lower))
    )
    on_upper = build_jacobian(scale_vector(-HALF_LENGTH, upper_axis), cross(upper_x, lower_z))
    on_lower = build_jacobian(lower_to_elbow, cross(lower_z, upper_x))
    shoulder = build_jacobian(add_scaled(SHOULDER_POINT, -1.0, upper.origin), cross(upper_z, (1.0, 0.0, 0.0)))

    shoulder_response = compute_response(shoulder, upper, UPPER)
    elbow_response = add_pairwise_dots(
        build_linear_response(2.0), on_upper, compute_response(on_upper, upper, UPPER)
    )
    elbow_mass = invert(add_pairwise_dots(elbow_response, on_lower, compute_response(on_lower, lower, LOWER)))
    shoulder_mass = invert(add_pairwise_dots(build_linear_response(1.0), shoulder, shoulder_response))
    coupling = add_pairwise_dots(build_linear_response(-1.0), on_upper, shoulder_response)
    from_shoulder, from_elbow = matmul(elbow_mass, coupling), matmul(shoulder_mass, transpose(coupling))
    m = matmul(from_elbow, from_shoulder)
    m2 = matmul(m, m)
    powers = m, m2, matmul(m2, m2)
    return Joints(on_upper, on_lower, shoulder, elbow_mass, shoulder_mass, from_shoulder, from_elbow, powers)


@inlined
def _compute_bias_velocities(upper: Link, lower: Link) -> tuple[Vector4, Vector4]:
    """The velocities that would remove the elbow's and shoulder's position errors in one substep."""
    upper_x, upper_axis, upper_z = get_local_axes(upper.rotation)
    lower_z = get_local_axes(lower.rotation)[2]
    elbow = add_scaled(upper.origin, HALF_LENGTH, upper_axis)
    elbow_error = add_scaled(add_scaled(lower.origin, -HALF_LENGTH, _get_long_axis(lower)), -1.0, elbow)
    shoulder_error = add_scaled(
        add_scaled(upper.origin, -SHOULDER_TO_ORIGIN, upper_axis), -1.0, SHOULDER_POINT
    )
    return (
        (*scale_vector(-1 / DT, elbow_error), -dot(upper_x, lower_z) / DT),
        (*scale_vector(-1 / DT, shoulder_error), -upper_z[0] / DT),
    )


@inlined
def _solve_joints(
    joints: Joints, upper: Link, lower: Link, elbow_target: Vector4, shoulder_target: Vector4
) -> tuple[Link, Link]:
    """Twelve Gauss-Seidel sweeps toward the target velocities, elbow first. As in Unity, not converged."""
    relative_velocity = add_scaled(lower.velocity, -1.0, upper.velocity)
    velocity_error = add_scaled4(
        add_scaled4(elbow_target, -1.0, (*relative_velocity, 0.0)),
        -1.0,
        dot_each(joints.elbow_on_upper, upper.angular_velocity),
    )
    elbow_uncoupled = matvec(
        joints.elbow_mass,
        add_scaled4(velocity_error, -1.0, dot_each(joints.elbow_on_lower, lower.angular_velocity)),
    )
    velocity_error = add_scaled4(shoulder_target, -1.0, (*upper.velocity, 0.0))
    shoulder_uncoupled = matvec(
        joints.shoulder_mass,
        add_scaled4(velocity_error, -1.0, dot_each(joints.shoulder_on_upper, upper.angular_velocity)),
    )

    # A sweep maps the shoulder's impulses s to c + M s, so eleven give (1 + M + ... + M¹⁰) c.
    # That sum is 1 + M (1 + M) (1 + M² (1 + M²) (1 + M⁴)).
    c = add_scaled4(shoulder_uncoupled, -1.0, matvec(joints.shoulder_from_elbow, elbow_uncoupled))
    m, m2, m4 = joints.sweep_powers
    s = add_scaled4(c, 1.0, matvec(m4, c))
    s = add_scaled4(c, 1.0, matvec(m2, add_scaled4(s, 1.0, matvec(m2, s))))
    s = add_scaled4(c, 1.0, matvec(m, add_scaled4(s, 1.0, matvec(m, s))))
    elbow = add_scaled4(elbow_uncoupled, -1.0, matvec(joints.elbow_from_shoulder, s))
    shoulder = add_scaled4(shoulder_uncoupled, -1.0, matvec(joints.shoulder_from_elbow, elbow))

    angular_impulse = add_scaled(
        weighted_sum(joints.elbow_on_upper, elbow), 1.0, weighted_sum(joints.shoulder_on_upper, shoulder)
    )
    return (
        _apply_impulse(upper, UPPER, add_scaled(shoulder[:3], -1.0, elbow[:3]), angular_impulse),
        _apply_impulse(lower, LOWER, elbow[:3], weighted_sum(joints.elbow_on_lower, elbow)),
    )


@inlined
def _apply_impulse(link: Link, link_index: int, impulse: Vector, angular_impulse: Vector) -> Link:
    angular_velocity = add_scaled(
        link.angular_velocity, 1.0, _apply_inverse_inertia(angular_impulse, link, link_index)
    )
    return Link(link.origin, link.rotation, angular_velocity, add_scaled(link.velocity, 1.0, impulse))


@inlined
def _integrate(link: Link, link_index: int, solved: Link) -> Link:
    """Integrates the pose with the velocities of `link`, and takes the new velocities from `solved`."""
    center = add_scaled(
        add_scaled(link.origin, CENTER_OF_MASS[link_index], _get_long_axis(link)), DT, link.velocity
    )
    rotation = rotate_quaternion(link.rotation, scale_vector(DT, link.angular_velocity))
    origin = add_scaled(center, -CENTER_OF_MASS[link_index], get_local_axes(rotation)[1])
    return Link(origin, rotation, solved.angular_velocity, solved.velocity)
