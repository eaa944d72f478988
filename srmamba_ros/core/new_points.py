"""The kept rays of a dense image as points of the output, each tied to the returns beside it."""

import numpy as np
from numpy.typing import NDArray

from srmamba_ros.core.cloud.fields import FACTOR, Points
from srmamba_ros.core.cloud.merge import NewPoints, dense_ring
from srmamba_ros.core.image.dense import DenseImage, Floats, Mask
from srmamba_ros.core.image.projection import Compensation, Projection, compensate_sources
from srmamba_ros.core.jit import jit
from srmamba_ros.core.source import Source


def new_points(
    dense: DenseImage,
    keep: Mask,
    intensity: Floats | None,
    records: Points,
    projection: Projection,
    source: Source,
    window: Compensation,
) -> NewPoints:
    """`keep` and `intensity` are (4H, W). The latter is NaN but for remembered returns."""
    calibration, columns = source.calibration, keep.shape[1]
    sources = compensate_sources(projection.image.range_m, projection.source, window).numpy()
    # Each new ring starts where the sweep does, and turns the same way.
    start = int(projection.pixel[projection.fits.byte().argmax()])
    order = (start + (-1 if calibration.clockwise else 1) * np.arange(columns)) % columns
    # The dense sensor may end before the third beam above the top measured one.
    pixel, row, extends, beside = _kept_rays(dense, keep[: source.dense.beams], sources, order)

    above = np.arange(FACTOR) * (-1 if source.from_top else 1)
    rings = (dense_ring(source.rings, source.from_top)[:, None] + above).ravel()
    xyz, pose = dense.xyz.reshape(3, -1).take(pixel, axis=1), calibration.sensor.pose
    fields = [(field.name, field(xyz)) for field in source.restated]
    if intensity is not None and source.layout.has_intensity:
        own = intensity.take(pixel)
        fields.append(("intensity", np.where(np.isnan(own), records["intensity"][extends], own)))
    if not np.array_equal(pose, np.eye(4)):
        xyz = np.einsum("ij,jn->in", pose[:3, :3], xyz) + pose[:3, 3:]
    return NewPoints(xyz, rings[row], dense.confidence.take(pixel), extends, beside, fields)


@jit
def _kept_rays(
    dense: DenseImage, keep: Mask, sources: NDArray[np.int64], order: NDArray[np.int64]
) -> NDArray[np.int64]:
    """(4, P): each one's flat pixel and row, the return that it extends, and its column's."""
    found, count, top = np.empty((4, keep.size), np.int64), 0, len(sources) - 1
    for row in range(len(keep)):
        gap = row // FACTOR
        for column in order[: len(order) if row % FACTOR else 0]:
            if keep[row, column]:
                below, above = sources[gap, column], sources[min(gap + 1, top), column]
                found[0, count], found[1, count] = row * keep.shape[1] + column, row
                found[2, count] = above if dense.from_above[row, column] else below
                found[3, count] = below if dense.range_m[FACTOR * gap, column] else above
                count += 1
    return found[:, :count]
