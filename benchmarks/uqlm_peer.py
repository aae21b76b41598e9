"""`interrogate` beside uqlm, which also answers a question and sees whether five samples agree.

    python benchmarks/uqlm_peer.py [--questions 8]

uqlm computes its cheapest score alone. Ours also reconstructs and gives every default signal.
"""

import argparse
import asyncio

from generation import SAMPLES, TOKENS, batched, spread
from langchain_core.language_models import SimpleChatModel
from timing import race, use_the_best_blas
from uqlm import BlackBoxUQ

import stethos
from stethos.data.read import read_table
from stethos.studies.interrogate.evidence import Case
from stethos.studies.interrogate.options import MODEL


def as_chat_model(model):
    """uqlm takes a LangChain model, and asks it for one sample at a time."""

    class Local(SimpleChatModel):
        temperature: float = 0.0
        _llm_type = property(lambda _: "local")

        def _call(self, messages, *_, **__):
            sampling = {"do_sample": True, "temperature": self.temperature, "top_k": 0}
            options = sampling if self.temperature else {"do_sample": False}
            return batched(model, [messages[-1].content], 1, **options)[0].strip()

        async def _agenerate(self, messages, *_, **__):
            return self._generate(messages)  # threads would only fight over the cores

    return Local()


def main():
    use_the_best_blas()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--questions", type=int, default=8)
    questions = spread(
        read_table("example:provinces").columns["question"], parser.parse_args().questions
    )
    model = stethos.load(MODEL)
    asker = stethos.Interrogator(
        model, examples="example:provinces-solved", max_tokens=TOKENS, cache=False
    )
    asker.check("What is the capital of Peru?")  # loads the embedder
    prompts = [asker.forward_frame([]).prompt(question) for question in questions]
    peer = BlackBoxUQ(as_chat_model(model), scorers=["exact_match"], use_best=False)

    def agreement(theirs, ours):
        equal = sum(a == b.answer for a, b in zip(theirs.data["responses"], ours, strict=True))
        return f"answers equal on {equal} of {len(ours)}"

    race(
        f"{len(questions)} questions",
        lambda: asyncio.run(peer.generate_and_score(prompts, SAMPLES, show_progress_bars=False)),
        lambda: asker.examine([Case(question) for question in questions]),
        agreement,
        rounds=1,
        onednn=False,
    )


if __name__ == "__main__":
    main()
