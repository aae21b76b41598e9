"""Parquet, through DuckDB."""

import glob
from pathlib import Path

from stethos.data.cells import build_table, check_size
from stethos.data.table import Table
from stethos.errors import InputError, first_line

_OFFLINE = {"autoinstall_known_extensions": "false", "autoload_known_extensions": "false"}


def read_parquet(path: Path, source: str) -> Table:
    import duckdb

    try:
        with duckdb.connect(config={**_OFFLINE}) as connection:
            # DuckDB takes a path as a pattern, and folder names as columns, unless told otherwise.
            file = connection.read_parquet(
                glob.escape(str(path.resolve())), hive_partitioning=False
            )
            check_size(*file.shape, source)
            # Times with a zone would need pytz to become Python objects.
            selected = ", ".join(
                f"#{number}::VARCHAR" if "TIME ZONE" in str(kind) else f"#{number}"
                for number, kind in enumerate(file.types, 1)
            )
            names, rows = file.columns, file.project(selected).fetchall()
    except duckdb.Error as error:
        raise InputError(
            f"{source} is not a readable Parquet file ({first_line(error)}). Save it again."
        ) from None
    columns = ([row[index] for row in rows] for index in range(len(names)))
    return build_table(source, names, columns, drop_null_keys=True)
