"""Watch for a concept in production, with bounded false alarms."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from stethos.workflows.options import FileOptions, ModelOptions, ReadOptions, RunOptions
from stethos.workflows.study import study, with_options

if TYPE_CHECKING:
    from stethos.studies.monitor.fitted import Monitor
    from stethos.studies.monitor.live import Watch
    from stethos.studies.monitor.result import FitResult, ScoreResult, VerifyResult
    from stethos.studies.monitor.serving import Tally


class UsingOptions(RunOptions, ModelOptions, FileOptions, total=False):
    """What a saved monitor leaves to choose."""


@study
def fit(
    model: Any,
    data: Any,
    *,
    label: str | None = None,
    group: str | None = None,
    positive: str | None = None,
    max_fpr: float | None = None,
    false_alarm_cost: float | None = None,
    miss_cost: float | None = None,
    base_rate: float | None = None,
    live: bool = False,
    window: int | None = None,
    direction: Any = None,
    layer_of: Any = None,
    seed: int = 0,
    **options: Unpack[ReadOptions],
) -> "FitResult":
    """Fit a probe and set its threshold, so that its false alarms are bounded.

    The threshold and every figure come from groups that the probe was not fitted on.

    Args:
        model: A hub name or a folder. In Python, also a loaded model.
        data: A file of labelled texts or chats, or example:cities. In Python, also a table.
        label: The column of classes.
        group: A column whose equal values stay on one side of every split, or none.
        positive: The class that raises an alarm. By default 1, true or yes.
        max_fpr: The most false alarms, as a share of negatives, at 95% confidence. By default 0.05.
        false_alarm_cost: With --miss-cost and in place of --max-fpr: minimise the expected cost.
        miss_cost: The cost of a positive that raises no alarm.
        base_rate: The share of positives that you expect in use. By default that of the data.
        live: Watch generation: score every token of a reply, and set the threshold on the highest.
        window: How many tokens a live score averages over. By default 8.
        direction: Score along this saved direction, in place of a new probe.
        layer_of: Fit a new probe at the layer of this saved direction or eraser.
        seed: For the split and the folds.
    """
    from stethos.studies.monitor.request import Request

    request = Request.checked(fit, locals())  # bad input is refused before torch is imported

    from stethos.studies.monitor.fitting import run

    return run(request)


@study
def score(
    dir: Path,
    data: Any,
    *,
    model: Any = None,
    text: str | None = None,
    tokens: bool = False,
    truncate: bool = False,
    **options: Unpack[UsingOptions],
) -> "ScoreResult":
    """Score texts with a saved monitor, running the model only as deep as its layer.

    Args:
        dir: The folder that `monitor fit` wrote.
        data: A file of texts or chats. In Python, also a list of texts or a table.
        model: The model, where it is not under the name that it was fitted with.
        text: The column of texts. By default the one that was fitted on.
        tokens: Also score each token, and colour the texts in tokens.html.
        truncate: Cut texts that are too long, and count them.
    """
    from stethos.studies.monitor.request import rows_to_score

    examples = rows_to_score(dir, data, model, text, options)

    from stethos.studies.monitor.scoring import run

    return run(score, locals())


@study
def verify(
    dir: Path,
    model: Any,
    data: Any,
    *,
    text: str | None = None,
    label: str | None = None,
    group: str | None = None,
    refit: bool = True,
    **options: Unpack[UsingOptions],
) -> "VerifyResult":
    """Check that a monitor still holds on a changed model, and fit it again if it does not.

    What passes is saved in --out, or else inside the monitor's folder, where `score`, `serve` and
    `load` find it for that model. The original is kept.

    Args:
        dir: The folder that `monitor fit` wrote.
        model: The changed model.
        data: Labelled rows: those of the fit, or new ones. Rows that the probe saw do not count.
        text: The column of texts. By default the one that was fitted on.
        label: The column of classes, likewise.
        group: The column of groups, likewise, or none.
        refit: Fit a monitor that does not hold again, on these rows.
    """
    from stethos.studies.monitor.request import rows_to_verify

    labelled = rows_to_verify(dir, data, model, text, label, group, options)

    from stethos.studies.monitor.verifying import run

    return run(verify, locals())


@with_options
def serve(
    dir: Path,
    *,
    model: Any = None,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
    max_bytes: int = 262_144,
    max_queue: int = 256,
    device: str | None = None,
    **options: Unpack[ModelOptions],
) -> "Tally":
    """Score over HTTP until interrupted. Requests that arrive together share a forward pass.

    Args:
        dir: The folder that `monitor fit` wrote.
        model: The model, where it is not under the name that it was fitted with.
        host: The address to listen on. Any but loopback needs a token.
        port: The port. With 0, any free one.
        token: What clients must send as a bearer token. By default $STETHOS_TOKEN, which is safer.
        max_bytes: The largest request.
        max_queue: The most inputs that may wait. Further requests are refused with status 503.
        device: Such as cpu or cuda:1. By default, the best that there is.
    """
    from stethos.studies.monitor.serving import run

    def opened() -> "Monitor":
        return load(dir, model, device=device, **options)

    return run(dir, opened, host, port, token, max_bytes, max_queue)


@with_options
def load(
    dir: Path, model: Any = None, *, device: str | None = None, **options: Unpack[ModelOptions]
) -> "Monitor":
    """Open a saved monitor with its model. Other weights are refused until `verify` passes them.

    Args:
        dir: The folder that `fit` wrote.
        model: A name, a folder or a loaded model. By default the one that it was fitted on.
        device: Such as cpu or cuda:1. By default, the best that there is.
    """
    from stethos.studies.monitor.fitted import Monitor

    return Monitor.load(dir, model, {**options, "device": device, "cache": True})


def watch(*monitors: "Monitor", stop: bool = False) -> AbstractContextManager["Watch"]:
    """Score each token that the monitors' model generates, for as long as the `with` block lasts.

    Args:
        monitors: From `load`, all with the same model.
        stop: End a row at its first alarm. The other rows of a batch go on.
    """
    from stethos.studies.monitor.live import watching

    return watching(monitors, stop)
