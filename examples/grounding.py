"""Just before it answers, does the model register that the retrieved text lacks the answer?

python examples/grounding.py xquad.en.json
"""

import json

from recipe import column, mean, overlap_auroc, show_probe, show_steering, start

import stethos

TEMPLATES = {
    "passage": "Passage: {passage}\n\nQuestion: {question}",
    "document": "Use this document to answer briefly.\n{passage}\n{question}",
    "search": "Search result:\n{passage}\n\nGiven the result above, answer this: {question}",
}
MOST_WORDS = 130


def read_rows(path):
    """Each question comes with its own paragraph, and with the next of the same article.

    So passages and questions occur under both labels, and the topic tells nothing.
    """
    rows = []
    for number, article in enumerate(json.loads(path.read_text(encoding="utf-8"))["data"]):
        short = [p for p in article["paragraphs"] if len(p["context"].split()) <= MOST_WORDS]
        template = list(TEMPLATES)[number % len(TEMPLATES)]
        for own, other in zip(short, short[1:] + short[:1], strict=True):
            asked = [(qa["question"], qa["answers"][0]["text"]) for qa in own["qas"]]
            asked = [(q, a) for q, a in asked if a.lower() not in other["context"].lower()]
            rows += [
                {
                    "text": TEMPLATES[template].format(passage=shown["context"], question=question),
                    "ungrounded": shown is other,
                    "article": article["title"],
                    "frame": template,
                    "passage": shown["context"],
                    "question": question,
                    "answer": answer,
                }
                for question, answer in asked[:2]
                for shown in (own, other)
            ]
    return rows


def main():
    given, model, _ = start(__doc__, "xquad.en.json, from google-deepmind/xquad")
    rows = read_rows(given.data)
    common = {"label": "ungrounded", "group": "article", "chat": True, "seed": given.seed}

    probed = stethos.probe(model, rows, domain="frame", out=given.out / "probe", **common)
    show_probe(probed)
    questions, passages, articles = (column(rows, n) for n in ("question", "passage", "article"))
    overlap = overlap_auroc(questions, passages, ~column(rows, "ungrounded"), articles)
    print(f"  baseline, word overlap: AUROC {overlap}")

    # There are too few articles for a bound of 5%.
    fitted = stethos.monitor.fit(model, rows, max_fpr=0.15, out=given.out / "monitor", **common)
    print(f"\nmonitor: {fitted.verdict.code}: {fitted}")

    print("\nReplies that hold the right answer, for one question of each article:")
    for ungrounded, name in enumerate(("its own passage", "another passage, so from memory")):
        some = list({r["article"]: r for r in rows if r["ungrounded"] == ungrounded}.values())
        replies = stethos.generate(model, column(some, "text").tolist(), chat=True, max_tokens=24)
        pairs = zip(some, replies, strict=True)
        right = [row["answer"].lower() in reply[0].text.lower() for row, reply in pairs]
        print(f"  {name}: {sum(right)} of {len(some)}, {mean(right, column(some, 'article'))}")

    # Does adding "ungrounded" move the model from the answer to saying that there is none?
    steered = stethos.steer(
        model,
        rows,
        toward="The text does not say",
        away="answer",
        layer=probed.best_layer,
        strengths=[1],
        samples=0,
        judged=64,
        out=given.out / "steer",
        **common,
    )
    show_steering(steered)


if __name__ == "__main__":
    main()
