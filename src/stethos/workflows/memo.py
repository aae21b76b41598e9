"""A study whose model, files, settings and code are all unchanged gives its earlier result."""

import hashlib
import json
import os
import platform
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import xxhash

from stethos.engine.checkpoint import locate
from stethos.errors import InputError
from stethos.notices import notify
from stethos.ranks import this_rank
from stethos.store import cache
from stethos.store.keys import digest, file_stamps
from stethos.store.steps import in_study
from stethos.workflows.provenance import versions
from stethos.workflows.sources import is_saved

# The arguments that name a model, in any study.
_MODELS = {
    "model",
    "other",
    "suspect",
    "base",
    "unrelated",
    "backward",
    "embedder",
    "judge",
    "entailer",
}
_SETTINGS = ("CUDA_VISIBLE_DEVICES", "STETHOS_ONEDNN")


class _NotRepeatableError(Exception):
    """An argument is an object in memory or a pipe, and could be anything next time."""


def recalled(function: Callable[..., Any], kind: Any, arguments: dict[str, Any]) -> Any:
    job = _job(function, arguments)
    # A job's processes must all find the result or all work on it, whatever machine they are on.
    machine = this_rank().of == 1 and [platform.node(), *map(os.environ.get, _SETTINGS)]
    key = job and digest([job, machine])
    if key and (text := cache.recall("results", key)):
        notify("Nothing has changed, so this result is from the cache. --no-cache recomputes it.")
        content, files = json.loads(text)
        found = kind.model_validate(content)
        return found.with_files({n: b64decode(f) for n, f in files.items()}) if files else found
    with in_study(job):
        result = function(**arguments)
        files = result.attachments()
        # The job is identified again in case a file changed during the run.
        if key and (not files or result.files) and job == _job(function, arguments):
            encoded = {name: b64encode(content).decode() for name, content in files.items()}
            cache.remember("results", key, json.dumps([result.model_dump(mode="json"), encoded]))
    if key:
        cache.prune(cache.size_limit())
    return result


def _job(function: Callable[..., Any], arguments: dict[str, Any]) -> str | None:
    """The same in every process and on every machine that runs this study on these files."""
    if not arguments["cache"] or arguments.get("trust_remote_code"):
        return None
    given = {name: value for name, value in arguments.items() if name not in ("out", "figures")}
    try:
        contents = [_content(value) for value in given.values()]
        models = [name for key in _MODELS & given.keys() for name in _listed(given[key])]
        hubs = sorted(
            locate(os.fspath(m), given.get("revision")).stamp for m in models if not is_saved(m)
        )
    except (_NotRepeatableError, InputError, OSError, ValueError):
        return None  # the study itself will say what is wrong
    code = sorted(map(_content, Path(__file__).parents[1].rglob("*.py")))
    return digest([function.__qualname__, given, contents, hubs, code, versions()])


def _listed(value: Any) -> Iterable[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _content(value: Any) -> Any:
    """What lies behind the value, if it names a file or a folder."""
    if isinstance(value, list):
        return [_content(item) for item in value]
    if value is None or isinstance(value, int | float):
        return None
    if not isinstance(value, str | os.PathLike):
        raise _NotRepeatableError
    path = os.path.expanduser(value)  # noqa: PTH111 (pathlib raises on a long text or "~name")
    if not os.path.exists(path):  # noqa: PTH110
        return None
    if Path(path).is_dir() or is_saved(path):
        return file_stamps(Path(path).iterdir() if Path(path).is_dir() else [Path(path)])
    if not Path(path).is_file():
        raise _NotRepeatableError
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()
