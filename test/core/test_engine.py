"""The CUDA graphs and their fixed buffers, against the same pipeline run directly on the CPU."""

import gc
import weakref
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from srmamba_ros import Upsampler
from srmamba_ros.core import engine
from srmamba_ros.core.cloud.fields import xyz_of
from srmamba_ros.core.cloud.sweep import Sweep
from srmamba_ros.core.model import graphs
from srmamba_ros.core.model.checkpoint import load_checkpoint
from srmamba_ros.core.model.unet import use_scan
from srmamba_ros.core.pipeline import Pipeline
from srmamba_ros.core.sensor.profiles import load_sensor
from srmamba_ros.evaluation.metrics import distance_to
from srmamba_ros.simulation import simulate_drive

XYZ = [("x", "f4"), ("y", "f4"), ("z", "f4")]
LAYOUTS = {
    "velodyne": [*XYZ, ("intensity", "f4"), ("ring", "u2"), ("time", "f4")],
    "bare": XYZ,
    "hesai": [*XYZ, ("intensity", "f4"), ("ring", "u2"), ("timestamp", "f8")],
    "ouster": [*XYZ, ("t", "u4"), ("ring", "u1"), ("range", "u4")],
    "autoware": [
        *XYZ,
        *[("intensity", "u1"), ("return_type", "u1"), ("channel", "u2"), ("azimuth", "f4")],
        *[("elevation", "f4"), ("distance", "f4"), ("time_stamp", "u4")],
    ],
}


def repack(sweep, layout):
    range_m = np.linalg.norm(xyz_of(sweep), axis=1)
    nanoseconds = (sweep["time"] - sweep["time"].min()) * 1e9
    values = {name: sweep[name] for name in sweep.dtype.names} | {
        **{"timestamp": 1.7e9 + sweep["time"].astype("f8"), "t": nanoseconds},
        **{"time_stamp": nanoseconds, "range": range_m * 1000, "distance": range_m},
        **{"channel": sweep["ring"], "return_type": 1},
        "azimuth": np.arctan2(sweep["y"], sweep["x"]),
        "elevation": np.arcsin(sweep["z"] / range_m),
    }
    packed = np.zeros(len(sweep), LAYOUTS[layout])
    for name in packed.dtype.names:
        packed[name] = values[name]
    return packed


def measured_of(dense):
    names = dense.dtype.names
    return dense[dense["confidence"] == 1 if "confidence" in names else dense["return_type"] > 0]


@pytest.fixture(scope="module")
def drive():
    return list(simulate_drive(replace(load_sensor("vlp16"), columns=1800), 3))


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("layout", "backend", "fuse"),
    [
        *((name, "triton", False) for name in LAYOUTS),
        *(("velodyne", backend, False) for backend in ("mamba_ssm", "torch")),
        *((name, "triton", True) for name in ("velodyne", "autoware")),
    ],
)
def test_graph_gives_the_cpu_result_for_sweeps_of_any_size(drive, layout, backend, fuse, caplog):
    pytest.importorskip(backend)
    gpu = Upsampler(device="cuda", scan_backend=backend, compile=fuse, memory_sweeps=0)
    cpu = Upsampler(device="cpu", half_precision=False, memory_sweeps=0)
    assert gpu.scan_backend == backend
    sweeps = [repack(sweep, layout) for sweep in (*drive, drive[0][:9000])]
    results = [gpu(sweep) for sweep in sweeps]  # Later sweeps must not overwrite earlier results.
    assert not caplog.text  # No step fell back.
    for sweep, dense in zip(sweeps, results, strict=True):
        expected = cpu(sweep)
        assert measured_of(dense).tolist() == measured_of(expected).tolist()
        assert len(dense) == pytest.approx(len(expected), rel=0.005)
        assert np.mean(distance_to(xyz_of(expected), xyz_of(dense)) < 0.005) > 0.98
        for name in set(dense.dtype.names) & {"time", "t", "timestamp", "time_stamp"}:
            assert np.all(dense[name][1:] >= dense[name][:-1])


@pytest.mark.cuda
@pytest.mark.parametrize("fuse", [False, True])
def test_memory_gives_the_cpu_result(drive, fuse, caplog):
    gpu, cpu = Upsampler(device="cuda", compile=fuse), Upsampler(device="cpu", half_precision=False)
    for sweep in drive:
        result, expected = gpu.answer(Sweep.of(sweep)), cpu(sweep)
    assert not caplog.text  # No step fell back.
    assert result.memory.sweeps_used == len(drive) - 1
    assert len(result.points) == pytest.approx(len(expected), rel=0.005)
    assert np.mean(distance_to(xyz_of(expected), xyz_of(result.points)) < 0.005) > 0.95


@pytest.mark.cuda
def test_min_confidence_changes_without_a_new_graph(drive):
    upsampler = Upsampler(device="cuda", min_confidence=0.5, memory_sweeps=0)
    loose = upsampler(drive[0])
    upsampler.min_confidence = 0.95
    strict = upsampler(drive[0])
    assert strict.tolist() == loose[loose["confidence"] >= np.float32(0.95)].tolist()


@pytest.mark.cuda
@pytest.mark.parametrize("memory_sweeps", [0, 10])
def test_closing_frees_the_device(drive, no_collector, memory_sweeps):
    allocated = []
    for _ in range(3):
        upsampler = Upsampler(device="cuda", memory_sweeps=memory_sweeps)
        upsampler(drive[0])
        upsampler.close()
        allocated.append(torch.cuda.memory_allocated())
    assert allocated[2] <= allocated[0]


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


class Graph:
    """On the CPU, a graph repeats its work into the tensors that it first gave."""

    def __init__(self, work):
        self.work, self.output = work, work()

    def replay(self):
        for fixed, new in zip(tree_leaves(self.output), tree_leaves(self.work()), strict=True):
            if isinstance(fixed, torch.Tensor):
                fixed.copy_(new)


@pytest.fixture
def live_graphs(monkeypatch):
    """Has GraphEngine run on the CPU."""
    alive = weakref.WeakSet()

    def capture(work):
        alive.add(graph := Graph(work))
        return graph, graph.output

    monkeypatch.setattr(engine, "DirectEngine", engine.GraphEngine)
    monkeypatch.setattr(engine, "_pinned", partial(torch.empty, dtype=torch.uint8))
    monkeypatch.setattr(graphs, "capture", capture)
    return alive


unfused = partial(Upsampler, device="cpu", scan_backend="torch", half_precision=False)
"""The very operations that a graph holds."""


def small_drive(columns, sweeps=1):
    return list(simulate_drive(replace(load_sensor("vlp16"), columns=columns), sweeps))


def assert_same(dense, direct):
    assert measured_of(dense).tolist() == measured_of(direct).tolist()
    assert len(dense) == pytest.approx(len(direct), abs=2)
    assert np.mean(distance_to(xyz_of(direct), xyz_of(dense)) < 1e-4) > 0.999


def test_fixed_buffers_give_the_direct_result_and_grow_for_a_larger_sweep(request):
    (sweep,) = small_drive(256)
    sweeps = [sweep, sweep[::2], np.concatenate([sweep, sweep]), sweep]
    alone = partial(unfused, sensor="vlp16", memory_sweeps=0)
    expected = list(map(alone(), sweeps))
    live, upsampler = request.getfixturevalue("live_graphs"), alone()
    for dense, direct in zip(list(map(upsampler, sweeps)), expected, strict=True):
        assert_same(dense, direct)
    assert len(live) == 1


def test_fixed_buffers_give_the_direct_result_with_memory_as_it_fills_and_forgets(request):
    drive = small_drive(512, 5)
    sweeps = [Sweep.of(each, n % 5 * 10**8) for n, each in enumerate(drive + drive[:2])]
    expected = list(map(unfused(memory_sweeps=3).answer, sweeps))
    live, upsampler = request.getfixturevalue("live_graphs"), unfused(memory_sweeps=3)
    results = list(map(upsampler.answer, sweeps))
    assert [result.memory.sweeps_used for result in results] == [0, 1, 2, 3, 3, 0, 1]
    for result, direct in zip(results, expected, strict=True):
        assert_same(result.points, direct.points)
    assert len(live) == 6  # To see, view, keep and track, and to densify with a past and without.


class OnlyMeta(TorchDispatchMode):
    """A graph would not repeat a copy from the host, such as of a list of constants."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        assert all(each.is_meta for each in tensors), operation
        assert operation is not torch.ops.aten.lift_fresh.default
        return operation(*args, **kwargs or {})


@pytest.mark.parametrize(("columns", "memory_sweeps"), [(256, 0), (511, 3)])
def test_no_graph_reads_a_value_back_or_has_a_shape_that_depends_on_one(
    live_graphs, columns, memory_sweeps
):
    """Tensors on the meta device have no values, so either would raise."""
    upsampler = Upsampler(device="cpu", memory_sweeps=memory_sweeps)
    upsampler(*small_drive(columns))  # The first sweep has them all captured.
    checkpoint = load_checkpoint()
    for module in (checkpoint.network, checkpoint.refiner):
        module.to("meta")
    use_scan(checkpoint.network, "numba")  # The operator that Triton serves too.
    pipeline = Pipeline(checkpoint, upsampler.settings, upsampler._source)
    assert len(live_graphs) == (6 if memory_sweeps else 1)
    for graph in live_graphs:
        work, arguments = graph.work.func, graph.work.args
        work = getattr(pipeline, work.__name__) if hasattr(work, "__self__") else work
        arguments = tree_map_only(torch.Tensor, lambda each: each.to("meta"), arguments)
        with torch.inference_mode(), OnlyMeta():
            output = work(*tree_map_only(Pipeline, lambda _: pipeline, arguments))
        shapes = [tree_map_only(torch.Tensor, np.shape, each) for each in (output, graph.output)]
        assert shapes[0] == shapes[1]


def test_a_replaced_graph_is_freed_at_once(live_graphs, no_collector):
    upsampler = Upsampler(device="cpu", memory_sweeps=0)
    for columns in (128, 256, 128):
        upsampler(*small_drive(columns))
        assert upsampler.calibration.sensor.columns == columns
        assert len(live_graphs) == 1
    upsampler.close()
    assert not live_graphs


def test_closing_frees_the_graphs_of_memory(live_graphs, no_collector):
    upsampler = Upsampler(device="cpu")
    for sweep in small_drive(512, 2):
        upsampler(sweep)
    assert live_graphs
    upsampler.close()
    assert not live_graphs


@pytest.mark.parametrize(
    ("broken", "warning"), [("compiled", "torch.compile failed"), ("capture", "not be captured")]
)
def test_sweeps_are_still_densified_if_compiling_or_capturing_fails(
    request, monkeypatch, caplog, broken, warning
):
    def fail(_):
        raise RuntimeError("no compiler")

    drive = small_drive(512, 3)
    expected = list(map(unfused(), drive))
    request.getfixturevalue("live_graphs")
    monkeypatch.setattr(graphs, broken, fail)
    results = list(map(unfused(compile=broken == "compiled"), drive))
    for dense, direct in zip(results, expected, strict=True):
        assert_same(dense, direct)
    assert warning in caplog.text
    assert "no compiler" in caplog.text
