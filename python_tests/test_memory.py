import copy

import torch

from mmrec_fast._runtime import memory

CPU = torch.device("cpu")


def large(rows=1000):
    return memory.empty((rows, 300), torch.float32, CPU)


def test_a_block_is_reused_only_once_nothing_sees_it():
    first = large().fill_(1)
    address, corner, array = first.data_ptr(), first[:2, :2], first.numpy()[5]
    del first
    assert large().fill_(2).data_ptr() != address
    assert copy.deepcopy(corner).eq(1).all()
    del corner
    assert large().fill_(2).data_ptr() != address
    assert (array == 1).all()
    del array
    assert large().data_ptr() == address


def test_idle_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(memory, "_MOST_IDLE", 8 << 20)
    for rows in range(1000, 9000, 500):
        assert large(rows).shape == (rows, 300)
        assert sum(map(len, memory._idle)) <= 8 << 20


def test_a_loop_keeps_every_block_until_it_ends(monkeypatch):
    monkeypatch.setattr(memory, "_MOST_IDLE", 1 << 20)
    with memory.recycling_all():
        memory.empty((1 << 20,), torch.float32, torch.device("cpu")).fill_(7)
        assert memory.empty((1 << 20,), torch.float32, torch.device("cpu"))[-1] == 7
    assert sum(map(len, memory._idle)) <= 1 << 20
