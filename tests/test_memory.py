"""The memory at hand, under control groups that are laid out in a folder."""

import pytest

from autotune import LimitError, system
from autotune.memory import require_memory

MIB = 2**20


@pytest.fixture
def lay_out(tmp_path, monkeypatch):
    def write(files):
        for name, contents in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{contents}\n".replace("HERE", str(tmp_path)))

    monkeypatch.setattr(system, "_OWN_PROCESS", tmp_path)
    return write


def test_the_tightest_ancestor_counts_in_v2(lay_out):
    lay_out(
        {
            "cgroup": "0::/slurm/job/step",
            "mountinfo": "35 24 0:30 / HERE/v2 rw,nosuid shared:9 - cgroup2 cgroup2 rw,nsdelegate",
            "v2/slurm/memory.max": 900 * MIB,
            "v2/slurm/job/memory.max": 100 * MIB,
            "v2/slurm/job/memory.current": 90 * MIB,
            "v2/slurm/job/memory.stat": f"anon {60 * MIB}\nactive_file {10 * MIB}\ninactive_file {20 * MIB}",
            "v2/slurm/job/step/memory.max": "max",
            "v2/slurm/other/memory.max": MIB,
        }
    )
    assert system.cgroup_room() == 40 * MIB
    with pytest.raises(LimitError, match=r"past the 40\.0 MiB"):
        require_memory(50 * MIB, "This")


@pytest.mark.parametrize(("root", "folder"), [("/", "v1/docker/a"), ("/docker/a", "v1")])
def test_v1_on_the_host_and_in_a_container(lay_out, root, folder):
    lay_out(
        {
            "cgroup": "5:cpu,cpuacct:/elsewhere\n4:memory:/docker/a\n0::/",
            "mountinfo": "1 2 0:3 / HERE/cpu rw - cgroup cgroup rw,cpu\n"
            f"4 2 0:5 {root} HERE/v1 ro - cgroup x rw,memory",
            f"{folder}/memory.limit_in_bytes": 100 * MIB,
            f"{folder}/memory.usage_in_bytes": 50 * MIB,
            f"{folder}/memory.stat": f"inactive_file 0\ntotal_inactive_file {20 * MIB}",
        }
    )
    assert system.cgroup_room() == 70 * MIB


def test_without_control_groups_there_is_no_limit(lay_out):
    assert system.cgroup_room() is None


@pytest.mark.parametrize(("high", "room"), [("max", 70), (80 * MIB, 50), (200 * MIB, 70)])
def test_reclaimable_slab_is_free_and_memory_high_is_a_limit(lay_out, high, room):
    lay_out(
        {
            "cgroup": "0::/job",
            "mountinfo": "35 24 0:30 / HERE/v2 rw - cgroup2 cgroup2 rw",
            "v2/job/memory.max": 100 * MIB,
            "v2/job/memory.high": high,
            "v2/job/memory.current": 90 * MIB,
            "v2/job/memory.stat": f"slab_reclaimable {60 * MIB}\nslab_unreclaimable {5 * MIB}",
        }
    )
    assert system.cgroup_room() == room * MIB


def test_the_kernels_caches_are_free_in_v1(lay_out):
    lay_out(
        {
            "cgroup": "4:memory:/",
            "mountinfo": "4 2 0:5 / HERE/v1 ro - cgroup x rw,memory",
            "v1/memory.limit_in_bytes": 100 * MIB,
            "v1/memory.usage_in_bytes": 90 * MIB,
            "v1/memory.kmem.usage_in_bytes": 60 * MIB,
            "v1/memory.stat": "total_inactive_file 0",
        }
    )
    assert system.cgroup_room() == 70 * MIB
