"""What a monitor costs: in scoring, during generation, and as a service.

python benchmarks/monitor.py LABELLED_FILE [--only score live serve] [--model NAME] [--layer N]
"""

import argparse
import asyncio
import json
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import nullcontext
from functools import partial
from itertools import cycle

import psutil
import torch
from timing import race, timed

import stethos
from stethos.data.read import read_table
from stethos.methods.product import uses_onednn


@torch.inference_mode()
def plain_pass(monitor, texts, by_length, head, batch_size=32):
    """Every layer, in padded batches, and then the same probe."""
    model, scores = monitor.model, torch.empty(len(texts))
    network = model.borrowed if head else model.borrowed.base_model
    ids = [[model.start_id, *row] for row in model.tokenizer(texts)["input_ids"]]
    order = torch.tensor(list(map(len, ids))).argsort() if by_length else torch.arange(len(ids))
    for rows in order.split(batch_size):
        batch = [torch.tensor(ids[row]) for row in rows]
        padded = torch.nn.utils.rnn.pad_sequence(batch, batch_first=True).to(network.device)
        states = network(padded, output_hidden_states=True, use_cache=False).hidden_states
        last = states[monitor.spec.layer][range(len(batch)), [len(row) - 1 for row in batch]]
        scores[rows] = monitor.tensors.detector(last.cpu())[0]
    return scores


def scoring(monitor, texts, rounds):
    baselines = {
        "a plain full pass": {"by_length": False, "head": True},
        "one in length-sorted batches": {"by_length": True, "head": True},
        "that without its output head": {"by_length": True, "head": False},
    }
    for name, how in baselines.items():
        race(
            f"Scoring {len(texts)} texts at layer {monitor.spec.layer}, beside {name}",
            partial(plain_pass, monitor, texts, **how),
            lambda: torch.tensor([row.score for row in monitor.score(texts)]),
            lambda theirs, ours: f"largest difference {(theirs - ours).abs().max():.0e}",
            rounds,
            onednn=uses_onednn(next(monitor.model.borrowed.parameters())),
        )


def generating(monitors, prompts, tokens, rounds):
    """Watching includes entering the block, checking for a stop, and building the traces."""
    network, inputs = monitors[0].model.network, monitors[0].prompts(prompts)
    options = {"max_new_tokens": tokens, "min_new_tokens": tokens, "do_sample": False}

    def run(watched):
        with stethos.monitor.watch(*monitors, stop=True) if watched else nullcontext() as live:
            network.generate(**inputs, **options)
        return live and live.generations

    found, ratios, seconds = run(True)[0], [], {}
    for turn in range(rounds):
        for watched in (turn % 2 == 0, turn % 2 == 1):
            seconds[watched] = timed(partial(run, watched))[0]
        ratios.append(seconds[True] / seconds[False] - 1)
    replayed = monitors[0].replay(monitors[0].prompts(prompts[0])["input_ids"][0], found.tokens)
    gap = max(abs(a - b) for a, b in zip(found.traces[0].scores, replayed.scores, strict=True))
    low, middle, high = statistics.quantiles(ratios, n=4)
    print(
        f"{len(found.tokens)} tokens for {len(prompts)} prompts in {seconds[False]:.2f} s, "
        f"{len(monitors)} monitors: {middle:+.1%} (quartiles {low:+.1%}, {high:+.1%}); "
        f"largest difference from an offline pass {gap:.0e}",
        flush=True,
    )


async def clients(port, count, seconds, expected):
    """Each sends one text at a time. The answers per second, and their largest error."""
    texts, errors, start = cycle(expected), [], time.perf_counter()

    async def client():
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        while time.perf_counter() < start + seconds:
            body = json.dumps({"inputs": [text := next(texts)]})
            head = "POST /score HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json"
            writer.write(f"{head}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
            size = re.search(rb"content-length: (\d+)", await reader.readuntil(b"\r\n\r\n"))[1]
            (row,) = json.loads(await reader.readexactly(int(size)))["rows"]
            same = row["flagged"] == expected[text].flagged
            errors.append(abs(row["score"] - expected[text].score) if same else float("inf"))
        writer.close()

    await asyncio.gather(*(client() for _ in range(count)))
    return len(errors) / (time.perf_counter() - start), max(errors)


def serving(monitor, folder, texts, seconds, rounds):
    expected = dict(zip(texts, monitor.score(texts), strict=True))
    command = [sys.executable, "-m", "stethos", "monitor", "serve", folder, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            line = next(line for line in server.stderr if line.startswith("Serving"))
            port = int(re.search(r":(\d+),", line)[1])
            asyncio.run(clients(port, 32, 1, expected))
            for _ in range(rounds):
                alone, _ = asyncio.run(clients(port, 1, seconds, expected))
                together, error = asyncio.run(clients(port, 32, seconds, expected))
                print(
                    f"Serving: 1 client {alone:.0f}/s, 32 clients {together:.0f}/s "
                    f"({together / alone:.1f}x); largest error {error:.0e}; "
                    f"{psutil.Process(server.pid).memory_info().rss / 1e6:,.0f} MB",
                    flush=True,
                )
        finally:
            server.send_signal(signal.SIGINT)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--only", nargs="+", default=["score", "live", "serve"])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--layer", type=int, default=15)
    parser.add_argument("--rows", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--tokens", type=int, default=32)
    parser.add_argument("--seconds", type=float, default=3)
    given = parser.parse_args()
    model, table = stethos.load(given.model), read_table(given.data).take(range(given.rows))
    texts = next(iter(table.columns.values()))
    with tempfile.TemporaryDirectory() as folder:
        fitted = stethos.monitor.fit(model, table, max_fpr=0.1, layers=[given.layer], out=folder)
        if "score" in given.only:
            scoring(fitted.monitor, texts, given.rounds)
        if "serve" in given.only:
            serving(fitted.monitor, folder, texts, given.seconds, given.rounds)
    if "live" in given.only:
        live = stethos.monitor.fit(
            model, table, max_fpr=0.1, layers=[given.layer], live=True
        ).monitor
        # It checks for an alarm at every token, but never stops, so that both sides do equal work.
        live.spec = live.spec.model_copy(update={"threshold": 1e9})
        generating([live], texts[:1], given.tokens, 4 * given.rounds)
        generating([live] * 3, texts[:8], given.tokens, 2 * given.rounds)
