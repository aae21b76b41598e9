"""Tables from Python objects: records, columns, data frames and datasets."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

from stethos.data.cells import build_table, check_size
from stethos.data.table import Table, place
from stethos.data.wording import listed, quoted
from stethos.errors import InputError


def table_from_object(data: Any) -> Table:
    # Told apart by what they can do, so that none of their libraries has to be imported.
    source = f"<{type(data).__name__}>"
    if isinstance(data, Mapping):
        if any(hasattr(part, "column_names") for part in data.values()):
            raise InputError(f"The dataset has the splits {listed(data)}. Pass one of them.")
        return table_from_columns(data, source)
    if hasattr(data, "iloc") and hasattr(data, "columns"):  # pandas
        frame = data.reset_index() if _has_named_index(data) else data
        columns = [_series_cells(series) for _, series in frame.items()]
        return build_table(source, list(frame.columns), columns)
    if hasattr(data, "column_names") and hasattr(data, "__len__"):  # datasets, pyarrow
        arrow = data.to_pydict() if hasattr(data, "to_pydict") else data.to_dict()
        return table_from_columns(arrow, source, drop_null_keys=True)
    if hasattr(data, "get_columns"):  # polars
        return table_from_columns(data.to_dict(as_series=False), source, drop_null_keys=True)
    if not _is_column(data):
        raise InputError(
            f"Cannot read data of type {type(data).__name__}. Pass a path, a list of texts or "
            "dicts, a dict of columns, a data frame or a dataset."
        )
    return table_from_records(_cells(data), source)


def table_from_columns(
    data: Mapping[Any, Any], source: str, *, drop_null_keys: bool = False
) -> Table:
    for name, column in data.items():
        if not _is_column(column):
            raise InputError(
                f"Column {quoted(name)} of {source} is not a list. Give one value per row."
            )
    columns = {name: _cells(column) for name, column in data.items()}
    if len({len(cells) for cells in columns.values()}) > 1:
        lengths = listed([f"{name}: {len(cells)}" for name, cells in columns.items()])
        raise InputError(
            f"The columns of {source} differ in length ({lengths}). Give one value per row."
        )
    return build_table(source, list(columns), columns.values(), drop_null_keys=drop_null_keys)


def table_from_records(
    records: Sequence[Any],
    source: str,
    *,
    positions: Sequence[int] | None = None,
    notes: Sequence[str] = (),
) -> Table:
    """Dicts, or tuples of cells, or else the cells of one column: texts, chats or token lists."""
    kinds = set(map(type, records))
    names: Sequence[Any]
    columns: Iterable[Sequence[Any]]
    if all(issubclass(kind, Mapping) for kind in kinds):
        names = list(dict.fromkeys(chain.from_iterable(records)))
        check_size(len(records), len(names), source)
        columns = ([record.get(name) for record in records] for name in names)
    elif any(issubclass(kind, Mapping) for kind in kinds):
        row = next(row for row, record in enumerate(records) if not isinstance(record, Mapping))
        raise InputError(
            f"Unlike the others, {place(positions[row] if positions else row + 1, source)} has "
            "no named fields. Give every row the same form."
        )
    elif _are_rows(records, kinds):
        names = getattr(records[0], "_fields", [""] * len(records[0]))
        columns = ([record[index] for record in records] for index in range(len(names)))
    else:
        names, columns = ["text"], [records]
    return build_table(source, names, columns, positions=positions, notes=notes)


def _are_rows(records: Sequence[Any], kinds: set[type]) -> bool:
    """A tuple is a row. So is a list that mixes types, which a chat or a token list does not."""
    if not all(issubclass(kind, list | tuple) for kind in kinds):
        return False
    same_width = len(set(map(len, records))) == 1
    return same_width and (isinstance(records[0], tuple) or len(set(map(type, records[0]))) > 1)


def _is_column(value: Any) -> bool:
    return (
        isinstance(value, Iterable)
        and not isinstance(value, str | bytes | Mapping | set | frozenset)
        and getattr(value, "ndim", 1) > 0
    )


def _cells(column: Any) -> list[Any]:
    if hasattr(column, "iloc"):
        return _series_cells(column)
    return column.tolist() if hasattr(column, "tolist") else list(column)


def _series_cells(series: Any) -> list[Any]:
    return series.astype(object).where(series.notna(), None).tolist()


def _has_named_index(frame: Any) -> bool:
    return all(name is not None and name not in frame.columns for name in frame.index.names)
