from functools import partial

from harness import points_of
from srmamba_ros import Upsampler
from srmamba_ros.core.cloud.sweep import Sweep
from srmamba_ros.node.relay import Relay


def test_a_slow_first_sweep_of_a_table_is_not_held_against_the_next():
    relay, sweep = Relay(partial(Upsampler, device="cpu"), 1e-9), Sweep.of(points_of())
    relay.loaded.result()
    relay.serve(sweep, is_behind=False)
    relay._job.result()
    relay.deadline_s = 60
    assert relay.serve(sweep, is_behind=False).problem is None
    relay.close()
