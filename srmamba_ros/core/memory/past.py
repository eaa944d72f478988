"""The last sweeps' measured returns. Predictions are never kept, so no error feeds itself.

The work on points is in functions of fixed shapes, which go through `run`. The choices between
them are made on the host, from a few numbers.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from srmamba_ros.core.cloud.fields import NEAR_M
from srmamba_ros.core.fusion import fused
from srmamba_ros.core.image.sector import Sector
from srmamba_ros.core.image.tensors import around
from srmamba_ros.core.memory.alignment import FROM_STEPS, Aligned, align, samples_of
from srmamba_ros.core.memory.motion import Motion, pose_of, twist_of
from srmamba_ros.core.memory.search import search_step
from srmamba_ros.core.memory.view import Grid, View
from srmamba_ros.core.model.graphs import Run, directly

REFIT_EVERY = 2
SPLAT_EVERY = 3
"""Of the columns of each past sweep. Neighbouring returns say much the same."""
CARRIER_M, STILL_M = 3.0, 0.1
"""A return this near, whose range changes this little from sweep to sweep, may be the carrier."""
MIN_MOVE_M = 0.03
"""Of a point 5 m away. With less, the past beams fell where the present ones do."""
LEVER_M = 5.0
SPACING_M, MAX_AGE = 0.18, 3
"""A slow robot keeps sweeps this far apart, and so up to this many times as long."""
SAME_VIEW_M, CROWD_SHARE, DOUBTS = 1.5, 0.5, 10
"""From this near, a still scene looks the same. If this much of it does not, the fit may follow
a crowd. Only older sweeps show that, as people move little from one sweep to the next."""
RESTS = 2
"""After a failure. On a bare road, a search for every sweep would cost more than memory does.
A new alignment must then last as long, as in a crowd one holds by chance now and again."""


class Kept(NamedTuple):
    """What is kept of one sweep, in its own frame."""

    samples: Tensor
    """(5, SAMPLES), to align it by."""
    returns: Tensor
    """(6, H, W): the range, the coordinates, the progress, and 0 for a hole or the carrier."""


class Recalled(NamedTuple):
    """S sweeps, and their motion. Spare places hold no returns."""

    rays: Tensor
    """(4, S, H, W): the first planes of `Kept.returns`."""
    scene: Tensor
    """(5, S, H, columns): its last ones, for some of the columns."""
    motion: Motion
    grid: Grid
    """Of the present sweep."""


class Past(NamedTuple):
    """Sweeps, the newest first, in the frame of one sweep. It is never changed, only replaced."""

    room: int
    """The most sweeps that it holds."""
    sweeps: tuple[Kept, ...] = ()
    ages: tuple[int, ...] = ()
    """In sweeps."""
    motion: Motion | None = None
    """On the host."""
    newest: View | None = None
    step: Tensor | None = None
    """(1, 6): the twist from the sweep before to that one, for one period of the sensor."""
    travel_m: float = 0.0
    """During that sweep, as `Motion` has it."""
    rests: int = 0
    """Sweeps that are still to pass before it tries to align again."""
    doubts: int = 0
    """Sweeps that are still to align, with no crowd in them, before the motion is believed."""

    def aligned_with(self, view: View, periods: int = 1, run: Run = directly) -> "Past":
        """In the frame of a sweep that came `periods` later; without those that do not fit it."""
        if self.newest is None:
            return self
        if self.rests:
            return self._emptied(self.rests - 1)
        past = None
        if self.step is not None:
            guess = Motion.travelling(pose_of(self.step * periods), torch.tensor([self.travel_m]))
            past = self._tracked(view, guess, periods, run)
        if past is None and (step := search_step(self.newest, view)) is not None:
            past = self._tracked(view, step, periods, run)
        return past or Past(self.room, rests=RESTS, doubts=max(self.doubts, RESTS + 1))

    def with_sweep(self, view: View, run: Run = directly) -> "Past":
        """With the sweep in whose frame it is."""
        before_m = (self.newest or view).image.range_m
        sweeps = run(_keep, view, before_m), *self.sweeps
        ages = 0, *(age + 1 for age in self.ages)
        poses = torch.eye(4)[None]
        poses = poses if self.motion is None else torch.cat([poses, self.motion.pose])
        chosen = [index for index, age in enumerate(ages) if age < MAX_AGE * self.room]
        if len(chosen) > self.room:
            # Rather than the oldest, drop the second if it saw little that the third did not.
            is_slow = self.room > 2 and _moved_m(poses[2:3].inverse() @ poses[1:2]) < SPACING_M
            del chosen[1 if is_slow else -1]
        whole = self._replace(sweeps=sweeps, ages=ages, motion=Motion.rigid(poses), newest=view)
        return whole._only(chosen)

    @property
    def is_of_use(self) -> bool:
        """Whether any of the sweeps saw a still scene from elsewhere."""
        return not (self.motion is None or self.doubts) and _moved_m(self.motion.pose) > MIN_MOVE_M

    def recalled(self, view: View, sector: Sector) -> Recalled:
        """For the sweep that it is aligned with."""
        rays = self._stacked([kept.returns[:4] for kept in self.sweeps])
        scene = [sector.of(kept.returns[1:])[..., ::SPLAT_EVERY] for kept in self.sweeps]
        return Recalled(rays, self._stacked(scene), self._padded_motion(rays.device), view.grid)

    def _tracked(self, view: View, guess: Motion, periods: int, run: Run) -> "Past | None":
        samples = self._stacked([kept.samples for kept in self.sweeps])
        poses, guess = self._padded_motion(samples.device).pose, guess.to(samples.device)
        step, holds, (motion, fit, unmatched) = run(_track, samples, poses, guess, view)
        if not holds:
            return None
        fitting = fit.nonzero()[:, 0].tolist()
        motion = motion.to("cpu")
        is_near = motion.pose[:, :3, 3].norm(dim=1) < SAME_VIEW_M
        is_crowd = (is_near & (unmatched.cpu() > CROWD_SHARE)).any()
        past = self._replace(
            motion=motion,
            doubts=DOUBTS if is_crowd else max(self.doubts - 1, 0),
            step=twist_of(step.pose.cpu()) / periods,
            travel_m=float(step.travel_m),
        )
        return past._only(fitting) if fitting else past._emptied(0)

    def _emptied(self, rests: int) -> "Past":
        return Past(self.room, rests=rests, doubts=self.doubts)

    def _only(self, chosen: list[int]) -> "Past":
        assert self.motion is not None
        return self._replace(
            sweeps=tuple(self.sweeps[index] for index in chosen),
            ages=tuple(self.ages[index] for index in chosen),
            motion=self.motion.only(chosen),
        )

    def _stacked(self, parts: Sequence[Tensor]) -> Tensor:
        spare = [torch.zeros_like(parts[0]) for _ in range(self.room - len(parts))]
        return torch.stack([*parts, *spare], dim=1)

    def _padded_motion(self, device: torch.device) -> Motion:
        assert self.motion is not None
        if len(self.sweeps) == self.room:
            return self.motion.to(device)
        spare = Motion.rigid(torch.eye(4).expand(self.room - len(self.sweeps), 4, 4))
        return Motion(*map(torch.cat, zip(self.motion, spare, strict=True))).to(device)


def _track(
    samples: Tensor, poses: Tensor, guess: Motion, view: View
) -> tuple[Motion, Tensor, Aligned]:
    """The step from the newest sweep and its fit, then each sweep's alignment."""
    found, holds, _ = align(samples[:, :1], guess, view)
    step = found.as_guess()
    fewer = samples[..., : samples.shape[2] // REFIT_EVERY]
    guesses = Motion.travelling(step.pose @ poses, step.travel_m)
    return step, holds, align(fewer, guesses, view, FROM_STEPS)


def _keep(view: View, before_m: Tensor) -> Kept:
    return Kept(samples_of(view), _returns(view, before_m))


@fused
def _returns(view: View, before_m: Tensor) -> Tensor:
    """Level ground near the sensor passes for the carrier too, and needs no remembering."""
    range_m = view.image.range_m
    is_near = (range_m > 0) & (range_m < CARRIER_M)
    is_still = is_near & ((range_m - before_m).abs() < STILL_M)
    # The carrier's outline flickers from sweep to sweep.
    is_scene = (range_m > NEAR_M) & ~(is_near & around(is_still, 2).any(0))
    return torch.stack([range_m, *view.xyz, view.grid.progress(view.xyz), is_scene.float()])


def _moved_m(poses: Tensor) -> float:
    turn, shift = twist_of(poses).unflatten(1, (2, 3)).norm(dim=2).unbind(1)
    return float((shift + LEVER_M * turn).max())
