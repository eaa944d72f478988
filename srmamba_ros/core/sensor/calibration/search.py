"""Finds the beams that a sweep's returns lie on, or says why there are none.

A cloud straight from a driver lies on its cones exactly, and is tried as that first. One that is
motion-compensated, or moved a little, only lies near them.
"""

import numpy as np

from srmamba_ros.core.cloud.limits import MAX_BEAMS, MIN_BEAMS
from srmamba_ros.core.errors import CalibrationError
from srmamba_ros.core.sensor.beams import Sensor
from srmamba_ros.core.sensor.calibration import checks
from srmamba_ros.core.sensor.calibration.cones import (
    MIN_BEAM_RETURNS,
    Cones,
    Indices,
    Returns,
    fit_cones,
    groups,
)
from srmamba_ros.core.sensor.calibration.hough import (
    MAX_WANDER_GAPS,
    find_exact_cones,
    find_loose_cones,
    has_split_beam,
    is_raised,
)
from srmamba_ros.core.sensor.calibration.motion import find_path
from srmamba_ros.core.sensor.calibration.numbering import number_all, stride

# Wide cells hold a beam that sways, and narrow ones part beams that see only the ground.
_LOOSE_WIDTHS_RAD = np.radians([0.25, 0.1, 0.05, 0.03])
_MAX_ASTRAY = 0.2  # More, and too few returns would lie on their cones for a sweep to be densified.
_GIVE_POSE = (
    "If it was moved out of the sensor's frame, as into base_link, give the sensor's pose: `pose` "
    "in a profile, or the node's `sensor_frame`."
)
_NOT_RINGS = (
    f"The cloud is not made of rings about its frame's z axis. {_GIVE_POSE} Otherwise use the "
    "cloud of one spinning LiDAR, before any voxel filter or merging, and best before motion "
    "compensation. A Livox or a depth camera has no rings."
)


def find_beams(returns: Returns) -> tuple[Returns, Cones, Indices | None]:
    """The returns that can be trusted, their cones, and each cone's ring value if it has one."""
    far = returns[returns.are_beyond_body]
    rings_are_sound = False
    for trusted, lie_right in ((returns, checks.lie_on_cones), (far, checks.lie_near_cones)):
        if _has_rings(trusted):
            cones, rings = fit_cones(trusted, trusted.ring)
            if checks.is_table(cones):
                trusted, beam = _by_ring(trusted, rings, np.arange(len(rings)))
                rings_are_sound = checks.are_single_lines(trusted, cones, beam)
                if rings_are_sound and lie_right(trusted, cones, beam):
                    return trusted, cones, rings
    cones = find_exact_cones(returns)
    if len(cones) and checks.lie_on_cones(returns, cones, cones.nearest(returns)):
        if len(cones) >= MIN_BEAMS and has_split_beam(returns, cones):
            return *_find_moved_beams(returns), None
        if checks.is_table(cones):
            return returns, cones, None
        raise CalibrationError(
            "All returns lie on one beam, and new beams go between measured ones. "
            "Use a sensor with several beams, and uncover it."
        )
    if rings_are_sound or (len(far) and is_raised(far)):
        raise CalibrationError(_NOT_RINGS)
    return *_find_moved_beams(returns), None


def _find_moved_beams(returns: Returns) -> tuple[Returns, Cones]:
    """The returns as the sensor saw them, and their cones, in a cloud with no ring field.

    Sought in the cloud as it stands, a beam that has wandered far would be counted twice.
    """
    path = find_path(returns)
    seen, is_sure = path.undo(returns)
    is_trusted = is_sure & seen.are_beyond_body
    trusted = seen[is_trusted]
    for width_rad in _LOOSE_WIDTHS_RAD:
        cones = find_loose_cones(trusted, width_rad)
        if checks.is_table(cones):
            beam = cones.nearest(trusted)
            if checks.are_sharp(trusted, cones, beam) and _fit_labelled(trusted, cones, beam):
                break
    else:
        raise CalibrationError(_NOT_RINGS)
    # Sweeps are projected as they stand, each return on to its nearest cone.
    astray = np.mean(cones.nearest(returns[is_trusted]) != beam)
    if astray > _MAX_ASTRAY:
        raise CalibrationError(
            f"The sensor was up to {path.reach_m:.1f} m from the cloud's origin, which puts "
            f"{astray:.0%} of the returns nearer another beam than their own. {_GIVE_POSE} If it "
            "was motion-compensated, keep its ring field, or upsample it first."
        )
    return trusted, _with_near_beams(cones, seen[is_sure & ~is_trusted])


def _with_near_beams(cones: Cones, near: Returns) -> Cones:
    """`cones`, and any beams below or above them that see only what is near, such as the floor."""
    beam = cones.nearest(near)
    outside = near[np.abs(cones.stray_rad(near, beam)) > MAX_WANDER_GAPS * cones.gap_rad[beam]]
    more = find_exact_cones(outside)
    both = Cones(np.append(cones.slope, more.slope), np.append(cones.height_m, more.height_m))
    both = both[np.argsort(both.slope)]
    return both if len(more) and checks.lie_on_cones(near, both, both.nearest(near)) else cones


def fit_profile(returns: Returns, profile: Sensor) -> tuple[Returns, Indices | None]:
    """The returns that can be trusted, and the ring value of each of the profile's beams."""
    cones = Cones.of(profile)
    for trusted in (returns, returns[returns.are_beyond_body]):
        if _has_rings(trusted) and (placed := _place_rings(trusted, cones)):
            index, rings = placed
            trusted, beam = _by_ring(trusted, rings, index)
            if _fit_labelled(trusted, cones, beam) and _are_centred(trusted, cones, beam):
                return trusted, number_all(index, rings, len(cones))
    for trusted in (returns, returns[returns.are_beyond_body]):
        if _fit_unlabelled(trusted, cones):
            return trusted, None
    trusted, seen, _ = find_beams(returns)
    if _fit_unlabelled(trusted, cones):  # Now that any motion is undone.
        return trusted, None
    if profile.is_thinned:
        raise CalibrationError(
            f"The cloud does not fit beams 0, 4, 8, … of the target {profile.name!r}, which are "
            f"{_span(cones)}: it shows {_span(seen)}. Leave the target out, and the new beams are "
            "spaced evenly."
        )
    raise CalibrationError(
        f"The cloud does not fit the profile {profile.name!r}, which has {_span(cones)}: it shows "
        f"{_span(seen)}. Leave the sensor out to calibrate from the cloud."
    )


def _span(cones: Cones) -> str:
    bottom, top = np.degrees(cones.elevation_rad[[0, -1]])
    return f"{len(cones)} beams from {bottom:.1f}° to {top:.1f}°"


def _has_rings(returns: Returns) -> bool:
    return MIN_BEAMS <= int(np.count_nonzero(np.bincount(returns.ring))) <= MAX_BEAMS


def _by_ring(returns: Returns, rings: Indices, index: Indices) -> tuple[Returns, Indices]:
    """The returns of these rings and their beams, where `rings[i]` is beam `index[i]`."""
    beam_of_ring = np.full(returns.ring.max() + 1, -1)
    beam_of_ring[rings] = index
    beam = beam_of_ring[returns.ring]
    return returns[beam >= 0], beam[beam >= 0]


def _place_rings(returns: Returns, cones: Cones) -> tuple[Indices, Indices] | None:
    """The beams that have returns, from the bottom, and their ring values."""
    members = [own for own in groups(returns.ring) if len(own) >= MIN_BEAM_RETURNS]
    if len(members) < MIN_BEAMS:
        return None
    nearest = cones.nearest(returns)
    rings = returns.ring[[own[0] for own in members]]
    index = np.array([np.bincount(nearest[own]).argmax() for own in members])
    # Motion can carry a ring on to its neighbour's cone, so the order that most rings keep wins.
    for counted in (rings // stride(rings), -(rings // stride(rings))):
        offsets, votes = np.unique(index - counted, return_counts=True)
        if votes.max() > max(len(rings) / 2, 2):
            index = counted + offsets[votes.argmax()]
    order = np.argsort(index)
    distinct = np.diff(index[order], prepend=-1, append=len(cones)).min() > 0
    return (index[order], rings[order]) if distinct else None


def _fit_labelled(returns: Returns, cones: Cones, beam: Indices) -> bool:
    return checks.lie_near_cones(returns, cones, beam) and checks.are_single_lines(
        returns, cones, beam
    )


def _fit_unlabelled(returns: Returns, cones: Cones) -> bool:
    beam = cones.nearest(returns)
    fits = (checks.leave_gaps, _fit_labelled, _are_centred)
    return len(returns) > 0 and all(fit(returns, cones, beam) for fit in fits)


def _are_centred(returns: Returns, cones: Cones, beam: Indices) -> bool:
    """Whether a profile has the sweep's own elevations, and no beams between them."""
    seen, index = fit_cones(returns, beam)
    if len(index) < MIN_BEAMS or np.abs(np.diff(index)).min() > 1:
        return False
    stray = cones.stray_rad(returns, beam)
    at_returns = np.array([np.median(stray[beam == each]) for each in index])
    error = np.minimum(np.abs(at_returns), np.abs(seen.elevation_rad - cones.elevation_rad[index]))
    return bool(np.mean(error < cones.gap_rad[index] / 4) > 0.7)
