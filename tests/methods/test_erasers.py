import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

from stethos.methods.erasers.contract import Moments, coded
from stethos.methods.erasers.leace import leace
from stethos.methods.erasers.nullspace import inlp, nullspace


def planted(rows, width, classes, seed=0):
    """Correlated states far from the origin, and labels that can be read from them."""
    random = torch.Generator().manual_seed(seed)
    labels = torch.arange(rows) % classes if classes else torch.randn(rows, generator=random)
    concept = coded(labels, classes)
    states = torch.randn(rows, width, generator=random)
    states += concept.float() @ torch.randn(concept.shape[1], width, generator=random)
    return states @ torch.randn(width, width, generator=random) + 20, labels, concept


cases = st.builds(
    planted,
    st.integers(12, 200),
    st.integers(6, 40),
    st.sampled_from([0, 2, 3, 5]),
    st.integers(0, 99),
)


def fitted(method, states, concept):
    return method(Moments().update(states, concept[:, None]))[0]


@pytest.mark.parametrize(("rows", "classes"), [(500, 2), (500, 4), (500, 0), (20, 3)])
def test_leace_agrees_with_concept_erasure(rows, classes):
    oracle = pytest.importorskip("concept_erasure")
    states, _, concept = planted(rows, 32, classes)
    expected = oracle.LeaceEraser.fit(states.double(), concept)
    others = planted(50, 32, classes, seed=1)[0]
    found = fitted(leace, states, concept)
    assert found.rank == max(1, classes - 1)
    torch.testing.assert_close(found(others), expected(others.double()).float(), atol=1e-3, rtol=0)


@given(cases)
def test_after_leace_class_means_coincide(case):
    states, _, concept = case
    erased = fitted(leace, states, concept)(states).double()
    centred = concept - concept.mean(0)
    assert (erased.T @ centred).norm() < 1e-4 * (states.double().T @ centred).norm()


@pytest.mark.parametrize("method", [leace, inlp, nullspace])
@given(cases)
def test_erasing_twice_is_erasing_once_and_keeps_the_mean(method, case):
    states, _, concept = case
    eraser = fitted(method, states, concept)
    once = eraser(states)
    assert not torch.allclose(once, states, atol=1e-2)
    torch.testing.assert_close(eraser(once), once, atol=1e-3, rtol=0)
    torch.testing.assert_close(once.mean(0), states.mean(0), atol=1e-3, rtol=0)


@pytest.mark.parametrize("method", [leace, inlp, nullspace])
def test_batches_give_the_same_eraser_and_controls_have_its_rank(method):
    states, _, concept = planted(300, 24, 3)
    both = torch.stack([concept, concept[torch.randperm(300, generator=torch.manual_seed(0))]], 1)
    moments = Moments()
    for part in torch.arange(300).split([1, 170, 129]):
        moments.update(states[part], both[part])
    real, shuffled = method(moments)
    assert shuffled.rank == real.at_random(torch.Generator()).rank == real.rank
    torch.testing.assert_close(
        real(states), fitted(method, states, concept)(states), atol=2e-2, rtol=0
    )


def test_one_projection_leaves_what_inlp_and_leace_remove():
    states, labels, concept = planted(3000, 24, 2)

    def accuracy(method):
        erased = fitted(method, states[:2000], concept[:2000])(states) - 20
        probe = LogisticRegression(max_iter=500).fit(erased[:2000], labels[:2000])
        return probe.score(erased[2000:], labels[2000:])

    assert accuracy(nullspace) > 0.8
    assert max(accuracy(inlp), accuracy(leace)) < 0.58


def test_the_null_space_is_that_of_a_ridge_probe():
    states, _, concept = planted(200, 10, 0)
    centred = (states - states.mean(0)).double()
    gram = centred.T @ centred
    weights = torch.linalg.solve(gram + 0.01 * gram.trace() * torch.eye(10), centred.T @ concept)
    scores = fitted(nullspace, states, concept)(states).double() @ weights
    assert scores.std() < 1e-4 * (centred @ weights).std()


def test_equal_states_do_not_vary():
    _, _, concept = planted(250, 8, 2)
    assert not Moments().update(torch.full((250, 8), 0.1), concept[:, None]).varies
