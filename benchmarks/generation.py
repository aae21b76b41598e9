"""Five reconstructions per answer after a few-shot prompt, beside batched `generate`.

python benchmarks/generation.py [--model NAME] [--answers 24] [--batch 12] [--rounds 1]
"""

import argparse

import torch
from timing import race, timed, use_the_best_blas

import stethos
from stethos.data.read import read_table
from stethos.studies.interrogate.options import MODEL
from stethos.studies.interrogate.prompts import Frame

SAMPLES, TEMPERATURE, TOKENS = 5, 0.6, 16


def spread(items, count):
    return items[:: len(items) // count][:count]


def batched(model, prompts, batch, **sampling):
    """The baseline at its best: like lengths together, and a newline as an end token."""
    tokenizer, network, found = model.tokenizer, model.borrowed, {}
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    ends = [tokenizer.eos_token_id, *(tokenizer.encode(end)[-1] for end in ("\n", "\n\n"))]
    ordered = sorted(prompts, key=lambda prompt: len(tokenizer.encode(prompt)))
    for start in range(0, len(ordered), batch):
        some = ordered[start : start + batch]
        inputs = tokenizer(some, padding=True, padding_side="left", return_tensors="pt")
        with torch.inference_mode():
            ids = network.generate(
                **inputs.to(network.device),
                max_new_tokens=TOKENS,
                eos_token_id=ends,
                pad_token_id=tokenizer.pad_token_id,
                **sampling,
            )
        texts = tokenizer.batch_decode(
            ids[:, inputs.input_ids.shape[1] :], skip_special_tokens=True
        )
        found |= zip(some, texts[:: len(texts) // len(some)], strict=True)
    return [found[prompt].partition("\n")[0] for prompt in prompts]


def main():
    use_the_best_blas()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--answers", type=int, default=24)
    parser.add_argument("--batch", type=int, default=12, help="answers in a call of the baseline")
    parser.add_argument("--rounds", type=int, default=1)
    arguments = parser.parse_args()
    model = stethos.load(arguments.model)
    solved = list(zip(*read_table("example:provinces-solved").columns.values(), strict=True))
    frame = Frame.backward(solved, chat=False, lines=False)
    answers = read_table("example:provinces").columns["gold"]
    every = [frame.prompt(answer.partition("|")[0]) for answer in answers]
    prompts = spread(every, arguments.answers)

    def ours(prompts, **options):
        return stethos.generate(
            model, prompts, max_tokens=TOKENS, stop="\n", cache=False, **options
        )

    greedy = [sample.text for (sample,) in ours(prompts)]
    equal = sum(map(str.__eq__, greedy, batched(model, prompts, len(prompts), do_sample=False)))
    drawn = {"samples": SAMPLES, "temperature": TEMPERATURE}
    sampling = {"do_sample": True, "temperature": TEMPERATURE, "top_k": 0, "top_p": 1.0}
    race(
        f"{len(prompts)} answers, prompts of {len(model.tokenizer.encode(prompts[0]))} tokens",
        lambda: batched(model, prompts, arguments.batch, num_return_sequences=SAMPLES, **sampling),
        lambda: ours(prompts, **drawn),
        lambda *_: f"greedy output equal on {equal} of {len(prompts)}",
        rounds=arguments.rounds,
    )
    for some in (every[:1], every):
        seconds, _ = timed(lambda some=some: ours(some, **drawn))
        print(f"ours, {len(some)} at once: {seconds / len(some):.3f} s an answer")


if __name__ == "__main__":
    main()
