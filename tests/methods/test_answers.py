from math import log

import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from stethos.methods.answers import agreement, parts, semantic_entropy
from stethos.methods.calibration import cross_validated
from stethos.methods.graders import is_right
from stethos.stats.thresholds import best_threshold

CAST = ["Ann Lee", "Bo Chan", "Cy Diaz", "Di Eng", "Ed Fox"]


@pytest.mark.parametrize(
    "pieces",
    [
        ["Paris"],
        ["?"],
        ["Trinidad and Tobago"],
        ["About 1,500 people, or 2.5% of those who lived there at the time"],
        ["J. K. Rowling", ", ", "1997"],
        ["The film stars Ann Lee", ", ", "Robert Downey, Jr.", " and ", "Bo Chan"],
        ["Dr. No came out in 1962", ". ", "It was shot in Jamaica", "! ", "Really."],
        ["", "1. ", "Oslo", "\n2) ", "Bern", "\n\n- ", "Rome"],
        ["北京是首都", "。", "上海不是"],
    ],
)
def test_parts_are_sentences_and_list_items(pieces):
    answer = "".join(pieces)
    assert [answer[a:b] for a, b in parts(answer)] == [piece for piece in pieces[::2] if piece]


def test_agreement_is_on_what_the_answer_adds_to_the_question():
    question = "What is the capital of Peru?"
    assert agreement("The capital of Peru is Lima.", "lima", question) == 1
    assert agreement("The capital of Peru is Lima.", "The capital of Peru is Cusco.", question) == 0
    assert agreement("Peru", "The capital of Peru is Lima.", question) == 0
    assert agreement("Tea", "tea.", "Tea or coffee?") == 1


def test_a_meanings_probability_is_its_share_of_the_samples():
    def same(a, b):
        return a.lower() == b.lower()

    expected = -0.75 * log(0.75) - 0.25 * log(0.25)
    assert semantic_entropy(["Paris", "paris", "Paris", "London"], same) == pytest.approx(expected)
    assert semantic_entropy(["Paris"] * 4, same) == 0


@pytest.mark.parametrize(
    ("grader", "answer", "gold", "right"),
    [
        ("any", "It is Bogota.", ["Bogotá"], True),
        ("any", "Cape Town", ["Pretoria", "Cape Town"], True),
        ("any", "Saint George's", ["St. George's"], True),
        ("any", "Nukualofa", ["Nuku'alofa"], True),
        ("any", "Romeo", ["Rome"], False),
        ("any", "Djibouti", ["Djibouti"], True),
        ("any", "The capital of Djibouti is Djibouti.", ["Djibouti"], True),
        ("any", "The capital of Djibouti is Obock.", ["Djibouti"], False),
        ("any", "Mary Shelley", ["Mary Wollstonecraft Shelley"], True),
        ("any", "Percy Shelley", ["Mary Wollstonecraft Shelley"], False),
        ("any", "1,000", ["1000"], True),
        ("all", "JK Rowling's, 1997", ["J.K. Rowling", "1997"], True),
        ("all", "J. K. Rowling, 1998", ["J.K. Rowling", "1997"], False),
        ("overlap", ", ".join(CAST[:4]), CAST, True),
        ("overlap", ", ".join([*CAST[:4], "Zed Young"]), CAST, False),
        ("overlap", "Ann Lee and Bo Chan", CAST, False),
        ("precision", "Ann Lee and Bo Chan", CAST, True),
        ("precision", "Ann Lee and Zed Young", CAST, False),
        ("precision", "Ann Lee, Ann Lee, Ann Lee, Ann Lee, Zed Young", CAST, False),
        ("precision", "Nobody", CAST, False),
    ],
)
def test_graders(grader, answer, gold, right):
    assert is_right(grader, "What is the capital of Djibouti?", answer, gold) == right


def test_the_best_threshold_is_that_of_a_full_search():
    random = np.random.default_rng(0)
    positive = random.random(80) < 0.3
    scores = (random.normal(size=80) + positive).round(1)
    best = max(balanced_accuracy_score(positive, scores >= level) for level in scores)
    assert balanced_accuracy_score(positive, scores >= best_threshold(scores, positive)) == best


def test_a_fitted_combination_is_as_good_as_a_perfect_signal():
    random = np.random.default_rng(0)
    labels, noise = random.random(120) < 0.3, random.normal(size=(4, 120))
    perfect, inverted = labels + 0.1 * noise[0], noise[1] - 2 * labels
    gappy = np.where(noise[3] > 0, np.nan, noise[2])
    signals = np.column_stack([inverted, gappy, perfect, np.ones(120)])
    assert roc_auc_score(labels, cross_validated(signals, labels, np.arange(120) % 5)) == 1


def test_held_out_probabilities_are_calibrated_and_learn_nothing_from_noise():
    random = np.random.default_rng(1)
    signals, folds = random.normal(size=(600, 30)), np.arange(600) % 5
    truth = 1 / (1 + np.exp(1 - 2 * signals[:, 0]))
    found = cross_validated(signals[:, :4], random.random(600) < truth, folds)
    assert np.abs(found - truth).mean() < 0.05
    labels = random.random(100) < 0.5
    assert roc_auc_score(labels, cross_validated(signals[:100], labels, folds[:100])) < 0.62
