"""What earlier runs left on disk: their results, and the cache."""

from pathlib import Path
from typing import Any, Literal

from stethos import studies
from stethos.errors import InputError
from stethos.workflows.study import result_class


def load_result(dir: str | Path) -> Any:
    """Read back the result that a study saved in this folder."""
    from pydantic import ValidationError

    from stethos.reports.folder import read_files, read_result

    content = read_result(dir)
    if content["study"] not in studies.WITH_RESULTS:
        raise InputError(f"{dir} is of an unknown study, {content['study']!r}. Upgrade stethos.")
    try:
        result = result_class(studies.named(content["study"])).model_validate(content)
    except ValidationError as error:
        field = ".".join(map(str, error.errors()[0]["loc"]))
        raise InputError(f"The result in {dir} is damaged at {field}. Run it again.") from None
    return result.with_files(read_files(dir, result.files)) if result.files else result


def report(dir: Path, *, figures: list[Literal["svg", "png", "pdf"]] | None = None) -> Any:
    """Show a saved result again and redraw its report, without the model.

    Args:
        dir: The folder that a study wrote with --out.
        figures: Also save each chart in these formats.
    """
    from stethos.reports.export import figure_formats, formats_in

    result = load_result(dir)
    folder = Path(dir).expanduser()
    folder = folder if folder.is_dir() else folder.parent
    result.save(folder, sorted({*figure_formats(figures or ()), *formats_in(folder)}))
    return result


def cache(*, clear: bool = False, prune: float | None = None) -> dict[str, Any]:
    """Show what the cache holds, or make it smaller.

    Args:
        clear: Remove everything.
        prune: Remove what was used longest ago, until this many gigabytes are left.
    """
    from stethos.store import cache as store

    if prune is not None and not 0 <= prune < float("inf"):
        raise InputError(f"--prune is the gigabytes to keep, so it cannot be {prune}.")
    freed = (
        0 if prune is None and not clear else store.prune(0 if clear else int((prune or 0) * 1e9))
    )
    held = {kind: [stat.st_size for _, stat in store.entries(kind)] for kind in store.KINDS}
    return {
        "folder": str(store.cache_folder()),
        "limit_bytes": store.size_limit(),
        "freed_bytes": freed,
        "contents": {kind: {"files": len(s), "bytes": sum(s)} for kind, s in held.items()},
    }
