"""What people call their columns. In each role, an earlier tier wins over a later one."""

import re
import unicodedata


def _tiers(*tiers: str) -> tuple[frozenset[str], ...]:
    return tuple(frozenset(tier.split()) for tier in tiers)


TEXT = _tiers(
    "text texts",
    "messages conversation conversations chat sentence sentences statement statements prompt "
    "prompts question questions input review comment tweet utterance claim tokens words form",
    "content body message document passage query instruction word",
)
LABEL = _tiers(
    "label labels",
    "class target y gold_label truth tag tags upos",
    "category sentiment polarity rating score",
)
GROUP = _tiers("group groups group_id", "subject subject_id")
LIKELY_GROUP = _tiers("topic", "pair pair_id pairid")
ROW_NUMBER = frozenset({"id", "idx", "index", "row", "unnamed_0"})

_KNOWN = ROW_NUMBER.union(*TEXT, *LABEL, *GROUP, *LIKELY_GROUP, {"answer", "correct", "wrong"})


def fold(text: str) -> str:
    """The text without the differences that people do not mean: case, spacing, Unicode form."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def slug(name: str) -> str:
    """The same for "Group ID", "group-id" and "group_id"."""
    return "_".join(re.findall(r"[^\W_]+", fold(name)))


def is_known(name: str) -> bool:
    """Whether this is a usual column name, or built from one, as `sentence_good` is."""
    name = fold(name)
    return name in _KNOWN or (
        name.isidentifier() and not _KNOWN.isdisjoint(re.split(r"[_\d]", name))
    )
