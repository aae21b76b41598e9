"""A result's folder: what is read from it, and what may be written in it.

The result and its page are known as ours by their content, so they can be copied anywhere. Any
other file is ours only while it matches its hash in the folder's ledger.
"""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from stethos.errors import InputError
from stethos.reports.export import figure_formats, is_figure
from stethos.store.files import atomically, flush, remove_partials, write_durably

FORMAT = 1
RESULT = "result.json"
PAGE = "report.html"
LEDGER = ".stethos-files.json"
PAGE_SIGNATURE = '<meta name="generator" content="stethos">'

Folder = str | os.PathLike[str]
Ledger = set[tuple[str, str]]  # file name and hash


def check_folder(dir: Folder, figures: str | Iterable[str] = (), files: Iterable[str] = ()) -> None:
    """Refuse now what saving would refuse after the study has run. Nothing is created."""
    formats = figure_formats(figures)
    folder = _path(dir)
    with _explained(f"Cannot write to {folder}"):
        nearest = next(path for path in (folder, *folder.parents) if _is_taken(path))
        if not nearest.is_dir():
            raise InputError(f"{nearest} is not a folder; choose another with --out.")
        if not os.access(nearest, os.W_OK | os.X_OK):
            raise InputError(f"{nearest} is not writable; choose another folder with --out.")
        ledger = _read_ledger(folder)
        old_figures = [path.name for path in folder.glob("*") if is_figure(path.name, formats)]
        for name in (RESULT, PAGE, *files, *sorted(old_figures)):
            if _is_taken(folder / name) and not _is_ours(folder / name, ledger):
                raise _not_ours(folder / name)


def write_folder(dir: Folder, files: Mapping[str, bytes]) -> Path:
    """Write the files, and remove the figures of an earlier run that they do not replace."""
    for name in files:
        if Path(name).name != name or name.startswith("."):
            raise ValueError(f"Not a plain file name: {name!r}")
    check_folder(dir, files=files)
    folder = _path(dir)
    with _explained(f"Cannot write to {folder}"):
        folder.mkdir(parents=True, exist_ok=True)
        remove_partials(folder)
        old = _read_ledger(folder)
        new = {(name, _hash(data)) for name, data in files.items() if name not in (RESULT, PAGE)}
        _write_ledger(folder, old | new)  # so that an interrupted run leaves only files it owns
        # A full disk leaves the earlier run whole, and no result stands beside another's files.
        with ExitStack() as renames:
            for name, data in reversed(list(files.items())):
                partial = renames.enter_context(atomically(folder / name))
                partial.write_bytes(data)
                flush(partial)
            if new and RESULT in files:
                (folder / RESULT).unlink(missing_ok=True)
        for path in list(folder.iterdir()):
            if path.name not in files and _is_ours(path, old):
                if is_figure(path.name):
                    path.unlink()
                else:
                    new |= {entry for entry in old if entry[0] == path.name}
        _write_ledger(folder, new)
    return folder


def read_result(dir: Folder) -> dict[str, Any]:
    """The content of a saved result, given its folder or the file itself."""
    path = _path(dir)
    with _explained(f"Cannot read {path}"):
        path = path if path.is_file() else path / RESULT
        if not path.is_file():
            raise InputError(f"There is no {path}; name a folder that a study wrote with --out.")
        content = _json(path)
    number = content.get("format") if isinstance(content, dict) else None
    if type(number) is int and number > FORMAT:
        raise InputError(
            f"{path} has format {number}, and this stethos reads up to {FORMAT}; upgrade stethos."
        )
    if not _is_result(content):
        raise InputError(f"{path} is damaged, or is not a stethos result; run the study again.")
    return content


def read_files(dir: Folder, names: Iterable[str]) -> dict[str, bytes]:
    """Those of a result's further files that are still beside it, as it wrote them."""
    folder = _path(dir) if _path(dir).is_dir() else _path(dir).parent
    with _explained(f"Cannot read {folder}"):
        ledger = _read_ledger(folder)
        paths = (folder / name for name in names if Path(name).name == name)
        return {path.name: path.read_bytes() for path in paths if _is_ours(path, ledger)}


def _path(dir: Folder) -> Path:
    name = os.fspath(dir)
    if not name or "\0" in name:
        raise InputError(f"{name!r} is not the name of a folder.")
    return Path(os.path.expanduser(name))  # noqa: PTH111 (pathlib raises on "~unknown")


def _is_taken(path: Path) -> bool:
    return path.is_symlink() or path.exists()


def _is_ours(path: Path, ledger: Ledger) -> bool:
    if path.name not in {RESULT, PAGE, *dict(ledger)} or path.is_symlink() or not path.is_file():
        return False
    if path.name == RESULT:
        return _is_result(_json(path))
    with path.open("rb") as file:
        if path.name == PAGE:
            return PAGE_SIGNATURE.encode() in file.read(256)
        return (path.name, hashlib.file_digest(file, "sha256").hexdigest()) in ledger


def _is_result(content: Any) -> bool:
    shape = {"format": int, "study": str, "verdict": dict, "provenance": dict}
    return isinstance(content, dict) and all(
        type(content.get(key)) is kind for key, kind in shape.items()
    )


def _not_ours(path: Path) -> InputError:
    return InputError(
        f"{path} is not a file as stethos wrote it, so it will not be replaced; "
        "move it, or choose another folder with --out."
    )


def _read_ledger(folder: Path) -> Ledger:
    path = folder / LEDGER
    if not _is_taken(path):
        return set()
    try:
        return {(name, digest) for name, digest in _json(path)["written"]}
    except (TypeError, KeyError, ValueError):
        raise _not_ours(path) from None


def _write_ledger(folder: Path, ledger: Ledger) -> None:
    if ledger:
        write_durably(folder / LEDGER, json.dumps({"written": sorted(ledger)}).encode())
    else:
        (folder / LEDGER).unlink(missing_ok=True)


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _json(path: Path) -> Any:
    """The file's content, or None where it is not JSON."""
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError):
        return None


@contextmanager
def _explained(failure: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{failure}: {error.strerror or error}.") from error
