"""Read a model's activations, for other tools or for later studies."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, Unpack

from stethos.errors import InputError
from stethos.notices import notify
from stethos.ranks import this_rank
from stethos.workflows.options import ReadOptions
from stethos.workflows.study import announce_columns, with_options

if TYPE_CHECKING:
    from stethos.store.activations import Activations


@with_options
def capture(model: Any, data: Any, **options: Unpack[ReadOptions]) -> "Activations":
    """Save a model's activations for other tools, or for later studies.

    Args:
        model: A hub name or a folder. In Python, also a loaded model or any torch.nn.Module.
        data: A file or example:NAME. In Python, also texts, a table or a tensor of inputs.
    """
    from stethos.workflows.examples import examples_for

    if options["figures"]:
        raise InputError("capture draws no figures. Leave --figures out.")
    examples = examples_for(model, data, options)

    from stethos.store.activations import check_destination
    from stethos.workflows.reading import open_model, read, weights_fingerprint

    if (out := options["out"] if this_rank().leads else None) is not None:
        check_destination(out)
    if len(examples.table.columns) > 1:
        announce_columns({"text": examples.text}, options)
    opened = open_model(model, examples, options)
    activations = read(opened, examples, options)
    for note in (*examples.table.notes, *(activations.origin.notes if activations.origin else ())):
        notify(note)
    if out is not None:
        if activations.origin:
            weights = weights_fingerprint(opened, options)
            activations.origin = replace(activations.origin, fingerprint=weights)
        activations.save(out)
    return activations
