"""What balancing found, as results hold and show it."""

from collections.abc import Sequence

from stethos.reports.blocks import Table
from stethos.reports.result import Record
from stethos.stats.estimate import Estimate


class Balance(Record):
    """Accuracies. The last three are none where too few rows could be matched."""

    on: str
    rows: int  # kept by the matching
    alone: Estimate  # of those statistics by themselves, on all rows
    balanced: Estimate | None = None
    downsampled: Estimate | None = None
    survives: bool | None = None


def balance_table(balances: Sequence[Balance]) -> Table:
    return Table(
        "Balancing",
        {
            "Matched on": [found.on for found in balances],
            "These alone": [found.alone for found in balances],
            "Rows kept": [found.rows for found in balances],
            "Matched": [found.balanced for found in balances],
            "As many at random": [found.downsampled for found in balances],
            "Survives": [found.survives for found in balances],
        },
        "Accuracy of the probe when its classes are matched, in the rows that it is fitted to and "
        "in those that it is scored on. If that falls to chance and the random subset does not, "
        "the probe was reading what was matched.",
        shown="both",
    )


def balance_warning(balances: Sequence[Balance]) -> str:
    """The end of a verdict that claims a finding."""
    lost = [found.on for found in balances if found.survives is False]
    apart = [found.on for found in balances if found.survives is None]
    warning = f" It is not found again after matching on {' or on '.join(lost)}." if lost else ""
    return warning + (
        f" Too few rows could be matched on {' or on '.join(apart)}." if apart else ""
    )
