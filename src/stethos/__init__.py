"""Ask a language model what it knows, with the controls that could refute the answer."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from stethos.studies import NAMES as _STUDIES

if TYPE_CHECKING:
    from stethos.engine.editing import edit as edit
    from stethos.engine.endpoints.address import Endpoint as Endpoint
    from stethos.engine.generation import generate as generate
    from stethos.engine.loading import load as load
    from stethos.engine.model import Model as Model
    from stethos.errors import InputError as InputError
    from stethos.methods.similarity import participation_ratio as participation_ratio
    from stethos.methods.similarity import sensitivity as sensitivity
    from stethos.methods.similarity import similarity as similarity
    from stethos.methods.similarity import similarity_map as similarity_map
    from stethos.methods.similarity import sparsity as sparsity
    from stethos.methods.similarity import stability as stability
    from stethos.methods.similarity import translation_limit as translation_limit
    from stethos.saved import cache as cache
    from stethos.saved import load_result as load_result
    from stethos.saved import report as report
    from stethos.store.activations import Activations as Activations
    from stethos.store.directions import Direction as Direction
    from stethos.store.directions import FittedEraser as FittedEraser
    from stethos.studies import monitor as monitor
    from stethos.studies.capture import capture as capture
    from stethos.studies.ccs import ccs as ccs
    from stethos.studies.compare import compare as compare
    from stethos.studies.erase import erase as erase
    from stethos.studies.fingerprint import fingerprint as fingerprint
    from stethos.studies.geometry import geometry as geometry
    from stethos.studies.interrogate import interrogate as interrogate
    from stethos.studies.interrogate.interrogator import Interrogator as Interrogator
    from stethos.studies.patch import patch as patch
    from stethos.studies.probe import probe as probe
    from stethos.studies.recency import recency as recency
    from stethos.studies.reshape import reshape as reshape
    from stethos.studies.steer import steer as steer

# Each name is imported when it is first used, since torch takes seconds.
_MODULES = {
    "engine.editing": "edit",
    "engine.endpoints.address": "Endpoint",
    "engine.generation": "generate",
    "engine.loading": "load",
    "engine.model": "Model",
    "errors": "InputError",
    "methods.similarity": "similarity similarity_map sensitivity translation_limit "
    "participation_ratio sparsity stability",
    "saved": "cache load_result report",
    "store.activations": "Activations",
    "store.directions": "Direction FittedEraser",
    "studies": "monitor",
    "studies.interrogate.interrogator": "Interrogator",
    **{f"studies.{name}": name for name in _STUDIES},
}
_HOMES = {name: home for home, names in _MODULES.items() for name in names.split()}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    # As `from home import name`, which also finds a name that is a module.
    return getattr(__import__(f"{__name__}.{_HOMES[name]}", fromlist=[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
