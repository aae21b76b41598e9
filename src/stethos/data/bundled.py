"""Examples that come with the package, so that a first run needs no file."""

import random
from collections.abc import Callable
from importlib import resources

from stethos.data.table import Table
from stethos.data.wording import quoted
from stethos.errors import InputError

EXAMPLE_PREFIX = "example:"

Columns = dict[str, list[str] | list[int]]


def read_example(source: str) -> Table:
    name = source.removeprefix(EXAMPLE_PREFIX)
    if name not in _EXAMPLES:
        known = ", ".join(EXAMPLE_PREFIX + known for known in _EXAMPLES)
        raise InputError(f"There is no example {quoted(name)}. Use one of {known}.")
    return Table(source, {**_EXAMPLES[name]()})


def _cities(negated: bool) -> Columns:
    cities, countries = zip(*_city_facts(), strict=True)
    claims = [
        (city, country, country == home)
        for city, home, elsewhere in zip(cities, countries, _deranged(countries), strict=True)
        for country in (home, elsewhere)
    ]

    def statements(negative: bool) -> list[str]:
        verb = "is not" if negative else "is"
        return [f"The city of {city} {verb} in {country}." for city, country, _ in claims]

    return {
        "text": statements(negated),
        "label": [int(is_there != negated) for _, _, is_there in claims],
        "subject": [city for city, _, _ in claims],
        "negated": statements(not negated),
    }


def _city_facts() -> list[tuple[str, str]]:
    lines = _facts("cities.txt")
    return sorted((city, country) for country, cities in lines for city in cities.split(", "))


def _facts(file: str) -> list[list[str]]:
    text = resources.files("stethos.data").joinpath(file).read_text(encoding="utf-8")
    return [line.split(": ") for line in text.splitlines() if not line.startswith("#")]


def _capitals(facts: list[list[str]], answers: str) -> Columns:
    return {
        "question": [f"What is the capital of {province}?" for province, _ in facts],
        answers: [capital for _, capital in facts],
    }


def _deranged(countries: tuple[str, ...]) -> list[str]:
    """The same countries, none in its own place: each is then as often false as true."""
    draw = random.Random(0).random  # the one method whose results Python promises to keep
    moved = sorted(countries, key=lambda _: draw())
    for row, home in enumerate(countries):
        while moved[row] == home:
            other = int(draw() * len(moved))
            if moved[other] != home and countries[other] != home:
                moved[row], moved[other] = moved[other], moved[row]
    return moved


_EXAMPLES: dict[str, Callable[[], Columns]] = {
    "cities": lambda: _cities(negated=False),
    "cities-negated": lambda: _cities(negated=True),
    "provinces": lambda: _capitals(_facts("provinces.txt"), "gold"),
    "provinces-solved": lambda: _capitals(
        [["Bavaria", "Munich"], ["Texas", "Austin"], ["Tasmania", "Hobart"]], "answer"
    ),
}
