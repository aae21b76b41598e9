"""Commands in processes of their own, forked from this one so that torch is imported only once."""

import multiprocessing
import os
import resource
import sys
import time
from functools import wraps

import psutil
import torch
from transformers import GPT2Model

from stethos import cli
from stethos.engine import capture, sweeps


class Command:
    """It starts at once. `prepare` runs first, in the new process."""

    def __init__(self, words, prepare=lambda: None, **environment):
        context = multiprocessing.get_context("fork")
        self._counts = context.RawArray("d", 3)
        arguments = [*map(str, words), "--device", "cpu"], prepare, environment
        self._process = context.Process(target=self._run, args=arguments, daemon=True)
        self._process.start()

    tokens = property(lambda self: self._counts[0], doc="That have gone into a GPT-2 so far.")
    seconds = property(lambda self: self._counts[1], doc="Of the processor, once it has ended.")
    peak_bytes = property(lambda self: self._counts[2], doc="Likewise.")

    def _run(self, words, prepare, environment):
        os.environ.update({name: str(value) for name, value in environment.items()})
        torch.set_num_threads(1)  # the parent's threads are not here
        forward = GPT2Model.forward

        @wraps(forward)
        def counted(network, input_ids, *args, **named):
            self._counts[0] += input_ids.numel()
            return forward(network, input_ids, *args, **named)

        GPT2Model.forward = counted
        prepare()
        status = cli.run(words)
        self._counts[1:] = time.process_time(), 1024 * resource.getrusage(0).ru_maxrss
        sys.exit(status)

    def status(self):
        self._process.join()
        return self._process.exitcode

    def kill(self, signal, *, seconds=0, tokens=0):
        """Once it has used so much of the processor and read so much. False if it ended first."""
        while self._process.is_alive():
            watched = psutil.Process(self._process.pid)
            if sum(watched.cpu_times()[:2]) >= seconds and self.tokens >= tokens:
                watched.send_signal(signal)
                break
            time.sleep(0.002)
        return self.status() != 0


def in_small_pieces():
    """A tiny model's work is then cut into many pieces, as a large model's is."""
    capture._BYTES_IN_A_SLAB = 5_000
    sweeps.token_budget = lambda _: 64
