"""A candidate is timed over many placements of its arrays, and its interval covers them."""

import statistics
from contextlib import closing

import numpy as np
from faulty import PlacementBound

import autotune
from autotune.compiler.schedule import Schedule
from autotune.lab.campaigns.job import Data, Job
from autotune.lab.campaigns.method import Method
from autotune.measure.harness import ROUNDS, Harness
from autotune.measure.placement import Placement
from autotune.native.arrays import ALIGNMENT, address, aligned_copy


def spmm_job(**bound):
    return Job(
        autotune.load_kernel("spmm"), Data(matrix=autotune.load_tensor("graph"), bound=bound), Method()
    )


def test_a_placement_changes_addresses_and_nothing_else():
    operands = spmm_job(B=aligned_copy(np.arange(160 * 4.0).reshape(160, 4), offset=8)).operands
    format = operands.problem.kernel.formats["A"]

    def arrays(source):
        return [source.dense("B"), *source.packed("A", format).arrays.values()]

    placements = [Placement(operands, seed) for seed in range(10)]
    for original, *copies in zip(arrays(operands), *map(arrays, placements)):
        for copy in copies:
            np.testing.assert_array_equal(copy, original, strict=True)
            assert not np.shares_memory(copy, original)
            assert address(copy) % ALIGNMENT == address(original) % ALIGNMENT
        assert len({address(copy) % 4096 for copy in copies}) > 4
    assert placements[0].dense("B") is placements[0].dense("B")


def test_the_interval_covers_what_placement_does_to_a_time():
    job = spmm_job()
    schedule = Schedule(autotune.orders(job.kernel)[0])
    with closing(Harness(job.operands, PlacementBound(), job.blank.setting)) as harness:
        trial = harness.screen(schedule)
        harness.race([trial])
        timing, samples = harness.timing(schedule), list(trial.samples.values())
    # On one placement, every sample of this back end is the same.
    assert len(samples) == ROUNDS and len(set(samples)) > ROUNDS / 2
    assert timing.low < timing.high
    assert timing.low <= statistics.median(samples) <= timing.high
    assert job.blank.setting.moved
