"""memwatch list"""

import click

from memwatch.agent.builtin import builtin_scenarios
from memwatch.model.targets import Listing, is_file
from memwatch.reports.text import one_line
from memwatch.targets.resolving import existing_file, match_builtin
from memwatch.units import format_size


@click.command("list")
@click.argument("targets", nargs=-1, metavar="[GLOB | FILE.py]...")
def list_command(targets: tuple[str, ...]) -> int:
    """List the built-in scenarios, or those that a file registers."""
    listings = [listing for target in targets or ["*"] for listing in _listings(target)]
    width = max(len(one_line(listing.name)) for listing in listings)
    for listing in listings:
        mark = listing.expected_leak
        leaks = f" [expected leak: {format_size(mark.bytes_per_iteration)}]" if mark else ""
        line = f"{one_line(listing.name):{width}}  {one_line(listing.description)}{leaks}"
        click.echo(line.rstrip())
    return 0


def _listings(target: str) -> list[Listing]:
    if not is_file(target):
        return [builtin_scenarios()[name].listing for name in match_builtin(target)]
    from memwatch.session.runner import Runner

    with Runner(spawn=True) as runner:
        return runner.list_file(existing_file(target))
