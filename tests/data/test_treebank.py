import pytest
from hypothesis import given
from hypothesis import strategies as st

from stethos.data.columns import find_label, find_text
from stethos.data.read import read_table
from stethos.data.treebank import read_treebank
from stethos.errors import InputError

TREEBANK = """\
# text = Cats don't.
1 Cats cat NOUN NNS Number=Plur 2 nsubj _ _
2-3 don't _ _ _ _ _ _ _ SpaceAfter=No
2 do do AUX VBP Mood=Ind|Form=Len 0 root _ _
3 n't not PART RB _ 2 advmod _ _
3.1 bark bark VERB VB _ _ _ 2:conj _
4 . . PUNCT . _ 3 punct _ _

1-2 du _ _ _ _ _ _ _ _
1 de de ADP _ _ _ _ _ _
2 le _ DET _ _ _ _ _ SpaceAfter=No
"""


@pytest.fixture
def read(tmp_path):
    def read(text):
        path = tmp_path / "bank.conllu"
        path.write_text(text.replace(" ", "\t"), encoding="utf-8")
        return read_table(path)

    return read


def test_a_sentence_is_a_row_of_its_words(read):
    table = read(TREEBANK)
    assert {name: cells[0] for name, cells in table.columns.items()} == {
        "form": ["Cats", "do", "n't", "."],
        "lemma": ["cat", "do", "not", "."],
        "upos": ["NOUN", "AUX", "PART", "PUNCT"],
        "xpos": ["NNS", "VBP", "RB", "."],
        "feats": ["Number=Plur", "Mood=Ind|Form=Len", None, None],
        "head": [2, 0, 2, 3],
        "deprel": ["nsubj", "root", "advmod", "punct"],
        "depth": [1, 0, 1, 2],
        "space_after": [True, False, False, True],
        "feats_form": [None, "Len", None, None],
        "mood": [None, "Ind", None, None],
        "number": ["Plur", None, None, None],
    }
    assert (find_text(table, None), find_label(table, None)) == ("form", "upos")


def test_missing_annotations_are_none_and_fused_words_stay_apart(read):
    table = read(TREEBANK)
    assert table.columns["lemma"][1] == ["de", None]
    assert table.columns["depth"][1] == [None, None]
    assert table.columns["space_after"][1] == [True, True]
    assert table.where(1) == "the sentence at line 9 of bank.conllu"


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("0 root", "1 root", "not form a tree"),
        ("0 root", "9 root", "not form a tree"),
        ("punct _ _", "punct", "fewer than 10 fields"),
        ("\n\n", "\n", "not numbered"),
        ("2-3", "2-7", "runs past"),
        ("4 . .", "four . .", "not a valid ID"),
    ],
)
def test_a_broken_sentence_is_named(read, old, new, cause):
    with pytest.raises(InputError, match=f"line 1 of bank.conllu .*{cause}"):
        read(TREEBANK.replace(old, new))


@given(st.lists(st.lists(st.text("ab#=-.é한", min_size=1), min_size=1, max_size=6), min_size=1))
def test_any_words_come_back_in_their_sentences(sentences):
    def lines(words):
        return (f"{n}\t{word}\t_\tX\t_\t_\t{n - 1}\tdep\t_\t_\n" for n, word in enumerate(words, 1))

    table = read_treebank("\n".join("".join(lines(words)) for words in sentences), "bank.conllu")
    assert table.columns["form"] == sentences
    assert table.columns["depth"] == [list(range(len(words))) for words in sentences]
