"""Each finished map is kept in the cache, so that a survey resumes and a repeated run is quick."""

from collections.abc import Callable
from typing import Any

from stethos.studies.geometry.request import Request
from stethos.studies.geometry.result import ConceptMap
from stethos.workflows.memo import recalled


def opened_model(request: Request) -> Any:
    from stethos.workflows.reading import open_model

    return open_model(request.model, request.data.examples, request.options)


def kept(request: Request, opening: Callable[[], Any] | None = None) -> ConceptMap:
    """`opening` gives the model, where several maps share one."""

    def mapped(**_: Any) -> ConceptMap:
        from stethos.studies.geometry.procedure import run

        return run(request, opening() if opening else opened_model(request))

    table = request.data.examples.table
    arguments = request.given | request["options"] | {"options": None}
    if request.data.examples.inputs is None:  # a table is known by its content, even in memory
        arguments["data"] = [f"from {table.source}", table.digest(), *request.data.notes]
    return recalled(mapped, ConceptMap, arguments)
