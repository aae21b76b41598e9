"""Fine-tuning a copy of a decoder on every token, with each batch's shared prefixes run once."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from time import perf_counter
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, distributed, nn

from stethos.data.ragged import Integers, Ragged, runs
from stethos.engine.kernels import training_kernels
from stethos.engine.model import Model
from stethos.engine.planning import plan, token_budget
from stethos.engine.readouts import Head
from stethos.engine.tree import prefix_order, shared_with_previous
from stethos.errors import InputError, first_line, is_out_of_memory
from stethos.ranks import this_rank


@dataclass(frozen=True)
class Recipe:
    learning_rate: float
    optimiser: Literal["adamw", "adafactor"] = "adamw"
    lora: int | None = None  # the adapter's rank
    embeddings: bool = True  # whether they and the head are trained too


def trainable(network: Any, *, embeddings: bool) -> Any:
    """A copy in float32, without dropout, and with any adapter merged."""
    copy = deepcopy(getattr(network, "_orig_mod", network))
    copy = copy.merge_and_unload() if hasattr(copy, "merge_and_unload") else copy
    weights = list(copy.parameters())
    if not weights or any(w.is_meta or not w.is_floating_point() for w in weights):
        raise InputError(
            "This model's weights are quantised, offloaded or absent. Give a plain one."
        )
    copy = copy.float().eval().requires_grad_()
    if not embeddings:
        for table in filter(None, (copy.get_input_embeddings(), copy.get_output_embeddings())):
            table.requires_grad_(False)
    return copy


class Tuner:
    """Trains `model`, which is its own copy. Under torchrun each process takes part of a batch."""

    def __init__(self, base: Model, recipe: Recipe, seed: int) -> None:
        if not base.causal:
            raise InputError(f"{base.name} is not a decoder, so it cannot be trained on texts.")
        network = trainable(base.borrowed, embeddings=recipe.embeddings)
        network = _adapted(network, recipe.lora, seed) if recipe.lora else network
        self.model = Model(
            base.name, network.config, base.tokenizer, lambda: network, blocks=base.blocks_name
        )
        self.recipe, self.stack = recipe, Head(self.model).stack
        self.weights = {name: w for name, w in network.named_parameters() if w.requires_grad}
        # A GPU multiplies in half precision where the model came in it.
        halved = base.borrowed.get_input_embeddings().weight.element_size() == 2
        self._autocast = halved and self.stack.like.is_cuda and torch.cuda.is_bf16_supported()
        self._budget = 2 * token_budget(self.stack) if self.stack.like.is_cpu else 8192

    def train(
        self,
        sequences: Ragged,
        batches: Sequence[Integers],
        advance: Callable[[], object] = lambda: None,
        *,
        last_only: bool = False,
    ) -> list[float]:
        """Each step's loss. The optimiser starts afresh, and its rate falls linearly to 0."""
        weights, losses = list(self.weights.values()), []
        optimiser = self._optimiser(weights)
        schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, len(batches))
        for rows in batches:
            losses.append(self._gradients(sequences.take(rows), last_only))
            nn.utils.clip_grad_norm_(weights, 1.0)
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()
            advance()
        if not (found := torch.stack(losses)).isfinite().all():
            raise InputError("The loss stopped being finite. Lower --learning-rate.")
        return found.tolist()

    def seconds_for(self, batch: Ragged) -> float:
        """What a step on this batch takes, found without changing a weight."""
        for _ in range(1 if self.stack.like.is_cpu else 2):  # a GPU's first pass is its slowest
            start = perf_counter()
            float(self._gradients(batch, False))
            self.model.borrowed.zero_grad()
        return perf_counter() - start

    @torch.no_grad()
    def restore(self, weights: dict[str, Tensor]) -> None:
        for name, weight in self.weights.items():
            weight.copy_(weights[name])

    def _optimiser(self, weights: list[Tensor]) -> torch.optim.Optimizer:
        rate = self.recipe.learning_rate
        if self.recipe.optimiser == "adamw":
            return torch.optim.AdamW(weights, rate, weight_decay=0, fused=True)
        from transformers.optimization import Adafactor  # torch's own scales the rate otherwise

        return Adafactor(weights, rate, scale_parameter=False, relative_step=False)

    def _gradients(self, batch: Ragged, last_only: bool) -> Tensor:
        """Of the mean loss over the batch's scored tokens, which it returns."""
        scored = len(batch) if last_only else len(batch.items) - len(batch)
        batch = batch.take(prefix_order(batch))
        work = batch.lengths - shared_with_previous(batch)
        rank = this_rank()
        mine = np.flatnonzero(rank.takes(work))
        while True:
            try:
                loss = self._backward(batch, mine, work[mine], scored, last_only)
                break
            except (MemoryError, RuntimeError) as error:
                if self._budget == 1 or not is_out_of_memory(error):
                    raise
                self._budget = max(1, self._budget // 4)
                self.model.borrowed.zero_grad()
        if rank.of > 1:
            for weight in self.weights.values():
                weight.grad = torch.zeros_like(weight) if weight.grad is None else weight.grad
            across_ranks([loss, *(weight.grad for weight in self.weights.values())])
        return loss

    def _backward(
        self, batch: Ragged, rows: Integers, work: Integers, scored: int, last_only: bool
    ) -> Tensor:
        loss = self.stack.like.new_zeros(())
        with torch.enable_grad(), training_kernels(self.stack.network):
            for run in runs(work, self._budget):
                for part in self._losses(batch.take(rows[run]), last_only):
                    (part / scored).backward()
                    loss += part.detach().to(loss) / scored
        return loss

    def _losses(self, sequences: Ragged, last_only: bool) -> Iterator[Tensor]:
        """Summed over tokens, for each pass. A last token predicts nothing, so it is not run."""
        lengths, positions = sequences.lengths - 1, sequences.positions
        inputs = Ragged.split(sequences.items[positions < lengths[sequences.owners]], lengths)
        passes = plan(self.stack, inputs, len(inputs.items))
        pairs = np.stack([passes.nodes.items, sequences.items[positions > 0]])
        pairs = pairs[:, inputs.starts + lengths - 1] if last_only else pairs
        for batch in passes.batches:
            inside = pairs[:, (pairs[0] >= batch.start) & (pairs[0] < batch.stop)]
            with torch.autocast(self.stack.like.device.type, torch.bfloat16, self._autocast):
                logits = batch.forward().logits.flatten(0, 1)
            nodes, tokens = torch.from_numpy(inside).to(logits.device)
            yield -logits.float().log_softmax(1)[nodes - batch.start, tokens].sum()


@contextmanager
def joined() -> Iterator[None]:
    """Connect the job's processes, if there are several and the user has not."""
    connects = this_rank().of > 1 and not distributed.is_initialized()
    if connects:
        try:
            distributed.init_process_group()
        except ValueError as error:
            raise InputError(
                f"The job's processes cannot meet to train ({first_line(error)}). Use torchrun."
            ) from error
    try:
        yield
    finally:
        if connects:
            distributed.destroy_process_group()


def across_ranks(tensors: Sequence[Any]) -> None:
    """Replace each tensor by its sum over the job's processes."""
    if this_rank().of > 1:
        for pending in [distributed.all_reduce(tensor, async_op=True) for tensor in tensors]:
            pending.wait()


def _adapted(network: Any, rank: int, seed: int) -> Any:
    from peft import LoraConfig, get_peft_model

    settings = LoraConfig(r=rank, lora_alpha=rank, target_modules="all-linear")
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        return get_peft_model(network, settings).eval()
