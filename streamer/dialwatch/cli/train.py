"""`dialwatch train`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from dialwatch.cli import options as o
from dialwatch.cli import screen


@o.reads_calls
def train(
    calls: o.CallsFile,
    labels: o.Labels,
    save_model: Annotated[Path, Option(help="Write the model here.")],
    dead_letters: o.DeadLetters = None,
    window: o.Window = None,
    until: o.Until = None,
    channels: o.Channels = None,
    label_map: o.LabelMap = None,
    rates: o.Rates = None,
    rule: Annotated[str | None, Option(help="`margin` (the default), or `paper` for its equation 8.")] = None,
    prototypes: Annotated[int | None, Option(help="In each class, at most.")] = None,
    seed: o.Seed = None,
    config: o.Config = None,
    **reading_flags: str | None,
) -> None:
    """Train a model in many passes over labelled subscribers."""
    settings = o.settings_of(locals())
    import numpy as np

    from dialwatch.cli.inputs import reading, refuse_overwriting
    from dialwatch.offline import training
    from dialwatch.storage import envelope
    from dialwatch_core.learning.examples import auc

    refuse_overwriting([calls, labels, config], [save_model, dead_letters])
    with reading(settings, calls, labels, until, dead_letters) as given:
        gathered = training.gather(given.model.shape, given.batches(), given.labels, given.until, settings.seed)
        with screen.progress() as progress:
            progress.add_task("Training", total=None)
            model, examples, scores = training.fit(gathered, settings.training)
    envelope.save_model(model, save_model)
    fraud = np.array([example.fraud for example in examples])
    tested = np.isfinite(scores)
    counts = {"fraud": int(fraud.sum()), "normal": int((~fraud).sum()), "with_no_calls": gathered.examples.count(None)}
    screen.say(f"Labels: {screen.tally(counts)}.")
    if len(set(fraud[tested])) == 2:
        screen.say(f"Cross-validated AUC, in three folds by subscriber: {auc(scores[tested], fraud[tested]):.3f}.")
    screen.say(f"Wrote {save_model}, with {len(model.codebook or ())} prototypes.")
