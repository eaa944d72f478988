"""The compiled ray caster.

Every solid is the cube [−1, 1]³ cut by a quadric a·x² + b·y² + c·z² + d·z ≤ 1, then scaled, turned
and moved, so one routine intersects boxes, cylinders, ellipsoids and cones. Solids are binned by
azimuth, nearest first, and a ray tries only those of its own bin that span its elevation.
"""

import math
from functools import partial

import numpy as np
from numpy.typing import NDArray

from srmamba_ros.core.jit import jit

Floats = NDArray[np.float64]
Vector = tuple[float, float, float]

# Columns of the table of solids. The first three are the centre, the last seven a Material.
HALF, YAW, PITCH, ROLL, QUADRIC = 3, 6, 7, 8, 9
REFLECTIVITY, GLOSS, OPACITY, DENSITY, ROUGHNESS, BAR_PITCH, BAR_SHARE, COLUMNS = range(13, 21)

_BINS = 512
_LATTICE = np.random.default_rng(0).random((16, 16, 16))
_inlined = partial(jit, inline="always")


@jit
def _blotches(x: float, y: float, z: float) -> float:
    """Smooth noise in [0, 1] with features one unit across."""
    i, j, k = math.floor(x), math.floor(y), math.floor(z)
    total = 0.0
    for a in range(2):
        for b in range(2):
            for c in range(2):
                weight = abs((1 - a - x + i) * (1 - b - y + j) * (1 - c - z + k))
                total += weight * _LATTICE[(i + a) & 15, (j + b) & 15, (k + c) & 15]
    return total


@jit
def _chance(key: int) -> float:
    """A uniform number in (0, 1] that depends only on `key`, so that casts repeat exactly."""
    bits = np.uint64(key)
    for _ in range(3):
        bits = (bits ^ (bits >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15)
    return (float(bits >> np.uint64(11)) + 1) / 2.0**53


@_inlined
def ground_height(heights: Floats, cell_m: float, x: float, y: float) -> float:
    """Bilinear height of a square map that repeats without end. Its side is a power of two."""
    u, v, mask = x / cell_m, y / cell_m, len(heights) - 1
    i, j = math.floor(u), math.floor(v)
    u, v = u - i, v - j
    near = heights[i & mask, j & mask] * (1 - v) + heights[i & mask, (j + 1) & mask] * v
    far = heights[(i + 1) & mask, j & mask] * (1 - v) + heights[(i + 1) & mask, (j + 1) & mask] * v
    return near * (1 - u) + far * u


@jit
def locate(solids: Floats, eye: Floats, margin_m: float) -> tuple[Floats, Floats]:
    """Each solid's axes (S, 3, 3), and its bounds (S, 5) as seen from within `margin_m` of `eye`.

    The bounds are the least distance, the span of sin(elevation), and the span of azimuth.
    """
    axes, bounds = np.empty((len(solids), 3, 3)), np.empty((len(solids), 5))
    for s in range(len(solids)):
        solid, frame = solids[s], axes[s]
        cy, cp, cr = math.cos(solid[YAW]), math.cos(solid[PITCH]), math.cos(solid[ROLL])
        sy, sp, sr = math.sin(solid[YAW]), math.sin(solid[PITCH]), math.sin(solid[ROLL])
        frame[0] = cy * cp, sy * cp, -sp
        frame[1] = cy * sp * sr - sy * cr, sy * sp * sr + cy * cr, cp * sr
        frame[2] = cy * sp * cr + sy * sr, sy * sp * cr - cy * sr, cp * cr
        x, y, z = solid[0] - eye[0], solid[1] - eye[1], solid[2] - eye[2]
        near = far = rise = 0.0
        for k in range(3):
            offset = abs(frame[k, 0] * x + frame[k, 1] * y + frame[k, 2] * z)
            half = solid[HALF + k] + margin_m
            near += max(offset - half, 0.0) ** 2
            far += (offset + half) ** 2
            rise += half * abs(frame[k, 2])
        near, far = max(math.sqrt(near), 1e-9), math.sqrt(far)
        left = right = 0.0
        for corner in range(8):
            u, v = x, y
            for k in range(3):
                half = (solid[HALF + k] + margin_m) * (1 if corner >> k & 1 else -1)
                u, v = u + half * frame[k, 0], v + half * frame[k, 1]
            turn = math.atan2(x * v - y * u, x * u + y * v)
            left, right = max(left, turn), min(right, turn)
        if left - right >= math.pi or x == y == 0:
            left, right = math.pi, -math.pi
        low = (z - rise) / (near if z < rise else far)
        high = (z + rise) / (near if z > -rise else far)
        bounds[s] = near, low, high, math.atan2(y, x) + right, math.atan2(y, x) + left
    return axes, bounds


@_inlined
def _span(solids: Floats, axes: Floats, s: int, o: Vector, d: Vector) -> tuple[float, ...]:
    """Where a ray enters and leaves solid s, and its cosine of incidence and local x on entry."""
    x, y, z = o[0] - solids[s, 0], o[1] - solids[s, 1], o[2] - solids[s, 2]
    enter, leave, cosine, along_m = -np.inf, np.inf, 0.0, 0.0
    a, b, c = 0.0, 0.0, -1.0
    for k in range(3):
        half, weight = solids[s, HALF + k], solids[s, QUADRIC + k]
        p = (axes[s, k, 0] * x + axes[s, k, 1] * y + axes[s, k, 2] * z) / half
        v = (axes[s, k, 0] * d[0] + axes[s, k, 1] * d[1] + axes[s, k, 2] * d[2]) / half
        middle, reach = -p / (v + 1e-30), 1 / abs(v + 1e-30)
        if middle - reach > enter:
            enter, cosine = middle - reach, abs(v) * half
        leave = min(leave, middle + reach)
        a, b, c = a + weight * v * v, b + weight * p * v, c + weight * p * p
        if k == 2:
            b, c = b + solids[s, QUADRIC + 3] * v / 2, c + solids[s, QUADRIC + 3] * p
    if enter < leave and (a > 0 or b != 0 or c > 0):
        a = max(a, 1e-9)
        root = math.sqrt(max(b * b - a * c, 0.0))
        leave = min(leave, (root - b) / a)
        if (-root - b) / a > enter:
            enter, cosine = (-root - b) / a, -root
    if enter < leave:
        x, y, z = x + enter * d[0], y + enter * d[1], z + enter * d[2]
        along_m = axes[s, 0, 0] * x + axes[s, 0, 1] * y + axes[s, 0, 2] * z
        if cosine < 0:
            gradient = 0.0
            for k in range(3):
                half = solids[s, HALF + k]
                p = (axes[s, k, 0] * x + axes[s, k, 1] * y + axes[s, k, 2] * z) / half
                slope = solids[s, QUADRIC + k] * p + (solids[s, QUADRIC + 3] / 2 if k == 2 else 0)
                gradient += (slope / half) ** 2
            cosine = -cosine / math.sqrt(gradient)
    return enter, leave, cosine, along_m


@jit
def _through_leaves(o: Vector, d: Vector, t: float, end: float, density: float, key: int) -> float:
    """Where clumped leaves stop a ray between t and `end`, by Woodcock tracking."""
    for step in range(0, 128, 2):
        t -= math.log(_chance(key + step)) / (2 * density)
        if t >= end:
            break
        clump = _blotches(1.7 * (o[0] + t * d[0]), 1.7 * (o[1] + t * d[1]), 2.3 * (o[2] + t * d[2]))
        if _chance(key + step + 1) < 4 * (clump - 0.4):
            return t
    return np.inf


@_inlined
def _to_ground(
    heights: Floats, ground: Floats, o: Vector, d: Vector, end: float
) -> tuple[float, float]:
    """Range and cosine of incidence at the terrain, by steps that cannot cross its top slope."""
    cell_m, grade_x, grade_y, top_slope = ground[0], ground[1], ground[2], ground[3]
    z, climb = o[2] - grade_x * o[0] - grade_y * o[1], d[2] - grade_x * d[0] - grade_y * d[1]
    t, gap = 0.0, z - ground_height(heights, cell_m, o[0], o[1])
    while gap > 0 and climb < top_slope and t < end:
        above, above_gap = t, gap
        t = min(t + max(gap / (top_slope - climb), 0.05 + 0.02 * t), end)
        gap = z + t * climb - ground_height(heights, cell_m, o[0] + t * d[0], o[1] + t * d[1])
        if gap <= 0:
            descent = (above_gap - gap) / (t - above)
            return t + gap / descent, min(descent, 1.0)
    return np.inf, 0.0


@jit
def cast_rays(
    solids: Floats,
    heights: Floats,
    ground: Floats,
    origins: Floats,
    directions: Floats,
    eye: Floats,
    margin_m: float,
    max_range_m: float,
    seed: int,
) -> Floats:
    """Range (infinite for a miss), cosine of incidence, reflectivity and gloss, as (4, N).

    `origins` (N, 3) lie within `margin_m` of `eye`, and `directions` (N, 3) are unit vectors.
    `ground` is the terrain's cell size, x and y grade, top slope, grass height and reflectivity.
    """
    axes, bounds = locate(solids, eye, margin_m)
    members, counts = np.empty((_BINS, len(solids)), np.int32), np.zeros(_BINS, np.int32)
    per_rad = _BINS / (2 * math.pi)
    for s in np.argsort(bounds[:, 0]):
        first, last = math.floor(bounds[s, 3] * per_rad), math.floor(bounds[s, 4] * per_rad)
        for sector in range(first, min(last + 1, first + _BINS)):
            members[sector % _BINS, counts[sector % _BINS]] = s
            counts[sector % _BINS] += 1

    hits = np.zeros((4, len(origins)))
    for ray in range(len(origins)):
        o = origins[ray, 0], origins[ray, 1], origins[ray, 2]
        d = directions[ray, 0], directions[ray, 1], directions[ray, 2]
        sector = math.floor(math.atan2(d[1], d[0]) * per_rad) % _BINS
        ray_key = (seed << 44) ^ (ray << 22)
        ground_m, incidence = _to_ground(heights, ground, o, d, max_range_m)
        best, nearest = min(ground_m, max_range_m), -1
        for member in range(counts[sector]):
            s = members[sector, member]
            if bounds[s, 0] > best:
                break
            if not bounds[s, 1] <= d[2] <= bounds[s, 2]:
                continue
            t, leave, cosine, along_m = _span(solids, axes, s, o, d)
            if t >= min(leave, best) or leave <= 0:
                continue
            key, opacity, pitch_m = ray_key + (s << 7), solids[s, OPACITY], solids[s, BAR_PITCH]
            if solids[s, DENSITY] > 0:
                t = _through_leaves(o, d, max(t, 0.0), min(leave, best), solids[s, DENSITY], key)
                cosine = _chance(key - 1)
            elif pitch_m > 0 and along_m / pitch_m % 1 > solids[s, BAR_SHARE]:
                continue
            elif opacity < 1:
                luck = _chance(key)
                if solids[s, GLOSS] > 0:  # A pane stops rays in patches, a mesh one by one.
                    luck = 0.15 * luck + 0.85 * _blotches(2 * along_m, s, 2 * (o[2] + t * d[2]))
                if luck > opacity * cosine ** solids[s, GLOSS]:
                    continue
            if 0 < t < best:
                best, nearest, incidence = t, s, cosine
        if nearest < 0 and ground_m > max_range_m:
            hits[0, ray] = np.inf
            continue

        x, y, z = o[0] + best * d[0], o[1] + best * d[1], o[2] + best * d[2]
        if nearest < 0:
            patch = _blotches(0.4 * x, 0.4 * y, 0.5)
            reflectivity, gloss = ground[5] * (0.4 + 1.2 * patch), 0.5
            if ground[4] > 0 and patch > 0.4:
                blade_m = ground[4] * 4 * (patch - 0.4) * _chance(ray_key - 1) ** 2
                best -= min(blade_m / max(incidence, 0.02), 0.2 * best)
                incidence = max(incidence, 0.3)
        else:
            reflectivity, gloss = solids[nearest, REFLECTIVITY], solids[nearest, GLOSS]
            if solids[nearest, ROUGHNESS] > 0:
                bump_m = solids[nearest, ROUGHNESS] * 3 * (_blotches(4 * x, 4 * y, 4 * z) - 0.5)
                best = max(best + bump_m / max(incidence, 0.15), 0.5 * best)
        hits[0, ray], hits[1, ray] = best, incidence
        hits[2, ray], hits[3, ray] = reflectivity, gloss
    return hits
