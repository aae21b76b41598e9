"""What every study returns."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, PrivateAttr

from stethos.notices import printable
from stethos.reports import html
from stethos.reports.blocks import Block, Report
from stethos.reports.command import repeat_command
from stethos.reports.export import figure_files, figure_formats
from stethos.reports.folder import FORMAT, PAGE, RESULT, Folder, write_folder
from stethos.stats.estimate import Estimate

if TYPE_CHECKING:
    import pandas as pd


class Record(BaseModel):
    """A part of a result: frozen, and plain JSON."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Verdict(Record):
    code: str
    text: str


class Provenance(Record):
    """What is needed to repeat the run."""

    model: str
    fingerprint: str | None  # of the weights; none for an array
    data: str
    data_hash: str
    settings: dict[str, Any]  # the study's keyword arguments, with what was found filled in
    versions: dict[str, str]


class Result(Record):
    """A study's result defines `blocks` and `records`, and inherits every way of being shown."""

    SAVES: ClassVar[tuple[str, ...]] = ()  # further files, whose places must be free beforehand

    format: int = FORMAT
    study: str
    verdict: Verdict
    notes: list[str] = []  # what a reader should know: rows truncated, conflicting labels...
    provenance: Provenance
    files: list[str] = []  # saved beside it, such as a direction
    _contents: dict[str, bytes] = PrivateAttr(default_factory=dict)

    def blocks(self) -> Iterable[Block]:
        """What is shown between the verdict and the notes."""
        return ()

    def records(self) -> Iterable[Record]:
        """The rows of `to_frame`."""
        return ()

    def title(self) -> str:
        return f"{self.study.capitalize()} of {self.provenance.model}"

    def arguments(self) -> dict[str, str]:
        """The study's positional arguments, by name."""
        return {"model": self.provenance.model, "data": self.provenance.data}

    def attachments(self) -> dict[str, bytes]:
        """Further files to save beside the result, by name."""
        return self._contents

    def with_files(self, contents: dict[str, bytes]) -> Self:
        """This result with files that go wherever it does: to its folder, the cache and back."""
        result = self.model_copy(update={"files": list(contents)})
        result._contents = contents
        return result

    def _fitted(self, name: str) -> Any:
        """The direction or eraser in one of its files, or None."""
        from stethos.store.directions import from_bytes

        content = self._contents.get(file := f"{name}.safetensors")
        return None if content is None else from_bytes(content, file)

    def report(self) -> Report:
        source = self.provenance
        record = {
            "Model": source.model,
            "Weights fingerprint": source.fingerprint,
            "Data": source.data,
            "Data hash": source.data_hash,
            "Versions": ", ".join(f"{name} {number}" for name, number in source.versions.items()),
        }
        return Report(
            title=self.title(),
            verdict_code=self.verdict.code,
            verdict_text=self.verdict.text,
            blocks=list(self.blocks()),
            notes=self.notes,
            command=repeat_command(self.study, self.arguments(), source.settings),
            record={name: value for name, value in record.items() if value},
        )

    def to_dict(self) -> dict[str, Any]:
        """The content of `result.json`."""
        return self.model_dump(mode="json")

    def to_frame(self) -> "pd.DataFrame":
        """The main table. An estimate takes three columns: `name`, `name_low` and `name_high`."""
        import pandas as pd

        return pd.DataFrame([dict(_columns(record)) for record in self.records()])

    def save(self, dir: Folder, figures: str | Iterable[str] = ()) -> Path:
        """Write `result.json`, `report.html`, and each chart as "svg", "png" or "pdf" if asked."""
        formats = figure_formats(figures)
        report = self.report()
        files = self.attachments() | figure_files(report, formats)
        files[PAGE] = html.page(report).encode()
        text = json.dumps(self.to_dict(), indent=1, ensure_ascii=False) + "\n"
        files[RESULT] = text.encode(errors="backslashreplace")  # last: it marks a finished save
        return write_folder(dir, files)

    def _repr_html_(self) -> str:
        return html.notebook_view(self.report())

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))

    def __repr__(self) -> str:
        return printable(f"<{type(self).__name__} {self.verdict.code}: {self.verdict.text}>")

    def __str__(self) -> str:
        return printable(self.verdict.text)


def _columns(record: Record) -> Iterator[tuple[str, Any]]:
    # Plain fields first: they say which row this is.
    for name, value in sorted(record, key=lambda field: not isinstance(field[1], int | str)):
        if isinstance(value, Estimate):
            yield name, value.value
            yield f"{name}_low", value.low
            yield f"{name}_high", value.high
        elif value is not None:
            yield name, value
