"""Reacher's step as `docs/reacher.md` describes it: one arm at a time, with every solver sweep computed.

The functions run as plain Python, and also under `numba.njit`, which is how the benchmark times them.
"""

import math

import numpy as np
from numba.extending import register_jitable

from lit_rl.envs.reacher import physics
from lit_rl.envs.reacher.physics import ANGULAR_VELOCITY, DT, GOAL, LINK_SIZE, LOWER, ORIGIN, UPPER, VELOCITY

SWEEPS = 12
ELBOW, SHOULDER = 0, 4  # the first of each joint's four rows


@register_jitable
def scale_vector(factor, a):
    return factor * a[0], factor * a[1], factor * a[2]


@register_jitable
def add_scaled(a, factor, b):
    return a[0] + factor * b[0], a[1] + factor * b[1], a[2] + factor * b[2]


@register_jitable
def dot(a, b):
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@register_jitable
def cross(a, b):
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@register_jitable
def rotate_vector(quaternion, vector):
    cross_product = cross(quaternion, vector)
    return add_scaled(
        add_scaled(vector, 2 * quaternion[3], cross_product), 2.0, cross(quaternion, cross_product)
    )


@register_jitable
def get_local_axes(q):
    return (
        rotate_vector(q, (1.0, 0.0, 0.0)),
        rotate_vector(q, (0.0, 1.0, 0.0)),
        rotate_vector(q, (0.0, 0.0, 1.0)),
    )


@register_jitable
def rotate_quaternion(q, rotation_vector):
    angle = max(math.sqrt(dot(rotation_vector, rotation_vector)), 1e-30)
    delta, w = scale_vector(math.sin(angle / 2) / angle, rotation_vector), math.cos(angle / 2)
    x, y, z = add_scaled(add_scaled(cross(delta, q), w, q), q[3], delta)
    return x, y, z, w * q[3] - dot(delta, q)


@register_jitable
def load(array, start):
    return array[start], array[start + 1], array[start + 2]


@register_jitable
def store(array, start, values):
    for offset in range(len(values)):
        array[start + offset] = values[offset]


@register_jitable
def load_rotation(arm, link):
    start = link * LINK_SIZE + physics.ROTATION
    return arm[start], arm[start + 1], arm[start + 2], arm[start + 3]


@register_jitable
def apply_inverse_inertia(torque, link, axis):
    inverse_transverse, inverse_axial = 1 / physics.TRANSVERSE_INERTIA[link], 1 / physics.AXIAL_INERTIA[link]
    return add_scaled(
        scale_vector(inverse_transverse, torque),
        (inverse_axial - inverse_transverse) * dot(axis, torque),
        axis,
    )


@register_jitable
def apply_forces(arm, action, velocities):
    for link in range(2):
        start, axis = link * LINK_SIZE, get_local_axes(load_rotation(arm, link))[1]
        torque = physics.TORQUE * action[2 * link], 0.0, physics.TORQUE * action[2 * link + 1]
        angular_velocity = add_scaled(
            load(arm, start + ANGULAR_VELOCITY), DT, apply_inverse_inertia(torque, link, axis)
        )
        angular_velocity = scale_vector(1 - physics.ANGULAR_DRAG * DT, angular_velocity)
        angular_velocity = scale_vector(
            physics.MAX_ANGULAR_SPEED
            / max(physics.MAX_ANGULAR_SPEED, math.sqrt(dot(angular_velocity, angular_velocity))),
            angular_velocity,
        )
        store(velocities, 6 * link, add_scaled(load(arm, start + VELOCITY), DT, (0.0, -physics.GRAVITY, 0.0)))
        store(velocities, 6 * link + 3, angular_velocity)


@register_jitable
def build_joints(arm, jacobian, responses, targets):
    upper_x, upper_axis, upper_z = get_local_axes(load_rotation(arm, UPPER))
    _, lower_axis, lower_z = get_local_axes(load_rotation(arm, LOWER))
    upper, lower = load(arm, ORIGIN), load(arm, LINK_SIZE + ORIGIN)
    elbow = add_scaled(upper, physics.HALF_LENGTH, upper_axis)
    lower_to_elbow = add_scaled(elbow, -1.0, add_scaled(lower, physics.CENTER_OF_MASS[LOWER], lower_axis))
    for k in range(3):
        unit = 1.0 * (k == 0), 1.0 * (k == 1), 1.0 * (k == 2)
        jacobian[ELBOW + k, k], jacobian[ELBOW + k, 6 + k], jacobian[SHOULDER + k, k] = -1.0, 1.0, 1.0
        store(jacobian[ELBOW + k], 3, cross(unit, scale_vector(physics.HALF_LENGTH, upper_axis)))
        store(jacobian[ELBOW + k], 9, cross(lower_to_elbow, unit))
        store(jacobian[SHOULDER + k], 3, cross(add_scaled(physics.SHOULDER_POINT, -1.0, upper), unit))
    store(jacobian[ELBOW + 3], 3, cross(upper_x, lower_z))
    store(jacobian[ELBOW + 3], 9, cross(lower_z, upper_x))
    store(jacobian[SHOULDER + 3], 3, cross(upper_z, (1.0, 0.0, 0.0)))
    for row in range(8):
        for link, axis in ((UPPER, upper_axis), (LOWER, lower_axis)):
            store(responses[row], 6 * link, load(jacobian[row], 6 * link))
            store(
                responses[row],
                6 * link + 3,
                apply_inverse_inertia(load(jacobian[row], 6 * link + 3), link, axis),
            )
    elbow_error = add_scaled(add_scaled(lower, -physics.HALF_LENGTH, lower_axis), -1.0, elbow)
    shoulder_error = add_scaled(
        add_scaled(upper, -physics.SHOULDER_TO_ORIGIN, upper_axis), -1.0, physics.SHOULDER_POINT
    )
    store(targets, ELBOW, scale_vector(-1 / DT, elbow_error))
    store(targets, SHOULDER, scale_vector(-1 / DT, shoulder_error))
    targets[ELBOW + 3], targets[SHOULDER + 3] = -dot(upper_x, lower_z) / DT, -upper_z[0] / DT


@register_jitable
def invert_joints(jacobian, responses, inverses):
    """Each joint's 4 x 4 response matrix, inverted in place by Gauss-Jordan steps."""
    for joint in (ELBOW, SHOULDER):
        for i in range(joint, joint + 4):
            for j in range(4):
                total = 0.0
                for k in range(12):
                    total += jacobian[i, k] * responses[joint + j, k]
                inverses[i, j] = total
        for pivot in range(4):
            inverse, inverses[joint + pivot, pivot] = 1 / inverses[joint + pivot, pivot], 1.0
            for j in range(4):
                inverses[joint + pivot, j] *= inverse
            for i in range(joint, joint + 4):
                if i != joint + pivot:
                    factor, inverses[i, pivot] = inverses[i, pivot], 0.0
                    for j in range(4):
                        inverses[i, j] -= factor * inverses[joint + pivot, j]


@register_jitable
def solve_joints(jacobian, responses, inverses, targets, velocities, velocity_errors):
    for _ in range(SWEEPS):
        for joint in (ELBOW, SHOULDER):
            for j in range(4):
                row_velocity = 0.0
                for k in range(12):
                    row_velocity += jacobian[joint + j, k] * velocities[k]
                velocity_errors[j] = targets[joint + j] - row_velocity
            for i in range(joint, joint + 4):
                impulse = 0.0
                for j in range(4):
                    impulse += inverses[i, j] * velocity_errors[j]
                for k in range(12):
                    velocities[k] += impulse * responses[i, k]


@register_jitable
def integrate(arm, velocities):
    for link in range(2):
        start, before, offset = link * LINK_SIZE, load_rotation(arm, link), physics.CENTER_OF_MASS[link]
        center = add_scaled(load(arm, start + ORIGIN), offset, get_local_axes(before)[1])
        center = add_scaled(center, DT, load(velocities, 6 * link))
        after = rotate_quaternion(before, scale_vector(DT, load(velocities, 6 * link + 3)))
        store(arm, start + ORIGIN, add_scaled(center, -offset, get_local_axes(after)[1]))
        store(arm, start + physics.ROTATION, after)


def step_arms(arms, actions, goal_radius):
    rewards, velocity_errors, velocities = np.zeros(len(arms)), np.zeros(4), np.zeros(12)
    jacobian, responses, inverses = np.zeros((8, 12)), np.zeros((8, 12)), np.zeros((8, 4))
    bias, no_bias = np.zeros(8), np.zeros(8)
    for index, arm in enumerate(arms):
        angle = math.radians(arm[physics.GOAL_SPEED])
        sine, cosine = math.sin(angle), math.cos(angle)
        for _ in range(physics.SUBSTEPS):
            x, y, z = load(arm, GOAL)
            store(arm, GOAL, (x * cosine + z * sine, y, z * cosine - x * sine))
            lower_axis = get_local_axes(load_rotation(arm, LOWER))[1]
            hand = add_scaled(load(arm, LINK_SIZE + ORIGIN), physics.HALF_LENGTH, lower_axis)
            goal_offset = add_scaled(hand, -1.0, load(arm, GOAL))
            rewards[index] += physics.REWARD * (
                dot(goal_offset, goal_offset) < (goal_radius + physics.HAND_RADIUS) ** 2
            )
            apply_forces(arm, actions[index], velocities)
            build_joints(arm, jacobian, responses, bias)
            invert_joints(jacobian, responses, inverses)
            solve_joints(jacobian, responses, inverses, bias, velocities, velocity_errors)
            integrate(arm, velocities)
            solve_joints(jacobian, responses, inverses, no_bias, velocities, velocity_errors)
            for link in range(2):
                store(arm, link * LINK_SIZE + VELOCITY, load(velocities, 6 * link))
                store(arm, link * LINK_SIZE + ANGULAR_VELOCITY, load(velocities, 6 * link + 3))
    return rewards
