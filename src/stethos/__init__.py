"""Ask a language model what it knows, with the controls that could refute the answer."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stethos.engine.loading import load as load
    from stethos.engine.model import Model as Model
    from stethos.errors import InputError as InputError
    from stethos.saved import cache as cache
    from stethos.saved import load_result as load_result
    from stethos.saved import report as report
    from stethos.store.activations import Activations as Activations
    from stethos.studies import monitor as monitor
    from stethos.studies.capture import capture as capture
    from stethos.studies.probe import probe as probe

# Each name is imported when it is first used, since torch takes seconds.
_HOMES = {
    "Activations": "store.activations",
    "InputError": "errors",
    "Model": "engine.model",
    "cache": "saved",
    "capture": "studies.capture",
    "load": "engine.loading",
    "load_result": "saved",
    "probe": "studies.probe",
    "ccs": "studies.ccs",
    "erase": "studies.erase",
    "steer": "studies.steer",
    "patch": "studies.patch",
    "geometry": "studies.geometry",
    "compare": "studies.compare",
    "fingerprint": "studies.fingerprint",
    "reshape": "studies.reshape",
    "interrogate": "studies.interrogate",
    "similarity": "methods.similarity",
    "similarity_map": "methods.similarity",
    "generate": "engine.generation",
    "edit": "engine.editing",
    "monitor": "studies",
    "report": "saved",
}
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
