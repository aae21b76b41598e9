"""What is known of one answer."""

from stethos.reports.result import Record


class Reconstruction(Record):
    question: str
    model: str
    index: int  # its place in the temperature schedule
    temperature: float
    similarity: float | None = None  # its cosine with the original question


class Part(Record):
    """A sentence or a list item."""

    text: str
    risk: float | None
    signals: dict[str, float] = {}  # those that are measured on parts


class Answer(Record):
    """Whatever could not be measured is None."""

    question: str
    answer: str | None
    risk: float | None = None  # a probability if calibrated, and else the same as `combined`
    flagged: bool | None = None
    combined: float | None = None  # the default score, which never sees gold answers or labels
    made_up: bool | None = None  # by the label or the gold answer
    doubtful: str | None = None  # the riskiest part, where there are several
    similarity: float | None = None  # InterrogateLLM's score: the reconstructions' cosine
    leads_back: bool | None = None  # whether that reaches the embedder's threshold
    signals: dict[str, float] = {}  # the higher, the more doubtful
    parts: list[Part] = []
    reconstructions: list[Reconstruction] = []
    samples: list[str] = []
    error: str | None = None

    def decided(self, risk: float | None, flag_from: float, threshold: float | None) -> "Answer":
        known = self.similarity is not None and threshold is not None
        update = {
            "risk": risk,
            "flagged": None if risk is None else risk >= flag_from,
            "leads_back": self.similarity >= threshold if known else None,  # type: ignore[operator]
        }
        return self.model_copy(update=update)


class Usage(Record):
    """What was spent at an endpoint. Retries count, and replies from the cache do not."""

    requests: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
