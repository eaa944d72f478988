"""How near a densified cloud comes to what the dense sensor measured."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from srmamba_ros.core.cloud.fields import FACTOR, norm
from srmamba_ros.evaluation.ground import Ground
from srmamba_ros.evaluation.neighbours import Tree

Xyz = NDArray[np.float32]
Floats = NDArray[np.floating]
Mask = NDArray[np.bool_]
Sums = dict[str, Floats]

VOXEL_M = 0.1
GHOST_M = 0.3
COVERED_M = 0.15
HANGING_M = 0.1
"""Under the height of a kerb, which `GHOST_M` would pass."""
BAND_M = 10
BANDS = 9
"""The last band has no far end."""
MIN_BAND_POINTS = 100
"""With fewer, a band's score is chance."""
OF_RETURNS = (
    *("density", "coverage", "off_surface", "ghosts", "see_through", "hanging"),
    *("object_density", "object_coverage", "object_off_surface", "object_ghosts"),
)


class Output(NamedTuple):
    """What a method makes of a thinned sweep."""

    xyz: Xyz
    """(N, 3): the points that it adds."""
    behind_m: Floats
    """(N,): how far each lies behind the real return of its own ray; 0 where there is none."""
    range_m: Floats
    """(H, W): its dense range image, with 0 for no return."""


class Tally(NamedTuple):
    """Sums that the scores are ratios of, each (1 + BANDS,). Entry 0 is for range 0: no return."""

    voxels: Floats
    true_voxels: Floats
    shared_voxels: Floats
    measured: Floats
    predicted: Floats
    true_points: Floats
    to_truth_m2: Floats
    from_truth_m2: Floats
    withheld: Floats
    covered: Floats
    withheld_objects: Floats
    covered_objects: Floats
    off_surface: Floats
    object_off_surface: Floats
    ghosts: Floats
    see_through: Floats
    hanging: Floats
    measured_objects: Floats
    predicted_objects: Floats
    object_ghosts: Floats
    pixels: Floats
    error_m: Floats
    matched_pixels: Floats
    matched_error_m: Floats

    def overall(self) -> dict[str, float]:
        sums = Tally(*np.sum(self, axis=1, keepdims=True))
        scores = sums._ratios()
        # Empty pixels that a protocol keeps at the origin count as points in CD, and only there.
        returns = Tally(*np.sum(np.array(self)[:, 1:], axis=1, keepdims=True))._ratios()
        scores.update({name: returns[name] for name in OF_RETURNS})
        return {name: value.item() for name, value in scores.items()}

    def by_band(self, min_points: int = MIN_BAND_POINTS) -> dict[str, Floats]:
        """Each (BANDS,), with NaN where a band has too few points, real or predicted, to score."""
        enough = np.maximum(self.true_points, self.predicted) >= min_points
        return {name: np.where(enough, each, np.nan)[1:] for name, each in self._ratios().items()}

    def _ratios(self) -> dict[str, Floats]:
        points, shared = self.measured + self.predicted, self.shared_voxels
        predicted = np.where(points > 0, self.predicted.clip(min=1), 0)
        objects = self.measured_objects + self.predicted_objects
        predicted_objects = np.where(objects > 0, self.predicted_objects.clip(min=1), 0)
        with np.errstate(divide="ignore", invalid="ignore"):
            return {
                "iou": shared / (self.voxels + self.true_voxels - shared),
                "cd": self.to_truth_m2 / points + self.from_truth_m2 / self.true_points,
                "mae": self.error_m / self.pixels,
                "precision": shared / self.voxels,
                "recall": shared / self.true_voxels,
                "f1": 2 * shared / (self.voxels + self.true_voxels),
                "coverage": self.covered / self.withheld,
                "off_surface": self.off_surface / predicted,
                "object_coverage": self.covered_objects / self.withheld_objects,
                "object_off_surface": self.object_off_surface / predicted_objects,
                "ghosts": self.ghosts / predicted,
                "see_through": self.see_through / predicted,
                "hanging": self.hanging / predicted,
                "density": points / or_nan(self.measured),
                "object_density": objects / or_nan(self.measured_objects),
                "object_ghosts": self.object_ghosts / predicted_objects,
                "matched_mae": self.matched_error_m / self.matched_pixels,
            }


def or_nan(counts: Floats) -> Floats:
    return np.where(counts > 0, counts, np.nan)


def distance_to(cloud: Xyz, points: Xyz) -> Floats:
    """From each of `points` to the nearest in `cloud`."""
    return Tree(points).distance_to(Tree(cloud))


class Truth:
    """A dense sweep, as the points that the methods are given and those withheld from them."""

    def __init__(
        self,
        measured: Xyz,
        withheld: Xyz,
        range_m: Floats,
        surface: Xyz | None = None,
        voxels_from_minimum: bool = False,
    ) -> None:
        """`range_m` is its (H, W) image, and `surface` holds points between its returns.

        Voxels start at the origin, or the two clouds' minimum.
        """
        self.measured, self.withheld, self.range_m = measured, withheld, range_m
        self.xyz = np.vstack([measured, withheld])
        self._voxels_from_minimum = voxels_from_minimum
        self._tree, self._withheld, self.ground = Tree(self.xyz), Tree(withheld), Ground(self.xyz)
        self._to_measured_m = self._withheld.distance_to(Tree(measured))
        self._surface = Tree(measured[:0] if surface is None else surface)
        self._is_withheld_object = self.ground.is_object(withheld)
        self._withheld_band = _band_of(norm(withheld))
        self._voxels = _Voxels(self.xyz, np.zeros(3, np.float32))
        self._own_sums = {
            "measured": by_band(norm(measured)),
            "measured_objects": by_band(norm(measured), self.ground.is_object(measured)),
            "withheld": _sum_by(self._withheld_band, None),
            "withheld_objects": _sum_by(self._withheld_band, self._is_withheld_object),
            "true_points": by_band(norm(self.xyz)),
        }

    def off_surface_m(self, xyz: Xyz) -> Floats:
        """To the nearest true surface."""
        points = Tree(xyz)
        return points.distance_to(self._surface, points.distance_to(self._tree))

    def tally(self, output: Output) -> Tally:
        """Points and voxels belong to the band of their own range, and pixels to the real one's."""
        return next(self.tallies(output, [np.ones(len(output.xyz), bool)]))

    def tallies(self, output: Output, subsets: Iterable[Mask]) -> Iterator[Tally]:
        """Of ever smaller subsets of the added points. The image's sums are always the whole's."""
        masks = list(subsets)
        levels = _Levels(np.sum(masks, axis=0, dtype=np.int64), len(masks))
        added = Tree(output.xyz)
        off_m = added.distance_to(self._tree)
        # Only a ghost can be off surface.
        is_off = off_m > GHOST_M
        is_off[is_off] = ~Tree(output.xyz[is_off]).is_near(self._surface, GHOST_M)
        sums = {
            **self._voxel_sums(output.xyz, levels),
            **self._point_sums(output, off_m, is_off, levels),
            **self._withheld_sums(output.xyz, added, levels),
        }
        fixed = self._own_sums | self._image_sums(output)
        for subset in range(levels.subsets):
            yield Tally(**fixed, **{name: each[subset] for name, each in sums.items()})

    def _withheld_sums(self, xyz: Xyz, whole: Tree, levels: "_Levels") -> Sums:
        """From the smallest subset up, so that each search is only among the points that join."""
        missed_m, sums = self._to_measured_m, []
        for level in range(levels.subsets, 0, -1):
            joins = levels.level == level
            missed_m = self._withheld.distance_to(
                whole if joins.all() else Tree(xyz[joins]), missed_m
            )
            is_covered = missed_m < COVERED_M
            weights = missed_m**2, is_covered, is_covered & self._is_withheld_object
            sums.append([_sum_by(self._withheld_band, each) for each in weights])
        names = "from_truth_m2", "covered", "covered_objects"
        return dict(zip(names, np.array(sums[::-1]).swapaxes(0, 1), strict=True))

    def _image_sums(self, output: Output) -> Sums:
        band = _band_of(np.where(self.range_m > 0, self.range_m, output.range_m)).ravel()
        error_m = np.abs(output.range_m - self.range_m)
        matched = (self.range_m > 0) & (output.range_m > 0)
        matched[::FACTOR] = False
        weights = {
            "pixels": np.ones_like(error_m),
            "error_m": error_m,
            "matched_pixels": matched,
            "matched_error_m": error_m * matched,
        }
        return {name: _sum_by(band, each.ravel()) for name, each in weights.items()}

    def _voxel_sums(self, xyz: Xyz, levels: "_Levels") -> Sums:
        cloud, true = np.vstack([self.measured, xyz]), self._voxels
        if self._voxels_from_minimum:
            true = _Voxels(self.xyz, np.minimum(cloud.min(axis=0), self.xyz.min(axis=0)))
        ours = _Voxels(cloud, true.corner)
        level = ours.highest(np.append(np.full(len(self.measured), levels.subsets), levels.level))
        is_true = true.keys.take(true.keys.searchsorted(ours.keys), mode="clip") == ours.keys
        weights = {"voxels": np.ones(len(level)), "shared_voxels": is_true}
        return {
            **levels._replace(level=level).sums(ours.range_m, weights),
            "true_voxels": np.tile(by_band(true.range_m), (levels.subsets, 1)),
        }

    def _point_sums(self, output: Output, off_m: Floats, is_off: Mask, levels: "_Levels") -> Sums:
        range_m, is_object = norm(output.xyz), self.ground.is_object(output.xyz)
        hangs = (output.behind_m < 0) & (off_m > HANGING_M)
        xyz, behind = output.xyz[hangs], output.behind_m[hangs] / range_m[hangs].clip(min=1e-3)
        own_return = xyz * (1 - behind)[:, None]
        is_over = own_return[:, 2] < xyz[:, 2] - HANGING_M
        hangs[hangs] = is_over & ~self.ground.is_object(own_return)
        weights: dict[str, Floats | Mask] = {
            "predicted": np.ones_like(off_m),
            "to_truth_m2": off_m**2,
            "ghosts": off_m > GHOST_M,
            "off_surface": is_off,
            "object_off_surface": is_object & is_off,
            "see_through": output.behind_m > GHOST_M,
            "hanging": hangs,
            "predicted_objects": is_object,
            "object_ghosts": is_object & (off_m > GHOST_M),
        }
        return levels.sums(range_m, weights)


class _Levels(NamedTuple):
    """Ever smaller subsets of some points or voxels."""

    level: NDArray[np.int64]
    """How many of the subsets hold each."""
    subsets: int

    def sums(self, range_m: Floats, weights: Mapping[str, Floats | Mask]) -> Sums:
        """Each (subsets, 1 + BANDS)."""
        shape = 1 + self.subsets, 1 + BANDS
        cell = self.level * shape[1] + _band_of(range_m)
        return {
            name: _sum_by(cell, each, math.prod(shape)).reshape(shape)[:0:-1].cumsum(0)[::-1]
            for name, each in weights.items()
        }


class _Voxels:
    """Those that a cloud fills, on a grid that starts at `corner`."""

    _BITS = 21
    """Of each axis, so that one integer names a voxel."""

    def __init__(self, xyz: Xyz, corner: Xyz) -> None:
        half = 2 ** (self._BITS - 1)
        index = np.floor((xyz.T.copy() - corner[:, None]) / VOXEL_M).clip(-half, half - 1)
        x, y, z = index.astype(np.int64) + half
        keys = (x << self._BITS | y) << self._BITS | z
        self._order = keys.argsort()
        self._starts = np.flatnonzero(np.diff(keys[self._order], prepend=-1))
        first = self._order[self._starts]
        self.corner, self.keys = corner, keys[first]
        self.range_m = norm((index.take(first, 1).T.astype(np.float64) + 0.5) * VOXEL_M + corner)

    def highest(self, values: NDArray[np.int64]) -> NDArray[np.int64]:
        """Of the values of each voxel's points."""
        return np.maximum.reduceat(values[self._order], self._starts)


def mean_scores(sweeps: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """Each sweep counts equally, in the scores that it has."""
    known = {name: [s[name] for s in sweeps if not math.isnan(s[name])] for name in sweeps[0]}
    return {name: fmean(values or [math.nan]) for name, values in known.items()}


def by_band(range_m: Floats, weights: Floats | Mask | None = None) -> Floats:
    return _sum_by(_band_of(range_m), weights)


def _sum_by(
    group: NDArray[np.int64], weights: Floats | Mask | None, groups: int = 1 + BANDS
) -> Floats:
    return np.bincount(group, weights, groups).astype(np.float64)


def _band_of(range_m: Floats) -> NDArray[np.int64]:
    return (range_m / BAND_M).clip(max=BANDS - 1).astype(np.int64) + (range_m > 0)
