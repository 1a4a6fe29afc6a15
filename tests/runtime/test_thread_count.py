import os

import pytest
from processes import run_python

import dotfuse
from dotfuse.runtime.parallel.threads import default_num_threads

V1, V2 = "4:cpu,cpuacct:/pod\n3:memory:/pod\n", "0::/pod/box\n"
V1_QUOTA = {"quota": "300000\n", "period": "100000\n"}


@pytest.fixture(autouse=True)
def many_cpus(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)))


@pytest.mark.parametrize(
    ("groups", "files", "wanted"),
    [
        (V2, {"pod/box/cpu.max": "200000 100000\n"}, 2),
        (V2, {"pod/box/cpu.max": "50000 100000\n"}, 1),
        (V2, {"pod/box/cpu.max": "max 100000\n"}, 64),
        (V2, {"pod/box/cpu.max": "800000 100000\n", "pod/cpu.max": "350000 100000\n"}, 3),
        (V2, {"cpu.max": "400000 100000\n"}, 4),
        (V2, {"cpu.max": "nonsense"}, 64),
        (V1, {"cpu,cpuacct/cpu.cfs_quota_us": "500000\n", "cpu,cpuacct/cpu.cfs_period_us": "100000\n"}, 5),
        (V1, {"cpu,cpuacct/cpu.cfs_quota_us": "-1\n", "cpu,cpuacct/cpu.cfs_period_us": "100000\n"}, 64),
        *[
            (f"4:{listed}:/pod\n", {f"{mount}/pod/cpu.cfs_{name}_us": text for name, text in V1_QUOTA.items()}, wanted)
            for listed, mount, wanted in [
                ("cpuacct,cpu", "cpu,cpuacct", 3),
                ("cpu,cpuacct", "cpuacct,cpu", 3),
                ("cpuset,cpu,cpuacct", "cpu", 3),
                ("cpuset", "cpu,cpuacct", 64),
            ]
        ],
    ],
)
def test_cgroup_quota(tmp_path, groups, files, wanted):
    for name, text in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{k}": v for k, v in files.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert default_num_threads({}, tmp_path) == wanted


def test_affinity(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {4, 5})
    assert default_num_threads({}, tmp_path) == 2


@pytest.mark.parametrize(("value", "wanted"), [("3", 3), (" 4,2", 4), ("999", 64), ("", 64), ("0", 64), ("many", 64)])
def test_openmp_variable(tmp_path, value, wanted):
    assert default_num_threads({"OMP_NUM_THREADS": value}, tmp_path) == wanted


def test_our_own_variable_comes_first(tmp_path):
    assert default_num_threads({"OMP_NUM_THREADS": "1", "DOTFUSE_NUM_THREADS": "70"}, tmp_path) == 70


@pytest.mark.parametrize("value", [0, -1, 1.5, "two", 10**30])
def test_bad_counts_are_refused(value):
    with pytest.raises(dotfuse.DotfuseError, match="number of threads"):
        dotfuse.set_num_threads(value)
    with pytest.raises(dotfuse.DotfuseError, match="DOTFUSE_NUM_THREADS"):
        default_num_threads({"DOTFUSE_NUM_THREADS": str(value)})


@pytest.mark.parametrize("first", ["import threadpoolctl", "dotfuse.get_num_threads()"])
def test_threadpoolctl_sets_the_count(first):
    pytest.importorskip("threadpoolctl")
    code = f"""
        {first}
        dotfuse.set_num_threads(5)
        import threadpoolctl
        with threadpoolctl.threadpool_limits(2):
            print(dotfuse.get_num_threads())
        print([pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "dotfuse"])
    """
    assert run_python(code).split() == ["2", "[5]"]
