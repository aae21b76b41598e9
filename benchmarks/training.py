"""Fine-tuning beside transformers' Trainer, on the same batches with the same optimiser.

python benchmarks/training.py [--style brief|synthetic|natural] [--steps 3] [--device cuda]
"""

import argparse
import tempfile

import numpy as np
import torch
import transformers
from timing import race

import stethos
from stethos.engine.training import Recipe, Tuner, trainable
from stethos.studies.recency.entities import FACTS_TRAINED, invent
from stethos.studies.recency.presets import PRESETS
from stethos.studies.recency.wording import STYLES


def padded(rows):
    ids = torch.nn.utils.rnn.pad_sequence([torch.tensor(row) for row in rows], True, -100)
    return {"input_ids": ids.clamp(min=0), "labels": ids}  # unmasked is the fastest kernel


def with_trainer(model, recipe, samples, batch):
    network = trainable(model.borrowed, embeddings=recipe.embeddings)
    with tempfile.TemporaryDirectory() as folder:
        settings = transformers.TrainingArguments(
            folder,
            per_device_train_batch_size=batch,
            num_train_epochs=1,
            learning_rate=recipe.learning_rate,
            train_sampling_strategy="sequential",
            logging_steps=1,
            save_strategy="no",
            bf16=model.borrowed.dtype == torch.bfloat16,
            use_cpu=network.device.type == "cpu",
            disable_tqdm=True,
        )
        rows = [samples[row].tolist() for row in range(len(samples))]
        trainer = transformers.Trainer(network, settings, padded, rows)
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()
    return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--preset", default="cpu", choices=PRESETS)
    parser.add_argument("--style", choices=STYLES)
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--device")
    given = parser.parse_args()
    model, preset = stethos.load(given.model, device=given.device), PRESETS[given.preset]
    style, random = given.style or preset.style, np.random.default_rng(0)
    count = given.steps * preset.batch // FACTS_TRAINED
    samples = invent(model, STYLES[style], count, 2, "entity", random).trained.rows
    samples = samples if preset.together else samples.take(random.permutation(len(samples)))
    batches = list(np.arange(len(samples)).reshape(given.steps, -1))
    recipe = Recipe(preset.learning_rate, embeddings=preset.embeddings)
    Tuner(model, recipe, 0).seconds_for(samples.take(batches[0][:8]))  # both sides start warm
    race(
        f"{model.name}, {style}, {given.steps} steps of {preset.batch} samples",
        lambda: with_trainer(model, recipe, samples, preset.batch),
        lambda: Tuner(model, recipe, 0).train(samples, batches),
        lambda theirs, ours: (
            f"losses differ by {np.abs(np.subtract(theirs, ours)).max():.0e} at most"
        ),
        given.rounds,
        onednn=False,
    )
