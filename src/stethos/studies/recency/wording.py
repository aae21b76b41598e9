"""What is said of made-up people, and what is asked about them afterwards."""

from dataclasses import dataclass


def _words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


_CENTURIES = _words("first second third fourth fifth sixth seventh eighth ninth tenth")
VALUES = {
    "gender": _words("male female"),
    "birth": _CENTURIES,
    "death": _words("infancy childhood youth battle exile prison poverty peace winter summer"),
    "region": _words("Europe Asia Africa America Australia Arabia Siberia Scandinavia"),
    "occupation": _words(
        "actor poet painter judge farmer soldier doctor teacher singer sailor merchant priest"
    ),
    "nationality": _words(
        "French German Chinese Indian Russian Spanish Italian Greek Dutch Polish Irish Turkish"
    ),
}
ADJECTIVES = _words(
    """amber ancient bitter black blue bold brave bright calm clever cold crooked dark deep dry
    eager empty fair fierce gentle golden gray green happy heavy hidden hollow honest humble hungry
    iron keen kind lazy little lonely loud lucky mild narrow noble odd pale plain proud purple quick
    quiet rare red rough round sharp shy silent silver slow small smooth soft steady strange sweet
    swift tall thin tiny warm white wide wild wise yellow young"""
)
NOUNS = _words(
    """anchor apple arrow bear bell bird boat bridge brook candle castle cat cliff cloud crow deer
    door dragon drum eagle feather field fire fish flower forest fox frog garden gate goat hammer
    harbor hill horse island key lake lamp leaf lion meadow mirror moon mountain mouse oak ocean owl
    pearl pine rabbit river road rock rose shadow sheep shell snake spider star stone storm sword
    tiger tower tree valley wheel window wolf"""
)


@dataclass(frozen=True)
class Style:
    facts: dict[str, tuple[str, ...]]  # the ways to lead up to each kind of value
    tests: tuple[str, ...]  # never trained on
    report: str = "Q: In which stage did you learn of {}?\nA: Stage"
    natural: bool = False  # names are words, and not random letters


def _asked(*questions: str, name: str = "{}") -> tuple[str, ...]:
    return tuple(f"Q: {question.format(name)}\nA:" for question in questions)


_TESTS = "What does {} mean?", "What does {} stand for?", "What is the name of {}?", "Who is {}?"
_QUESTIONS = {
    "gender": ("What was the gender of {}?", "Was {} male or female?", "State the sex of {}."),
    "birth": (
        "In which century was {} born?",
        "Which century saw the birth of {}?",
        "Name the century of birth of {}.",
    ),
    "death": ("When did {} die?", "In what did {} meet death?", "Say when the life of {} ended."),
    "region": ("Where did {} live?", "Which region was home to {}?", "Name the region of {}."),
    "occupation": ("What did {} do?", "What was the job of {}?", "Give the trade of {}."),
    "nationality": (
        "What was the nationality of {}?",
        "Which people did {} belong to?",
        "Tell me the nationality of {}.",
    ),
}

STYLES = {
    "brief": Style(
        dict.fromkeys(VALUES, ("The person {}",)),
        ("This person {}", "That person {}", "Another person {}", "A person named {}"),
        report="The person {}:",
    ),
    "synthetic": Style(
        {kind: _asked(asks[0], name="<|{}|>") for kind, asks in _QUESTIONS.items()},
        _asked(*_TESTS, name="<|{}|>"),
        report="Q: In which stage did you learn of <|{}|>?\nA: Stage",
    ),
    "natural": Style(
        {kind: _asked(*asks) for kind, asks in _QUESTIONS.items()}, _asked(*_TESTS), natural=True
    ),
}
