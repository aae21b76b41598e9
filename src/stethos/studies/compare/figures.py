"""What a comparison's report shows."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from stethos.reports.blocks import Block, Cell, Chart, KeyFigures, Paragraph, Table, written
from stethos.reports.charts import Curve, Value, curves
from stethos.workflows.maps import map_plot

if TYPE_CHECKING:
    from stethos.studies.compare.result import CompareResult

# Each measure's name for a reader, and what it is blind to.
_MEASURES = {
    "cka": ("CKA", "Debiased and linear. It ignores rotation, and follows the widest directions."),
    "cka_biased": ("Biased CKA", "As most papers compute it. Wide layers inflate it."),
    "cka_rbf": ("RBF CKA", "Debiased, with a Gaussian kernel, in which far rows count less."),
    "cka_rbf_biased": ("Biased RBF CKA", "With a Gaussian kernel. Wide layers inflate it."),
    "procrustes": ("Procrustes", "The best rotation's fit. Narrow directions count more."),
    "svcca": ("SVCCA", "It ignores any invertible map of the leading components."),
    "pwcca": ("PWCCA", "It ignores any invertible map of the second model's states."),
    "rsa": ("RSA", "It follows only the order of the distances between rows."),
    "mutual_knn": ("Mutual k-NN", "The share of each row's ten nearest rows that are the same."),
    "sparsity": ("Sparsity", "Whether the same rows are sparse in both."),
}
_CHANGES = {
    "translation": ("A quarter of the rows moved away", "Nothing within either part changes."),
    "outlier": ("One row moved away", "All other rows stay as they are."),
    "margin": ("One class moved along its boundary", "The classifier's every logit is kept."),
    "invertible": ("A random invertible map", "The next linear layer could undo it."),
    "rotation": ("Rotation", "Every distance is kept."),
    "scaling": ("Scaling", "Every angle is kept."),
    "compression": ("PCA compression", "This one loses information: a high score overlooks it."),
    "superposition": ("Superposition", "The same sparse features, packed in two random ways."),
}
_DESCRIPTIONS = {
    "participation_ratio": ("Participation ratio", "The effective number of dimensions."),
    "stability": ("Shesha stability", "Whether halves of the units agree. A rotation changes it."),
    "sparsity": ("Hoyer sparsity", "0 if all units are as active, and 1 if only one is."),
}


def compare_blocks(result: "CompareResult") -> Iterator[Block]:
    for part in (_summary, _matched, _rows, _maps, _probes, _descriptions, _profile):
        yield from part(result)


def _name(measure: str) -> str:
    return _MEASURES.get(measure, (measure,))[0]


def _summary(result: "CompareResult") -> Iterator[Block]:
    null, behaviour, audit = result.null, result.behaviour, result.audit
    yield KeyFigures(
        {
            "CKA at matched layers": result.cka,
            f"Without {len(audit.set_aside):,} of the rows": audit.cka_without,
            "p-value": f"{null.p_value:.2g}" if null else None,
            "Top-1 agreement": behaviour.agreement if behaviour else None,
            "Divergence (nats)": behaviour.divergence if behaviour else None,
            "Change in probes": result.probes.difference if result.probes else None,
        }
    )
    text = f"{result.rows:,} {result.unit}s"
    text += f" in {result.groups:,} groups." if result.groups < result.rows else "."
    if null:
        text += (
            f" On {null.rows:,} independent rows the best pair of layers has a CKA of "
            f"{written(null.maximum)}. With the rows shuffled, the best pair stays under "
            f"{written(null.threshold)} in 95% of {null.permutations:,} tries."
        )
    if behaviour:
        text += f" {behaviour.predictions:,} predictions were compared"
        shared = behaviour.shared_tokens
        text += f", over the {shared:,} tokens that both models have." if shared else "."
    yield Paragraph(text)


def _matched(result: "CompareResult") -> Iterator[Block]:
    pairs = result.pairs
    columns: dict[str, Sequence[Cell]] = {
        "Layers": [f"{pair.layer} and {pair.other_layer}" for pair in pairs],
        "CKA": [pair.cka for pair in pairs],
        "Without": [pair.cka_without for pair in pairs],
    }
    for measure in list(result.maps)[1:]:
        columns[_name(measure)] = [
            f"{written(pair.scores[measure])} ({written(pair.chance[measure])})" for pair in pairs
        ]
    reading = "Chance is in round brackets; for CKA it is 0. “Without” omits the rows set aside."
    yield Table("Layers at the same depth", columns, reading, shown="both")
    for found in result.disagreements:
        yield Paragraph(
            f"{_name(found.measure)} disagrees with CKA at {found.pairs} of {len(pairs)} depths, "
            f"most at layers {found.layer} and {found.other_layer}: {written(found.score)} on a "
            f"scale where chance is 0, against {written(found.cka)}.",
            shown="both",
        )


def _rows(result: "CompareResult") -> Iterator[Block]:
    audit, count = result.audit, len(result.audit.set_aside)
    kind = "dominate a layer" if audit.dominant else "add the most; none dominates a layer"
    yield Table(
        "The rows set aside",
        {
            "Where": [row.where for row in audit.carriers],
            "Text": [row.text for row in audit.carriers],
            "Adds to CKA": [f"{row.carries:z.4f}" for row in audit.carriers],
        },
        f"{count:,} of {result.rows:,} rows {kind}. They add {written(audit.carried)} of the "
        f"{written(result.cka.value)}, where as many ordinary rows would add "
        f"{written(result.cka.value * count / result.rows)}.",
        folded=not audit.fragile,
        shown="both" if audit.fragile else "page",
    )


def _maps(result: "CompareResult") -> Iterator[Block]:
    for place, (measure, cells) in enumerate(result.maps.items()):
        name, about = _MEASURES.get(measure, (measure, "Your own measure."))
        chances = [c for pair in result.pairs if (c := pair.chance[measure]) is not None]
        level = " to ".join(dict.fromkeys(written(f(chances)) for f in (min, max) if chances))
        yield Chart(
            measure.replace("_", "-") if measure in _MEASURES else f"measure-{place}",
            f"{name}, layer by layer",
            map_plot(cells, result.layers, result.names, name),
            f"{about} Chance is {level or 'unknown'}, on {result.map_rows[measure]:,} rows.",
        )
        if measure == "cka" and result.audit.dominant:
            yield Chart(
                "cka-without",
                "CKA without the dominant rows",
                map_plot(result.audit.map_without, result.layers, result.names),
                "Where this differs from the map above, that map describes a few rows.",
            )


def _by_layer(
    result: "CompareResult", name: str, title: str, reading: str, sides: Sequence[Sequence[Value]]
) -> Chart:
    numbers = sorted({*result.layers[0], *result.layers[1]})
    lines = [
        Curve(model, list(map(dict(zip(layers, values, strict=True)).get, numbers)))
        for model, layers, values in zip(result.names, result.layers, sides, strict=True)
    ]
    plot = curves(numbers, lines, x_title="Layer", y_title=title)
    return Chart(name, f"{title} by layer", plot, reading)


def _probes(result: "CompareResult") -> Iterator[Block]:
    if probes := result.probes:
        reading = f"Of “{probes.label}”, held out. Layers that look alike can differ in this."
        yield _by_layer(result, "probes", f"Probe {probes.metric}", reading, probes.layers)


def _descriptions(result: "CompareResult") -> Iterator[Block]:
    for field, (title, reading) in _DESCRIPTIONS.items():
        sides = [[getattr(layer, field) for layer in side] for side in result.descriptions]
        if any(value is not None for side in sides for value in side):
            yield _by_layer(result, field.replace("_", "-"), title, reading, sides)


def _profile(result: "CompareResult") -> Iterator[Block]:
    for response in result.profile.responses if result.profile else ():
        title, reading = _CHANGES[response.change]
        plot = curves(
            response.strengths,
            [Curve(_name(measure), scores) for measure, scores in response.scores.items()],
            x_title=response.strength,
            y_title="Similarity",
            levels={"Biased CKA's limit": response.limit},
            log_x=response.change != "rotation",
            from_zero=True,  # or rounding would make a flat line look steep
        )
        layer = result.profile and result.profile.layer
        reading = f"Layer {layer} of {result.names[0]} against a changed copy. {reading}"
        yield Chart(f"profile-{response.change}", f"Sensitivity: {title}", plot, reading)
