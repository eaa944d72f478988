"""Poses, their twists, and motions made of them."""

import math

import numpy as np

from srmamba_ros.core.memory.geometry import Doubles, Motion

LEVER_M = 5.0


def rigid(pose: Doubles, travel_m: float = 0.0) -> Motion:
    """With no warp but the travel during one sweep."""
    return Motion(np.ascontiguousarray(pose, np.float64), np.array([0.0] * 7 + [travel_m]))


def travel_m(step: Motion) -> float:
    """During one sweep. No sweep is bent by more than its step, which keeps this from drifting."""
    step_m = distance_m(step.pose)
    return min(max(step.warp[7], -step_m), step_m)


def distance_m(pose: Doubles) -> float:
    return math.hypot(*pose[:3, 3])


def displacement_m(pose: Doubles) -> float:
    """The most that a pose moves a point `LEVER_M` away."""
    cosine = (pose[0, 0] + pose[1, 1] + pose[2, 2] - 1) / 2
    return distance_m(pose) + LEVER_M * math.acos(min(max(cosine, -1), 1))


def pose_of(twist: Doubles) -> Doubles:
    """(4, 4) from (6,): a rotation vector, then a translation. This is Rodrigues' formula."""
    x, y, z, *shift = twist.tolist()
    angle = max(math.hypot(x, y, z), 1e-9)
    sine, versine = math.sin(angle) / angle, (1 - math.cos(angle)) / angle**2
    skew = np.array([[0, -z, y, 0], [z, 0, -x, 0], [-y, x, 0, 0], [0, 0, 0, 0]])
    pose = np.eye(4) + sine * skew + versine * skew @ skew
    pose[:3, 3] = shift
    return pose


def twist_of(pose: Doubles) -> Doubles:
    """The inverse of `pose_of`, for rotations of a few degrees."""
    skew = (pose[:3, :3] - pose[:3, :3].T) / 2
    return np.array([skew[2, 1], skew[0, 2], skew[1, 0], *pose[:3, 3]])
