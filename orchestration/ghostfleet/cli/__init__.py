"""The `ghostfleet` command line: option parsing, output formatting and exit statuses.

Commands call `ghostfleet.api`, and nothing outside this package calls a command.
"""

import click

from ghostfleet.cli.commands import budget, checks, export, releases, runs, services, setup, worker
from ghostfleet_resources.cpus import limit_native_threads
from ghostfleet_resources.errors import GhostfleetError

_INTERRUPTED_EXIT_STATUS = 130


class _CommandGroup(click.Group):
    """Lists commands in the order given, and prints expected errors without a traceback."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except GhostfleetError as error:
            click.echo(f"ghostfleet: {error}", err=True)
            ctx.exit(error.exit_status)
        except KeyboardInterrupt:
            click.echo("\nghostfleet: Interrupted. Finished work is kept.", err=True)
            ctx.exit(_INTERRUPTED_EXIT_STATUS)


@click.group(
    cls=_CommandGroup,
    commands={
        "demo": setup.run_demo,
        "init": setup.initialize_workspace,
        "inspect": setup.inspect_input,
        "doctor": setup.run_diagnostics,
        "run": runs.run_pipeline,
        "ui": services.serve_ui,
        "daemon": services.serve_daemon,
        "test-alert": services.send_test_alert,
        "worker": worker.run_worker,
        "budget": budget.show_budget,
        "exclude": budget.exclude_spend,
        "update-map": budget.update_map,
        "move-ledger": budget.move_ledger,
        "audit": releases.audit_release,
        "withdraw": releases.withdraw_release,
        "prune": releases.prune_workspace,
        "public-key": releases.print_public_key,
        "verify": releases.verify_release,
        "export": export.export_release,
        "check": checks.check_file,
        "check-jitter": checks.check_jitter,
    },
)
@click.version_option(package_name="ghostfleet")
def main() -> None:
    """Turn a taxi fleet's GPS traces into a differentially private synthetic fleet.

    Exit status: 0 success; 1 rejected by a gate, the budget or a verification; 2 invalid input,
    settings or usage; 3 a step failed; 130 interrupted.
    """
    limit_native_threads()
