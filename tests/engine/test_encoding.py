import copy

import numpy as np
import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st

import stethos
from stethos.engine.encoding import encode
from stethos.workflows.examples import examples_for
from stethos.workflows.options import with_defaults

DECODER, ENCODER = tiny.model(), tiny.model("bert")
CHAT = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Paris."}]


def encoded(model, data, **options):
    prompts = examples_for("a model", data, with_defaults(**options)).prompts
    kept = options.keys() & {"pool", "start_token", "truncate", "max_tokens"}
    return encode(model, prompts, **{name: options[name] for name in kept})


def parts(model, data, **options):
    """The text of each read."""
    found = encoded(model, data, **options)
    reads = zip(found.reads.rows, found.reads.starts, found.reads.stops, strict=True)
    return [model.tokenizer.decode(found.sequences[row][a:b].tolist()) for row, a, b in reads]


@pytest.mark.parametrize("adds_start", [False, True])
@pytest.mark.parametrize("text", ["the cat", "<|start|>the cat", CHAT])
def test_there_is_one_start_token_and_it_is_never_read(adds_start, text):
    model = stethos.load(DECODER.network, tokenizer=tiny.byte_tokenizer(adds_start))
    found = encoded(model, {"text": [text]})
    assert found.sequences[0].tolist().count(0) == 1
    assert (found.sequences[0][0], found.reads.starts[0]) == (0, 1)


def test_no_start_token_is_exactly_the_tokenizer():
    found = encoded(DECODER, ["the cat"], start_token=False)
    assert found.sequences[0].tolist() == DECODER.tokenizer("the cat")["input_ids"]
    assert found.reads.starts[0] == 0


TEMPLATES = [
    tiny.TEMPLATE,
    "{% for m in messages %}[{{ m.role }}]{{ m.content | tojson }}{% endfor %}",
    "{% for m in messages | reverse %}Paris. Hi:\n{{ m.content }}\n{% endfor %}",
    "{% for m in messages %}{{ m.role }}|{{ m.content }}{{ '' if loop.last else '|' }}{% endfor %}",
]


@pytest.mark.parametrize("template", TEMPLATES)
def test_a_turn_is_found_under_any_template(template):
    tokenizer = copy.deepcopy(DECODER.tokenizer)
    tokenizer.chat_template = template
    model = stethos.load(DECODER.network, tokenizer=tokenizer)
    for turn, text in (("assistant", "Paris."), ("user", "Hi")):
        assert parts(model, {"messages": [CHAT]}, turn=turn)[0].strip('"') == text


@pytest.mark.hub
def test_the_assistants_turn_under_smollm2s_template():
    model = stethos.load("HuggingFaceTB/SmolLM2-135M-Instruct")
    assert parts(model, {"messages": [CHAT]}, turn="assistant") == ["Paris."]
    assert parts(model, {"messages": [CHAT]}, turn="prompt")[0].endswith("assistant\n")


def test_the_prompt_ends_where_the_reply_would_begin():
    expected = "<|turn|>system\nBe brief.<|end|><|turn|>user\nHi<|end|><|turn|>assistant\n"
    assert parts(DECODER, {"messages": [CHAT]}, turn="prompt", system="Be brief.") == [expected]
    assert parts(DECODER, {"text": ["Hi"], "rule": ["Be brief."]}, system="rule") == [expected]


def test_tools_and_their_calls_reach_the_model():
    call = {"role": "assistant", "tool_calls": [{"function": {"name": "look_up"}}]}
    data = {"messages": [[CHAT[0], call]], "kit": ['[{"name": "weather"}]']}
    assert '"weather"' in parts(DECODER, data, tools="kit")[0]
    assert parts(DECODER, data, turn="assistant") == ['[{"function": {"name": "look_up"}}]']


def test_a_template_that_drops_tools_is_refused():
    tokenizer = copy.deepcopy(DECODER.tokenizer)
    tokenizer.chat_template = TEMPLATES[1]
    with pytest.raises(stethos.InputError, match="ignores tools"):
        encoded(stethos.load(DECODER.network, tokenizer=tokenizer), ["Hi"], tools=[{"name": "f"}])


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        ({"part": ["cat"]}, {"span": "part"}),
        ({}, {"span": "cat"}),
        ({"part": ["[13, 16]"]}, {"span": "part"}),
        ({"from": ["13"], "to": [16.0]}, {"span": "from,to"}),
        ({}, {"span": [(13, 16)]}),
        ({"part": [[13, 16]]}, {"span": "part", "template": "a dog: {text}"}),
        ({"part": [[13, 16]]}, {"span": "part", "chat": True}),
        ({}, {"span": "cat", "chat": True, "turn": "user"}),
    ],
)
def test_a_span_is_given_in_many_ways(columns, options):
    assert parts(DECODER, {"text": [" the cats, a cat runs"]} | columns, **options) == [" cat"]


def test_a_substring_is_not_sought_in_the_templates_own_words():
    with pytest.raises(stethos.InputError, match=r"'Say' matches nothing in row 1"):
        encoded(DECODER, {"messages": [CHAT]}, span="Say")


@pytest.mark.parametrize(
    ("model", "texts", "options", "message"),
    [
        (DECODER, ["the cat", "a dog"], {"span": "cat"}, "matches nothing in row 2"),
        (DECODER, ["the cat", "a"], {"span": (2, 5)}, "matches nothing in row 2"),
        (DECODER, ["the cat", " "], {}, "row 2 .* is empty"),
        (DECODER, ["the cat"], {"system": "\ud83d"}, "half of a character in row 1"),
        (ENCODER, ["the cat", "\u200b"], {}, "row 2 .* has no tokens"),
        (DECODER, ["a", "the cat " * 300], {}, r"row 2 .* limit is 512.*--truncate"),
        (DECODER, ["a " * 600 + "cat"], {"span": "cat", "truncate": True}, "cut off"),
        (DECODER, ["a"], {"turn": "user"}, "--turn is for chats"),
        (DECODER, ["a"], {"chat": True, "turn": "assistant"}, "no assistant turn in row 1"),
        (ENCODER, ["a"], {"chat": True}, "no chat template"),
        (DECODER, ["a"], {"template": "{txet}"}, "no column 'txet'"),
    ],
)
def test_what_cannot_be_read_is_an_error_that_names_the_row(model, texts, options, message):
    with pytest.raises(stethos.InputError, match=message):
        encoded(model, texts, **options)


def test_truncation_is_counted_and_keeps_what_frames_the_text():
    texts, cut = ["a", "the" + " cat" * 20 + " dog"], {"truncate": True, "max_tokens": 4}
    assert parts(DECODER, texts, **cut)[1] == "the cat cat"
    assert parts(ENCODER, texts, **cut)[1] == "[CLS] the cat [SEP]"
    assert parts(DECODER, texts, template="{text} is", **cut)[1] == " cat dog is"
    assert encoded(DECODER, texts, **cut).notes == [
        "Texts cut to 4 tokens: 1, the first in row 2 of <list>."
    ]


def test_a_word_without_a_token_does_not_shift_the_others():
    found = encoded(ENCODER, {"tokens": [["a", "\u200b", "cat"]]})
    assert found.reads.words.tolist() == [0, 2]
    assert ENCODER.tokenizer.decode(found.last_tokens.tolist()) == "a cat"
    assert "no token: 1" in found.notes[0]


@given(st.lists(st.text("abcéß한국어語😀-'", min_size=1, max_size=5), min_size=1, max_size=6))
def test_words_align_to_their_own_tokens_in_any_script(words):
    assert [part.strip() for part in parts(DECODER, {"tokens": [words]})] == words


@given(st.text("ac t.é한😀", min_size=1, max_size=14), st.data(), st.booleans())
def test_a_span_is_the_tokens_that_overlap_it_and_no_others(middle, draws, chat):
    text = f"the{middle}cat"  # a chat template may trim white space
    start = draws.draw(st.integers(0, len(text) - 1))
    stop = draws.draw(st.integers(start + 1, len(text)))
    found = encoded(DECODER, {"text": [text], "at": [[start, stop]]}, span="at", chat=chat)
    # Each of this tokenizer's characters is one byte, so no offsets are needed to place a token.
    pieces = DECODER.tokenizer.convert_ids_to_tokens(found.sequences[0].tolist())
    edges = np.cumsum([0, *map(len, pieces)]) - "".join(pieces).index("the")
    first, last = found.reads.starts[0], found.reads.stops[0] - 1
    assert edges[first] <= len(text[:start].encode()) < edges[first + 1]
    assert edges[last] < len(text[:stop].encode()) <= edges[last + 1]
