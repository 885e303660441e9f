"""`dialwatch propose`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Option

from dialwatch.cli import options as o
from dialwatch.cli import screen
from dialwatch.errors import UserError

FEWEST_DAYS = 7


@o.reads_calls
def propose(
    calls: o.CallsFile,
    output: Annotated[Path, Option(help="The policy file to write.")],
    labels: Annotated[Path | None, Option(help="Verdicts, which tell more of the fraud in these calls.")] = None,
    block: Annotated[bool, Option("--block", help="Have the profiles block, and not only alert.")] = False,
    model: o.ModelFile = None,
    dead_letters: o.DeadLetters = None,
    until: o.Until = None,
    label_map: o.LabelMap = None,
    rates: o.Rates = None,
    config: o.Config = None,
    **reading_flags: str | None,
) -> None:
    """Propose a profile for each account from its own past, as a policy file to read and edit."""
    settings = o.settings_of(locals())
    from dialwatch.cli.inputs import reading, refuse_overwriting
    from dialwatch.offline.backtest.trial import Trial
    from dialwatch.offline.proposal import Past, proposal_text
    from dialwatch.offline.replay import Replay, known_at
    from dialwatch.records.outputs import replacing
    from dialwatch.records.times import format_time
    from dialwatch.warmup import compile_side_by_side
    from dialwatch_core.attacks.totals import counted

    if not settings.region:
        raise UserError("give --region, or a proposal cannot tell calls at home from calls abroad")
    refuse_overwriting([calls, labels, settings.model, settings.rates, settings.policy, config], [output, dead_letters])
    tariff = settings.tariff()
    with reading(settings, calls, labels, until, dead_letters) as given:
        compile_side_by_side()
        verdicts = [label for label in given.labels if not until or known_at(label, given.until) <= given.until]
        # Neither the budget nor a high threshold may hide a fraud here.
        criteria = replace(settings.criteria, budget=None, risk_threshold=None)
        replay = Replay(given.model, criteria, settings.training, settings.frozen, tariff)
        trial = Trial(replay, given.batches(), verdicts, given.until)
        past = Past(trial, given.calls.batches())
    if trial.days < FEWEST_DAYS:
        raise UserError(f"these calls span under {FEWEST_DAYS} days, which is too short to show habits: give a month")

    habits, check = past.habits(), past.check()
    accounts = sum(customer.table == "accounts" for customer in habits)
    left_out = sum(bool(its.suspect) for its in habits.values())
    notes = [
        f"Proposed from the calls of {format_time(past.ledger.began_ms)} to {format_time(given.until)}, "
        f"for {counted(accounts, 'account')} and {counted(len(habits) - accounts, 'line')} with none.",
        f"An alert or a label of fraud has kept a country out of {counted(left_out, 'profile')}.",
        f"A proposal without the last {check.days:.1f} days leaves out the countries of {check.refused:,} of their "
        f"{counted(check.calls, 'unsuspected call')} abroad, made by {counted(check.customers_refused, 'customer')}.",
    ]
    if not trial.books.is_money:
        notes.append("With no --rates, the ceilings are in relative units. Propose again once you have a deck.")
    text = "".join(f"# {note}\n" for note in notes) + "\n" + proposal_text(past, habits, "block" if block else "alert")
    with replacing(output) as file:
        file.write(text.encode())
    for note in notes:
        screen.say(note)
    screen.say(f"Wrote {output}. Read it, and try it on later calls with `dialwatch backtest --policy`.")
