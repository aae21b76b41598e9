"""Staged training among several processes."""

import signal
import socket

import pytest
from jobs import differences, saved

from stethos.engine.training import Tuner

pytest.importorskip("resource", reason="needs fork")
from processes import Command


def die_in_the_second_stage():
    def train(*arguments, **named):
        Tuner.train = lambda *_, **__: signal.raise_signal(signal.SIGKILL)
        return plain(*arguments, **named)

    plain, Tuner.train = Tuner.train, train


def start_ranks(words, second=lambda: None):
    with socket.create_server(("127.0.0.1", 0)) as free:
        meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free.getsockname()[1]}
    first = Command(words, RANK=0, WORLD_SIZE=2, **meeting)
    return first, Command(words, second, RANK=1, WORLD_SIZE=2, **meeting)


def test_two_ranks_give_one_processs_result_also_after_one_is_killed(jobs, tmp_path):
    words = [*jobs.words("recency"), "--out"]
    alone = Command([*words, tmp_path / "alone"], STETHOS_CACHE=jobs.new_cache())
    assert alone.status() == 0

    lost = start_ranks([*words, tmp_path / "both"], die_in_the_second_stage)
    assert all(rank.status() for rank in lost)
    again = start_ranks([*words, tmp_path / "both"])
    assert [rank.status() for rank in again] == [0, 0]
    assert max(rank.tokens for rank in again) < 0.45 * alone.tokens
    assert not differences(saved(tmp_path / "both"), saved(tmp_path / "alone"), 0.01)
