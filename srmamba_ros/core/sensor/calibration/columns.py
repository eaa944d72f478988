"""The horizontal grid: how many columns make a turn, and where each beam fires within them."""

import numpy as np

from srmamba_ros.core.cloud.limits import MAX_COLUMNS
from srmamba_ros.core.errors import CalibrationError
from srmamba_ros.core.sensor.calibration.cones import TURN, Floats, Indices, Returns

_MIN_COLUMNS = 64
SAME_RAY_RAD = 0.5 * TURN / MAX_COLUMNS
_COLUMNS_A_SECTOR = 16
_ONE_WAY_SHARE = 0.9  # Of steps in firing order. The rest are at depth edges; shuffled, half are.
_GRID_COLUMNS = 0.2  # Azimuths are rounded to 0.01°, a tenth of the finest common column.


def measure_columns(returns: Returns, beam: Indices, expected: int | None) -> int:
    """Columns in a full turn. `expected` stands unless the sweep contradicts it."""
    # Beams start off the axis, which shifts the azimuth of near returns by whole columns.
    far = returns.nearness <= max(1.0, np.quantile(returns.nearness, 0.2))
    returns, beam = returns[far], beam[far]
    steps, nearness = _steps(returns, beam, firing_order(returns, beam))
    steps, nearness = -steps[steps < 0], nearness[steps < 0]
    step = _single_step(steps) if len(steps) else TURN
    if not len(steps) or not _are_even(steps / step, nearness):
        raise CalibrationError(
            "The returns of each beam are not evenly spaced in azimuth, as if the cloud had been "
            "voxel-filtered, subsampled or merged with another. Use the driver's own cloud."
        )
    estimate = TURN / step
    if round(estimate) < _MIN_COLUMNS:
        raise CalibrationError(
            f"The sweep has {estimate:.0f} columns in a turn, and calibration needs "
            f"{_MIN_COLUMNS}. Raise the sensor's horizontal resolution, or do not subsample it."
        )
    # An encoder fires at fixed azimuths, which gives the count exactly. A timer's azimuths drift.
    sample = np.random.default_rng(0).permutation(len(returns))[:4000]
    nearby = round(estimate) + np.arange(-3, 4)
    locks = [_lock(returns.azimuth_rad[sample] * count, beam[sample]) for count in nearby]
    if max(locks) > 0.95 and not (expected in nearby and locks[expected - nearby[0]] > 0.95):
        return int(nearby[np.argmax(locks)])
    return expected if expected and abs(estimate / expected - 1) < 0.005 else round(estimate)


def measure_phases(returns: Returns, beam: Indices, beams: int, columns: int) -> Floats:
    """Each beam's offset within a column; 0 for a beam with no returns.

    A return's offset is its beam's phase plus a drift along the sweep that all beams share. As
    phasors summed by beam and sector, that is a matrix of rank one, whose factors are the two.
    """
    sectors = columns // _COLUMNS_A_SECTOR
    sector = (returns.azimuth_rad % TURN / TURN * sectors).astype(int) % sectors
    table = _phasor_sums(returns.azimuth_rad * columns, beam * sectors + sector, beams * sectors)
    table = table.reshape(beams, sectors)
    phasors = np.linalg.eigh(table @ table.conj().T)[1][:, -1]
    drift = np.exp(1j * np.angle(phasors.conj() @ table))
    phasors = table @ drift.conj()
    return np.angle(phasors * (phasors.conj() @ table).sum()) / TURN


def is_clockwise(returns: Returns, beam: Indices) -> bool:
    """Whether most of a beam's returns are stored at a smaller azimuth than the one before."""
    steps, _ = _steps(returns, beam, np.argsort(beam, kind="stable"))
    return bool(np.sign(steps).sum() < 0)


def _steps(returns: Returns, beam: Indices, order: Indices) -> tuple[Floats, Floats]:
    """The azimuth from each return to its beam's next in `order`, and that one's nearness."""
    steps = np.diff(returns.azimuth_rad[order])
    is_step = (np.abs(steps) > SAME_RAY_RAD) & (np.diff(beam[order]) == 0)
    return steps[is_step], returns.nearness[order[1:][is_step]]


def firing_order(returns: Returns, beam: Indices) -> Indices:
    """Beam after beam and clockwise, in firing order where the cloud has kept it.

    Sorting by azimuth would interleave the passes of a cloud that holds more than one turn.
    """
    stored = np.arange(len(beam))
    for place in (stored, -stored):  # Always clockwise, so that either order gives one estimate.
        order = np.lexsort((place, beam))
        steps, _ = _steps(returns, beam, order)
        if (steps < 0).sum() > _ONE_WAY_SHARE * len(steps):
            return order
    return np.lexsort((-returns.azimuth_rad, beam))


def _single_step(steps: Floats) -> float:
    """The commonest of the azimuth steps along the beams, with their rounding averaged out."""
    rising = np.sort(steps)
    alike = np.searchsorted(rising, rising * 1.15) - np.searchsorted(rising, rising / 1.15)
    step = rising[alike.argmax()]
    steps = _rejoined(steps, step)
    for _ in range(3):
        single = steps[np.abs(steps / step - 1) < 0.25]
        # The median of stretches ignores where a shuffled sweep of over one turn overlaps itself.
        stretches = np.array_split(single, min(len(single) // 50 + 1, 199))
        step = np.median([stretch.mean() for stretch in stretches])
    return float(step)


def _rejoined(steps: Floats, step: float) -> Floats:
    """`steps`, with each that is under half a `step` added to its shorter neighbour.

    In dual-return mode, the Velodyne driver interpolates the azimuths of one of the two returns
    only. The other then falls between two columns, and splits that step in two.
    """
    part = 1 + np.flatnonzero(steps[1:-1] < step / 2)
    rest = np.where(steps[part - 1] <= steps[part + 1], part - 1, part + 1)
    return steps + np.bincount(rest, steps[part], len(steps))


def _are_even(steps: Floats, nearness: Floats) -> bool:
    """Whether steps, in columns, are those of a grid with drop-outs and split steps."""
    on_grid = np.abs(steps - np.round(steps).clip(min=1)) < _GRID_COLUMNS
    split = np.abs(steps[:-1] + steps[1:] - 1) < _GRID_COLUMNS
    on_grid[:-1] |= split
    on_grid[1:] |= split
    single = steps < 1.5
    # A voxel filter thins the nearest returns most.
    nearest = single[np.argsort(-nearness)[: max(len(steps) // 8, 50)]]
    return bool(
        on_grid.mean() > 0.6 and single.mean() > 0.25 and nearest.mean() > 0.6 * single.mean()
    )


def _lock(angle: Floats, beam: Indices) -> float:
    """1 if each beam's angles agree, near 0 if they are scattered."""
    return float(np.abs(_phasor_sums(angle, beam, 0)).sum() / len(angle))


def _phasor_sums(angle: Floats, cell: Indices, cells: int) -> np.ndarray:
    return np.bincount(cell, np.cos(angle), cells) + 1j * np.bincount(cell, np.sin(angle), cells)
