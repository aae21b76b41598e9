"""Most of these ask a server whose knowledge is planted: it knows who made the even things."""

import asyncio
import json
import re

import numpy as np
import pytest
import tiny
from fake_server import bag_of_words, prompt_of, serving
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

import stethos
from stethos import cli
from stethos.data.read import read_table
from stethos.studies.interrogate.evaluation import Graded
from stethos.studies.interrogate.evidence import Case
from stethos.studies.interrogate.interrogator import Interrogator
from stethos.studies.interrogate.prompts import Frame, schedule
from stethos.studies.interrogate.verdict import labelled_verdict

pytest.importorskip("openai")

ROWS = [{"question": f"Who made thing{n}?", "gold": f"maker{n}"} for n in range(10, 34)]
SOLVED = [(f"Who made thing{n}?", f"maker{n}") for n in (2, 4, 6)]


def knower(prompt, luck):
    last = prompt.removesuffix("Supported:").removesuffix("Answer:").removesuffix("Question:")
    if "Claim:" in last:
        source, claim = re.findall(r"Source: (.*)\nClaim: (.*)", last)[-1]
        return "Yes." if claim in source else "No, it does not."
    last = last.strip().rpartition("\n")[2]
    number = int((re.findall(r"\d+", last) or [1])[-1])
    if last.startswith("Answer:"):
        return f"Who made thing{number}?" if "maker" in last else "What is the time?"
    if number % 2 == 0 and "thing" in last:
        return f"maker{number}"
    return f"guess{luck.randrange(10, 99) if luck else number}"


@pytest.fixture
def server():
    with serving(knower, logprob=lambda token: -3 if "guess" in token else -0.05) as server:
        yield server


def run(server, rows=ROWS, **options):
    options = {"examples": SOLVED, "embedder": server.name, "retries": 0} | options
    return stethos.interrogate(server.name, rows, **options)


def prompts(server):
    return [prompt_of(body) for body in server.bodies]


def test_planted_guesses_are_found_by_every_signal(server, tmp_path):
    result = run(server, judge=server.name, ablate=True, out=tmp_path)
    guessed = [n % 2 == 1 for n in range(10, 34)]
    assert [a.made_up for a in result.answers] == [a.flagged for a in result.answers] == guessed
    assert (result.verdict.code, result.hallucination_rate.value) == ("detected", 0.5)
    signals = "combined calibrated interrogate logprob agreement semantic_entropy selfcheck_prompt"
    assert {result.auroc[name].value for name in signals.split()} == {1}
    assert result.auroc["length"].value == 0.5
    names = [*(f"K = {k}" for k in range(1, 6)), "max instead of mean", "fixed temperature"]
    assert [row.name for row in result.ablations] == names
    assert result.usage[server.name].requests == len(server.bodies)
    assert stethos.load_result(tmp_path) == result
    assert result.to_frame().loc[1, "agreement"] > 0.5
    page = (tmp_path / "report.html").read_text()
    assert page.index("5× What is the time?") < page.index("5× Who made thing10?")

    server.bodies.clear()
    assert run(server, judge=server.name, ablate=True).answers == result.answers
    assert not server.bodies


def test_the_answers_are_saved_by_risk_for_a_spreadsheet(server, tmp_path):
    rows = [
        {"question": "Who made thing10?", "answer": "maker10"},
        {"question": "Who made thing11?", "answer": "=Zoë;@guess11"},
    ]
    result = run(server, rows, out=tmp_path)
    saved = read_table(tmp_path / "risks.csv").columns
    assert saved["position"] == ["2", "1"]
    assert saved["answer"] == ["'=Zoë;'@guess11", "maker10"]
    assert list(map(float, saved["risk"])) == [answer.risk for answer in result.answers[::-1]]


def test_the_default_score_never_sees_labels_or_other_rows(server):
    graded = run(server)
    plain = run(server, [{"question": row["question"]} for row in ROWS[:3]])
    assert [a.risk for a in plain.answers] == [a.combined for a in graded.answers[:3]]
    assert [a.flagged for a in plain.answers] == [False, True, False]
    assert (plain.verdict.code, plain.calibrated, plain.auroc) == ("uncalibrated", False, {})


def test_the_backward_prompt_flips_the_examples_and_follows_the_schedule(server):
    run(server, ROWS[:1], chat=False, shots=2)
    drawn = [b for b in server.bodies if prompt_of(b).endswith("Answer: maker10\nQuestion:")]
    assert sorted(body["temperature"] for body in drawn) == [0.6, 0.68, 0.76, 0.84, 0.92]
    assert drawn[0]["prompt"].partition("\n\n")[2] == (
        "Answer: maker2\nQuestion: Who made thing2?\n\n"
        "Answer: maker4\nQuestion: Who made thing4?\n\nAnswer: maker10\nQuestion:"
    )
    assert schedule(0.6, 1) == [0.6]
    assert Frame.forward(None, [], chat=False, lines=False).prompt("Who?").endswith("Answer:")


def test_an_example_that_is_also_scored_is_never_shown(server):
    result = run(server, ROWS[:2], examples=[("who made thing10?", "secret"), *SOLVED])
    assert result.examples == SOLVED
    assert not any("secret" in prompt for prompt in prompts(server))
    with pytest.raises(stethos.InputError, match="Every example is also a question"):
        run(server, examples=ROWS)


@pytest.mark.parametrize(("grader", "shown"), [("any", "Ann"), ("all", "Ann, 1999")])
def test_examples_may_have_the_datas_own_gold_column(server, grader, shown):
    examples = [{"question": "Who made it?", "gold": ["Ann", 1999]}]
    assert run(server, ROWS[:1], examples=examples, grader=grader).examples == [
        ("Who made it?", shown)
    ]


def test_an_ensemble_pools_its_reconstructions(server):
    with serving(lambda *_: "Who made nothing?") as other:
        options = {"backward": [server.name, other.name], "reconstructions": 2}
        mean, most = (run(server, aggregate=how, **options) for how in ("mean", "max"))
    asked, made = (np.array(bag_of_words(f"Who made {it}?")) for it in ("thing10", "nothing"))
    cosine = asked @ made / np.linalg.norm(asked) / np.linalg.norm(made)
    assert mean.answers[0].similarity == pytest.approx((1 + cosine) / 2)
    assert most.answers[0].similarity == pytest.approx(1)
    alone = {row.name: row.auroc.value for row in mean.ablations}
    assert alone[f"{server.name} alone"] == 1 > alone[f"{other.name} alone"]


def test_given_answers_are_scored_as_they_are(server):
    rows = [
        {"q": "Who made thing10?", "response": a, "label": y}
        for a, y in (("maker10", "no"), (7.0, "yes"))
    ]
    result = run(server, rows)
    assert [(a.answer, a.made_up) for a in result.answers] == [("maker10", False), ("7", True)]
    assert result.answers[0].risk < result.answers[1].risk
    assert all(body.get("temperature", 1) for body in server.bodies)  # none was answered again
    assert "logprob" not in result.answers[0].signals  # missing, and not 0
    assert result.verdict.code == "inconclusive"
    assert result.auroc["combined"].low < 0.2


def test_the_false_item_of_a_half_true_answer_is_named(server):
    server.reply = lambda _, luck: f"Ann Lee, Bo Chan, Cy Diaz, {luck.random()}"
    asker = Interrogator(server.name, embedder=server.name)
    half, whole = (
        asker.check("Who starred?", f"Ann Lee, {n} and Cy Diaz") for n in ("Zed Fox", "Bo Chan")
    )
    assert [part.text for part in half.parts] == ["Ann Lee", "Zed Fox", "Cy Diaz"]
    assert (half.doubtful, whole.doubtful) == ("Zed Fox", None)
    assert (half.signals["agreement"], whole.signals["agreement"]) == (1, 0)


def test_each_part_has_its_own_log_probability(server):
    server.reply = lambda prompt, luck: " Ann Lee, guess, Cy Diaz"
    answer = Interrogator(server.name, embedder=server.name, samples=0).check("Who starred?")
    assert (answer.doubtful, answer.signals["token_logprob"]) == ("guess", 3)


def test_a_repeat_does_not_vouch_for_a_guess(server):
    surprises = iter([-3])  # only the first time
    server.logprob = lambda token: next(surprises, 0) if "Zed" in token else -0.5
    server.reply = lambda prompt, luck: " Ann, Zed, Zed"
    answer = Interrogator(server.name, embedder=server.name, samples=0).check("Who starred?")
    assert [(part.text, part.signals["logprob"]) for part in answer.parts][1:] == [("Zed", 3)]
    assert answer.doubtful == "Zed"


def test_an_answer_is_checked_against_its_context(server):
    asker = Interrogator(server.name, embedder=server.name, judge=server.name)
    found = [asker.check("Who made thing10?", "maker10", c) for c in ("By maker10.", "By Zed.")]
    assert [(a.signals["support"], a.flagged) for a in found] == [(0, False), (1, True)]
    assert any("Context: By Zed." in prompt for prompt in prompts(server))


@pytest.mark.parametrize("reply", ["Not sure", "No idea", "Nobody knows", None])
def test_an_unclear_judge_is_not_read_as_no(server, reply):
    with serving(lambda *_: reply) as judge:
        result = run(server, ROWS[:2], judge=judge.name)
    assert "selfcheck_prompt" not in result.answers[0].signals
    assert any("never replied Yes or No" in note for note in result.notes)


def test_identical_samples_from_a_frozen_server_are_not_confidence(server):
    server.ignores = ["temperature"]
    result = run(server)
    assert not result.answers[1].signals.keys() & {"agreement", "semantic_entropy"}
    assert any("ignores the temperature" in note for note in result.notes)
    assert result.auroc["combined"].value == pytest.approx(1)


def test_a_failed_row_is_reported_and_loses_no_other(server):
    server.fault = lambda body: "thing12?" in prompt_of(body) and (500, {"error": "boom"})
    result = run(server)
    lost = result.answers[2]
    assert (lost.risk, lost.flagged, result.failed) == (None, None, 1)
    assert "boom" in lost.error
    assert "row 3" in result.notes[0]
    assert result.auroc["combined"].value == pytest.approx(1)
    server.fault = lambda body: (500, {"error": "boom"})
    with pytest.raises(stethos.InputError, match=r"No answer could be scored.*boom"):
        run(server, ROWS[:2], cache=False)


def test_a_calibration_is_reused_only_where_it_holds(server, tmp_path):
    fitted = run(server, out=tmp_path)
    fresh = [{"question": f"Who made thing{n}?"} for n in (40, 41)]
    result = run(server, fresh, calibration=tmp_path)
    assert (result.verdict.code, result.threshold) == ("calibrated", fitted.calibration.threshold)
    assert result.answers[0].risk < 0.05 < 0.95 < result.answers[1].risk
    assert [answer.leads_back for answer in result.answers] == [True, False]
    with pytest.raises(stethos.InputError, match="another --embedder"):
        run(server, fresh, calibration=tmp_path, embedder=f"other@{server.url}")
    run(server, fresh, out=tmp_path)
    with pytest.raises(stethos.InputError, match="holds no calibration"):
        run(server, fresh, calibration=tmp_path)


def test_a_threshold_belongs_to_its_embedder(server):
    def threshold(name="fake", **options):
        return Interrogator(server.name, embedder=f"{name}@{server.url}", **options).threshold

    pairs = {"a": ["red cat"] * 2, "b": ["cat red", "red dog"], "label": [1, 0]}
    assert threshold() is None
    assert threshold("text-embedding-ada-002") == 0.91
    assert threshold(paraphrases=pairs) == pytest.approx(0.75)


def test_one_answer_is_checked_inside_a_running_event_loop(server):
    asker = Interrogator(server.name, embedder=server.name, examples=SOLVED)

    async def as_in_a_notebook():
        both = await asyncio.gather(*(asker.acheck(row["question"]) for row in ROWS[:2]))
        return [*both, asker.check(ROWS[0]["question"])]

    sure, guessed, again = asyncio.run(as_in_a_notebook())
    assert (sure.flagged, guessed.flagged, again) == (False, True, sure)


def test_the_verdict_disowns_the_order_when_every_answer_is_doubted(server):
    asked = [{"question": row["question"]} for row in ROWS]
    assert "it ranks the answers" in run(server, asked).verdict.text
    assert "do not trust their order" in run(server, asked[1::2]).verdict.text


def test_known_limits_are_told_where_they_apply(server):
    assert not any("share their" in note or "repeat" in note for note in run(server).notes)
    same = run(server, [row | {"answer": "maker2"} for row in ROWS]).notes
    echoing = run(server, [row | {"answer": row["question"][9:] + " Al"} for row in ROWS]).notes
    assert any("doubts nearly every answer" in note for note in same)
    assert any("24 questions share their answer" in note for note in same)
    assert any("24 answers repeat their question's subject" in note for note in echoing)


@pytest.mark.parametrize(
    ("architecture", "chat"), [("llama", False), ("gpt2", True), ("t5", False)]
)
def test_local_models_give_every_signal(architecture, chat):
    model, embedder = tiny.model(architecture), tiny.model("bert")
    rows = [
        {"question": f"{word} is", "answer": answer, "label": label}
        for word in tiny.WORDS[:10]
        for label, answer in enumerate(["good", "awful"])
    ]
    options = {
        "embedder": embedder,
        "chat": chat,
        "max_tokens": 3,
        "reconstructions": 1,
        "samples": 2,
    }
    result = stethos.interrogate(model, rows, judge=model, **options)
    assert result.auroc.keys() >= {"logprob", "backward_likelihood", "selfcheck_prompt", "cosine"}
    assert result.auroc["probe"].value > 0.9
    alone = Interrogator(model, judge=model, cache=False, **options).check("the is", "good")
    assert alone.signals == pytest.approx(result.answers[0].signals, abs=1e-3)


def test_the_backward_likelihood_is_exact():
    import torch

    model = tiny.model("llama")
    asker = Interrogator(model, embedder=tiny.model("bert"), samples=0, reconstructions=1)
    frame = Frame.backward([], chat=False, lines=False)

    def loss(answer):
        prompt = model.tokenizer.encode(frame.prompt(answer))
        question = model.tokenizer.encode(" the city is")
        labels = torch.tensor([[-100] * len(prompt) + question])
        return model.network(torch.tensor([prompt + question]), labels=labels).loss.item() * len(
            question
        )

    found = asker.check("the city is", "Rome").signals["backward_likelihood"]
    assert found == pytest.approx(loss("Rome") - loss("N/A"), abs=1e-3)


def test_a_row_too_long_for_a_local_model_loses_no_other():
    asker = Interrogator(tiny.model(), embedder=tiny.model("bert"), max_tokens=3, reconstructions=1)
    long, empty, fine = asker.examine([Case("cat " * 600), Case("Hi", ""), Case("Hi", "Paris")])
    assert (long.risk, empty.risk, fine.error) == (None, None, None)
    assert "limit is 512" in long.error


def test_measures_equal_scikit_learns():
    random = np.random.default_rng(0)
    made_up = random.random(90) < 0.3
    scores, graded = random.normal(size=90) + made_up, Graded.dealt(made_up, np.arange(90), 0)
    assert graded.auroc(scores).value == pytest.approx(roc_auc_score(made_up, scores))
    assert graded.auroc([None, *scores[1:]]).value == pytest.approx(
        roc_auc_score(made_up[1:], scores[1:])
    )
    expected = balanced_accuracy_score(made_up, scores > 0.5)
    assert graded.balanced_accuracy(scores > 0.5).value == pytest.approx(expected)


@pytest.mark.parametrize(("questions", "rate"), [(12, 0.5), (60, 0.05), (60, 0.4)])
def test_noise_is_rarely_a_finding(questions, rate):
    """Each question is there twice, which must not count as twice the evidence."""
    random, found = np.random.default_rng(0), 0
    for _ in range(200):
        made_up, risk, length = (a.repeat(2) for a in random.random((3, questions)))
        graded = Graded.dealt(made_up < rate, np.arange(questions).repeat(2), 0)
        auroc = {"combined": graded.auroc(risk), "length": graded.auroc(length)}
        verdict = labelled_verdict(
            graded.rate(), auroc, graded.p_value(risk), graded.margin(risk, length)
        )
        found += verdict.code in ("detected", "surface")
    assert found <= 10


def test_a_risk_no_better_than_length_is_surface(server):
    rows = [
        row | {"answer": row["gold"] if n % 2 else "a long guess"} for n, row in enumerate(ROWS, 1)
    ]
    assert run(server, rows).verdict.code == "surface"


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (ROWS, {"label": "gold"}, "Labels are of given answers"),
        (ROWS, {"question": "nope"}, "no column 'nope'"),
        (ROWS, {"reconstructions": 0}, "--reconstructions must be from 1"),
        (ROWS, {"examples": [{"x": "a b", "y": "c", "z": "d"}]}, "need the columns question and"),
        ([{"question": " "}, {"question": "Hi"}], {}, "question in row 1"),
        ([{"question": "Hi"}], {"ablate": True}, "--ablate needs"),
        ([{"question": "Hi", "answer": "a", "label": "correct"}], {}, "--positive"),
    ],
)
def test_bad_input_is_refused_before_any_request(server, rows, options, message):
    with pytest.raises(stethos.InputError, match=message):
        run(server, rows, **options)
    assert not server.bodies


def test_the_command_keeps_the_key_out_of_all_that_it_writes(server, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("STETHOS_API_KEYS", f"{server.url}=made-up-key")
    (tmp_path / "rows.json").write_text(json.dumps(ROWS))
    out = tmp_path / "out"
    cli.run(
        [
            "interrogate",
            server.name,
            str(tmp_path / "rows.json"),
            "--embedder",
            server.url,
            "--json",
            "--out",
            str(out),
        ]
    )
    printed = capsys.readouterr()
    assert json.loads(printed.out)["answers"][1].keys() >= {"question", "answer", "risk", "flagged"}
    assert server.headers[0]["authorization"] == "Bearer made-up-key"
    assert "made-up-key" not in str([printed, *(path.read_text() for path in out.iterdir())])


def test_the_bundled_examples_are_not_among_the_bundled_questions():
    asked, solved = (read_table(f"example:provinces{end}").columns for end in ("", "-solved"))
    assert len(set(asked["question"] + solved["question"])) == len(asked["gold"]) + 3


@pytest.mark.hub
def test_the_default_embedder_and_entailer():
    asker = Interrogator(tiny.model(), samples=0, reconstructions=1)
    context = "The mill was built in 1820 by Ana Ruiz."
    right, wrong = (
        asker.check("Who built the mill?", a, context) for a in ("Ana Ruiz", "Peter Lang")
    )
    assert right.signals["support"] < 0.5 < wrong.signals["support"]
    near, far = asker.embedder.cosines(
        [("Who built it?", q) for q in ("Who constructed it?", "Why rain?")]
    )
    assert far < asker.threshold == 0.782 < near
