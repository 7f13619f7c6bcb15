"""`otel-tokens whatif`."""

import re
import sys
from typing import Any

import click

from otel_tokens.advice.policy import CACHE_SETTINGS, OLD_PARTS, policy_of
from otel_tokens.cli.reporting import Amount, Options, detail_option, working

_COUNT = Amount("N")


@click.command()
@click.argument("sources", nargs=-1, metavar="SOURCE...")
@click.option("--cache", type=click.Choice(CACHE_SETTINGS), help="Use the provider's prompt cache like this.")
@click.option("--stable-prefix", is_flag=True, help="Put what varies between calls after what does not.")
@click.option("--trim-every", type=_COUNT, help="Make the app's own edits of its history every N turns; 0 is never.")
@click.option("--keep-results", type=_COUNT, help="Replace all tool results but the latest N with a note.")
@click.option("--clear-old", type=click.Choice(OLD_PARTS), help="Replace large blocks of this kind with a note.")
@click.option("--after", type=_COUNT, help="The turns for which --clear-old keeps a block.  [default: 5]")
@click.option("--every", type=Amount("K"), help="Clear only before every K-th turn.  [default: 1]")
@click.option("--truncate-results", type=_COUNT, help="Cut each tool result to N tokens.")
@click.option("--compact-at", type=_COUNT, help="Summarise the history when a prompt would pass N tokens.")
@click.option("--tools-on-demand", is_flag=True, help="Load a tool's definition at its first use.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON in place of text.")
@click.option("--prices", metavar="FILE", envvar="OTEL_TOKENS_PRICES", help="Your own prices, in TOML.")
@click.option("--model", default="", metavar="MODEL", help="The model of a message array that names none.")
@detail_option
@working()
def whatif(
    sources: tuple[str, ...], as_json: bool, prices: str | None, model: str, detail: float | None, **flags: Any
) -> None:
    """Bill recorded calls again under a policy. With no policy, search for the best ones.

    A SOURCE is anything that `otel-tokens report` reads. The agent is assumed to act the same under the policy.
    """
    from otel_tokens.advice.whatif import what_if
    from otel_tokens.report.render.whatif import whatif_document, whatif_json

    if not sources and (sys.stdin is None or sys.stdin.isatty()):
        raise click.UsageError("Name a SOURCE, such as a file from `otel-tokens run --save FILE`.")
    try:
        policy = policy_of(**flags)
    except ValueError as error:
        raise click.UsageError(re.sub(r"`(\w+)`", lambda name: "--" + name[1].replace("_", "-"), str(error))) from None
    options = Options(
        as_json=as_json,
        html=None,
        everything=False,
        runs_per_day=None,
        price_as=(),
        per=None,
        prices=prices,
        model=model,
    )
    recording = options.read(sources or ["-"], options.selection(), detail)
    result, notes = what_if(recording.turns, policy, recording.prices), recording.notes
    if left_out := recording.condensed.count if recording.condensed else 0:
        calls = len(recording.turns)
        notes = [
            f"All figures are those of the first {calls:,} of {calls + left_out:,} calls; --detail sets how many.",
            *notes,
        ]
    options.deliver(
        lambda rows, drawn: whatif_document(result, notes, left_out), lambda: whatif_json(result, notes, left_out), ()
    )
