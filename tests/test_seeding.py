"""Pipelines that are given no seed."""

import numpy as np
import pytest
import torch

from headrace.errors import ArgumentError
from headrace.pipeline import resuming, seeding
from tests.numbered import numbered, over, saved, taken, write_numbered
from tests.support import build, python


@pytest.fixture
def path(tmp_path):
    with torch.random.fork_rng(devices=[]):
        yield write_numbered(tmp_path)


@pytest.mark.parametrize("seed", [0, 2**63 + 5])
def test_they_follow_torchs_seed_and_differ_from_each_other_and_between_ranks(path, monkeypatch, seed):
    def two(seed, rank="0"):
        monkeypatch.setenv("RANK", rank)
        torch.manual_seed(seed)
        return [str(taken(numbered(path, seed=None))) for _ in range(2)]

    assert two(seed) == two(seed)
    assert len({*two(seed), *two(seed + 1), *two(seed, rank="1")}) == 6


def test_torchs_numbers_change_only_for_a_pipeline_that_needs_a_seed(path):
    def draws_from_torch(graph, seed=None, **settings):
        before = torch.manual_seed(0).get_state()
        build(lambda fn, _: graph(fn), seed=seed, **settings).run()
        return not torch.equal(before, torch.get_rng_state())

    assert not draws_from_torch(lambda fn: fn.readers.caffe(path=path)[1] + 1)
    assert not draws_from_torch(lambda fn: fn.readers.caffe(path=path, random_shuffle=True, seed=1)[1])
    assert not draws_from_torch(lambda fn: fn.random.uniform(), seed=1)
    assert draws_from_torch(lambda fn: fn.random.uniform())
    assert draws_from_torch(lambda fn: fn.readers.caffe(path=path)[1], on_error="skip")
    for order in ({"random_shuffle": True}, {"sample_weights": np.ones(23)}, {"sampler": range(9)}):
        assert draws_from_torch(lambda fn, order=order: fn.readers.caffe(path=path, **order)[1])


def test_with_no_seed_anywhere_even_forked_children_differ():
    script = """
import os
from headrace import Pipeline

if child := os.fork():
    os.waitpid(child, 0)
print(Pipeline(1).seed)
"""
    assert len(set(python("-c", script).stdout.split())) == 2


def test_another_ranks_state_serves_only_if_torch_has_the_seed_that_it_had(path, monkeypatch):
    def rank(number, seed):
        for module in (resuming, seeding):
            monkeypatch.setattr(module, "group_rank", lambda: [number, 2])
        torch.manual_seed(seed)
        return numbered(path, seed=None, shard_id=number, num_shards=2)

    next(first := rank(0, 5))
    state = saved(first)
    next(one_pass := iter(rank(1, 5)))
    (second := rank(1, 5)).load_state_dict(state)
    assert taken(second) == taken(one_pass)
    with pytest.raises(ArgumentError, match="give torch one seed on all ranks and in both runs"):
        rank(1, 6).load_state_dict(state)


@pytest.mark.parametrize("steps", [0, 1, 4])
def test_a_state_brings_the_seed_of_workers_global_generators(steps):
    graph = lambda fn, _: (fn.external_source(lambda _: np.random.rand(1), parallel=True), fn.random.uniform())
    first, second = (over(build(graph, batch_size=2, seed=None, py_num_workers=2), size=14) for _ in range(2))
    taken(one_pass := iter(first), steps)
    second.load_state_dict(saved(first))
    assert [taken(second), taken(second)] == [taken(one_pass), taken(first)]
