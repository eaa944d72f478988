"""Each GPU path proves itself, or gives way. The CPU stands in for the device, and its faults."""

import gc
import weakref
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from srmamba_ros import Upsampler
from srmamba_ros.core.image.candidates import Beams
from srmamba_ros.core.image.projection import RangeImage
from srmamba_ros.core.model import first_stage, graphs
from srmamba_ros.core.model.checkpoint import load_checkpoint
from srmamba_ros.core.model.devices import halve
from srmamba_ros.core.model.first_stage import COMPILE, CPU, EAGER, GRAPH, MAX_FAILURES
from srmamba_ros.core.model.prediction import predict
from srmamba_ros.core.model.unet import use_scan
from srmamba_ros.core.sensor.profiles import load_sensor
from srmamba_ros.io.scans import read_scan
from srmamba_ros.simulation import simulate_drive

SENSOR = replace(load_sensor("vlp16"), columns=512)


class Graph:
    """On the CPU, a graph repeats its work into the tensor that it first gave."""

    fault = None

    def __init__(self, work):
        self.work, self.output = work, work()

    def replay(self):
        if self.fault != "stale":
            self.output.copy_(self.work())
        if self.fault == "error":
            raise RuntimeError("CUDA error: an illegal memory access\nwas encountered")
        if self.fault == "overflow":
            self.output.fill_(torch.nan)


@pytest.fixture
def live_graphs(monkeypatch):
    """Has the GPU's paths run on the CPU."""
    alive, paths_on = weakref.WeakSet(), first_stage.paths_on

    def capture(work):
        alive.add(graph := Graph(work))
        return graph, graph.output

    monkeypatch.setattr(first_stage, "paths_on", lambda _, s: paths_on(torch.device("cuda"), s))
    monkeypatch.setattr(first_stage, "capture", capture)
    monkeypatch.setattr(first_stage, "compiled", lambda work: work)
    return alive


def upsampler(**settings):
    return Upsampler(sensor=SENSOR, device="cpu", half_precision=False, **settings)


@pytest.fixture(scope="module")
def drive():
    """Sweeps, each with the CPU's dense cloud."""
    cpu = upsampler()
    return [(sweep, cpu(sweep)) for sweep in simulate_drive(SENSOR, 3)]


def assert_serves(one, drive):
    clouds = [one(sweep) for sweep, _ in drive]
    for dense, (_, expected) in zip(clouds, drive, strict=True):
        np.testing.assert_array_equal(dense, expected)


def fail(*_):
    raise RuntimeError("no kernel image")


@pytest.mark.parametrize(("fuse", "path"), [(True, COMPILE), (False, GRAPH)])
def test_a_path_that_works_is_kept_and_gives_the_cpus_clouds(
    drive, live_graphs, caplog, fuse, path
):
    one = upsampler(compile=fuse)
    assert_serves(one, drive)
    assert (one.first_stage.path, one.first_stage.why_not_gpu, caplog.text) == (path, "", "")


@pytest.mark.parametrize(
    ("fault", "path", "cause"),
    [
        ("compile", GRAPH, "no kernel image"),
        ("compile is wrong", GRAPH, "differ from the CPU's"),
        ("capture", EAGER, "no kernel image"),
        ("stale", EAGER, "InferenceError"),
        ("overflow", EAGER, "not finite"),
        ("device", CPU, "no kernel image"),
        ("device is wrong", CPU, "differ from the CPU's"),
    ],
)
def test_a_failure_steps_down_before_the_first_sweep_and_names_its_cause(
    drive, live_graphs, monkeypatch, caplog, fault, path, cause
):
    def spoiled(network):
        network = deepcopy(network)
        network.out.bias.data += torch.linspace(-2, 2, len(network.out.bias))
        return network

    deepcopy = first_stage.deepcopy
    injections = {
        "compile": ("compiled", fail),
        "compile is wrong": ("compiled", lambda work: lambda *inputs: 1.05 * work(*inputs)),
        "capture": ("capture", fail),
        "device": ("deepcopy", fail),
        "device is wrong": ("deepcopy", spoiled),
    }
    monkeypatch.setattr(Graph, "fault", fault)
    if fault in injections:
        monkeypatch.setattr(first_stage, *injections[fault])
    one = upsampler(compile=True)
    assert one.first_stage.path == path
    assert cause in caplog.records[-1].message
    assert f"stepping down to {path}" in caplog.records[-1].message
    assert (cause in one.first_stage.why_not_gpu) == (path == CPU)
    assert_serves(one, drive)


@pytest.mark.parametrize("sweeps_between", [0, 3])
def test_a_path_that_keeps_failing_on_the_road_gives_way(
    drive, live_graphs, monkeypatch, caplog, sweeps_between
):
    one, (sweep, expected) = upsampler(memory_sweeps=0), drive[0]
    for _ in range(MAX_FAILURES - 1):
        monkeypatch.setattr(Graph, "fault", "error")
        with pytest.raises(RuntimeError, match="illegal memory access"):
            one(sweep)
        monkeypatch.setattr(Graph, "fault", None)
        for _ in range(sweeps_between):
            one(sweep)
    assert one.first_stage.path == GRAPH
    monkeypatch.setattr(Graph, "fault", "error")
    np.testing.assert_array_equal(one(sweep), expected)
    assert one.first_stage.path == EAGER
    assert "illegal memory access was encountered" in caplog.text


@pytest.mark.parametrize("name", ["vlp16_outdoor", "vlp16_small_room", "ouster_8beam"])
def test_the_half_precision_of_a_gpu_is_no_disagreement(live_graphs, monkeypatch, lidar, name):
    monkeypatch.setattr(first_stage, "place_network", lambda network, *_: halve(network))
    one = Upsampler(device="cpu")
    one(read_scan(lidar / f"sparse/{name}.pcd"))
    assert one.first_stage.path == GRAPH


def test_the_first_stage_traces_as_one_graph_for_torch_compile(drive, live_graphs, monkeypatch):
    monkeypatch.setattr(
        first_stage, "compiled", partial(torch.compile, backend="eager", fullgraph=True)
    )
    assert upsampler(compile=True).first_stage.path == COMPILE


def test_a_min_confidence_that_began_as_an_integer_can_be_raised(drive, live_graphs):
    one = upsampler(min_confidence=0, memory_sweeps=0)
    assert one(drive[0][0])["confidence"].min() < 0.5
    one.min_confidence = 0.9
    assert one(drive[0][0])["confidence"].min() >= np.float32(0.9)


def test_a_replaced_or_closed_graph_is_freed_at_once(live_graphs):
    """Freeing one later, during another capture, would fail that capture."""
    gc.disable()
    try:
        one = Upsampler(device="cpu", memory_sweeps=0)
        for columns in (128, 256, 128):
            one(*simulate_drive(replace(SENSOR, columns=columns), 1))
            assert (one.calibration.sensor.columns, len(live_graphs)) == (columns, 1)
        one.close()
        assert not live_graphs
    finally:
        gc.enable()


@pytest.mark.parametrize("fails_in", ["work", "capture_end"])
def test_a_capture_that_fails_half_way_is_ended_and_leaves_the_side_stream(monkeypatch, fails_in):
    events = []

    @contextmanager
    def on_stream(_):
        try:
            yield
        finally:
            events.append("left")

    def capture_end():
        events.append("ended")
        raise RuntimeError("failed in capture_end")

    def work():
        if events and fails_in == "work":
            raise RuntimeError("failed in work")

    graph = SimpleNamespace(
        capture_begin=lambda **_: events.append("begun"), capture_end=capture_end
    )
    stand_ins = {"CUDAGraph": lambda: graph, "stream": on_stream, "synchronize": list}
    for name, stand_in in (stand_ins | {"current_device": int}).items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    monkeypatch.setattr(graphs, "_capture_stream", lambda _: None)
    with pytest.raises(RuntimeError, match=f"failed in {fails_in}"):
        graphs.capture(work)
    assert events == ["begun", "ended", "left"]


class OnlyMeta(TorchDispatchMode):
    """A graph would not repeat a copy from the host, such as of a list of constants."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        assert all(each.is_meta for each in tensors), operation
        assert operation is not torch.ops.aten.lift_fresh.default
        assert not any(word in str(operation) for word in ("linalg", "fft", "sinc")), operation
        return operation(*args, **kwargs or {})


@pytest.mark.parametrize("columns", [256, 511])
def test_the_graph_reads_no_value_back_and_has_no_shape_that_depends_on_one(columns):
    """Tensors on the meta device have no values, so either would raise."""
    network = load_checkpoint().network.to("meta")
    use_scan(network, "numba")  # The operator that Triton serves too.
    beams = Beams.of(replace(SENSOR, columns=columns).densified(), torch.device("meta"))
    image = RangeImage.on_cones(torch.empty(1, 1, 16, columns, device="meta"))
    with torch.inference_mode(), OnlyMeta():
        assert predict(network, "1x3", image, beams).shape == (6, 64, columns)
