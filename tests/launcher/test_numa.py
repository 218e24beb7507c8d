"""Ranks on their own NUMA nodes, on a made-up machine."""

import os
import subprocess
import sys

import pytest

from mslaunch.launcher.agent import numa
from mslaunch.pipeline.base import cpus


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def make(*lists, allowed=range(192)):
        for number, text in enumerate(lists):
            (tmp_path / f"node{number}").mkdir()
            (tmp_path / f"node{number}/cpulist").write_text(f"{text}\n")
        monkeypatch.setattr(numa, "NODES", tmp_path)
        monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(allowed))

    return make


def test_ranks_get_equal_shares_in_order_or_none(machine):
    machine("0-1,8-9", "2-3,10-11", "", "4-5,12-13", "6-7,14,15")  # one node has only memory
    nodes = [{0, 1, 8, 9}, {2, 3, 10, 11}, {4, 5, 12, 13}, {6, 7, 14, 15}]

    assert numa.cpus_by_rank(8, {}) == [node for node in nodes for _ in range(2)]
    assert numa.cpus_by_rank(2, {}) == [nodes[0] | nodes[1], nodes[2] | nodes[3]]
    assert [numa.cpus_by_rank(ranks, {}) for ranks in (1, 3, 6)] == [[], [], []]
    assert numa.cpus_by_rank(8, {"MSLAUNCH_NUMA": "off"}) == []


@pytest.mark.parametrize(("allowed", "places"), [(range(2, 6), [{2, 3}, {4, 5}]), (range(5), []), (range(4), [])])
def test_only_the_cpus_that_the_job_may_use_are_dealt(machine, allowed, places):
    machine("0-3", "4-7", allowed=allowed)
    assert numa.cpus_by_rank(2, {}) == places


def test_a_rank_inherits_its_cpus_and_taskset_overrides_them():
    before = os.sched_getaffinity(0)
    show = [sys.executable, "-c", "import os; print(*os.sched_getaffinity(0))"]
    with numa.inherited(frozenset({min(before)})):
        found = [subprocess.check_output(argv) for argv in (show, ["taskset", "-c", str(max(before)), *show])]

    assert list(map(int, found)) == [min(before), max(before)]
    assert os.sched_getaffinity(0) == before


def test_a_rank_on_its_own_node_does_not_divide_it_among_all_ranks(machine, monkeypatch):
    machine(allowed=range(48))
    monkeypatch.setattr(os, "cpu_count", lambda: 192)
    monkeypatch.setattr(cpus, "_quota", lambda: 192)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "8")
    monkeypatch.setenv(numa.SHARING_RANKS, "2")
    assert cpus.usable_cpus() == 24
