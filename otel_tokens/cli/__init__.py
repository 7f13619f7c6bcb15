"""The `otel-tokens` command."""

from importlib import import_module

import click

from otel_tokens.runtime.version import __version__

# Each is the function of that name in the module of that name. The summaries are here so that --help imports none.
_COMMANDS = {
    "run": "Run a command with its model calls counted, and print the bill.",
    "report": "Show where the tokens of a saved run or a transcript went.",
    "whatif": "Bill a saved run again under a policy, or search for the best ones.",
    "diff": "Compare two runs.",
    "budget": "List, change and reset the shared budgets in a store.",
    "doctor": "Check the libraries, the settings and the endpoint.",
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return getattr(import_module(f"{__name__}.{cmd_name}"), cmd_name) if cmd_name in _COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMANDS.items()))


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="otel-tokens")
def main() -> None:
    """See where an LLM agent's tokens go, and stop it before it overspends."""
