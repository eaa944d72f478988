"""An Upsampler in other processes, and in an installation that cannot be written to."""

import subprocess
import sys
from textwrap import dedent

import pytest

WORKERS = """
    import multiprocessing, sys
    from dataclasses import replace
    from torch.utils.data import DataLoader
    from srmamba_ros import Upsampler
    from srmamba_ros.core.sensor.profiles import load_sensor
    from srmamba_ros.simulation import simulate_drive

    if __name__ == "__main__":
        sweeps = list(simulate_drive(replace(load_sensor("vlp16"), columns=900), 2))
        upsampler = Upsampler(device="cpu", threads=2)
        upsampler(sweeps[0])
        with multiprocessing.get_context(sys.argv[1]).Pool(1) as pool:
            pooled = pool.apply_async(upsampler, sweeps[1:]).get(60)
        loader = DataLoader(
            sweeps[1:], None, num_workers=1, collate_fn=upsampler, timeout=60,
            multiprocessing_context=sys.argv[1],
        )
        (loaded,), own = list(loader), upsampler(sweeps[1])
        assert upsampler.history.sweeps_used == 1
        assert abs(len(pooled) - len(own)) < 20 and abs(len(loaded) - len(own)) < 20
"""


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_it_works_in_a_process_pool_and_a_data_loader(tmp_path, start_method):
    (tmp_path / "workers.py").write_text(dedent(WORKERS))
    command = [sys.executable, tmp_path / "workers.py", start_method]
    done = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr


def test_loops_compile_where_no_cache_can_be_written():
    """Numba tries each folder by making a temporary file in it."""
    script = """
        import tempfile
        def refuse(*_, **__):
            raise PermissionError
        tempfile.TemporaryFile = refuse
        import srmamba_ros.core.upsampler, srmamba_ros.core.model.scan.numba_scan
        import srmamba_ros.evaluation.neighbours, srmamba_ros.simulation
        from srmamba_ros.core.memory.geometry import length
        assert length((3.0, 4.0, 0.0)) == 5 and length.stats.cache_path is None
    """
    command = [sys.executable, "-c", dedent(script)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_warming_up_leaves_no_loop_for_a_real_sweep_to_wait_for():
    script = """
        import gc
        from numba.core.dispatcher import Dispatcher
        from srmamba_ros import Upsampler
        from srmamba_ros.core.sensor.profiles import load_sensor
        from srmamba_ros.simulation import simulate_drive

        def compiled():
            loops = (each for each in gc.get_objects() if isinstance(each, Dispatcher))
            return {(loop.__name__, types) for loop in loops for types in loop.signatures}

        sweeps, upsampler = list(simulate_drive(load_sensor("m8"), 5)), Upsampler(device="cpu")
        upsampler.warm_up()
        before = compiled()
        for sweep in sweeps:
            upsampler(sweep)
        assert upsampler.history.sweeps_used == 4
        assert compiled() == before, compiled() - before
    """
    done = subprocess.run([sys.executable, "-c", dedent(script)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
