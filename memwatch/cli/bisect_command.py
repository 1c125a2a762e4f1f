"""memwatch bisect"""

from pathlib import Path
from typing import Any

import click

from memwatch.cli import outputs
from memwatch.cli.parameters import SECONDS, SIZE
from memwatch.errors import MemwatchError


@click.command("bisect")
@click.argument("target")
@click.option("--package", metavar="NAME[==LOW..HIGH]", help="Search this package's releases.")
@click.option("--good", metavar="REV", help="Search the commits after this one, which is good.")
@click.option("--bad", metavar="REV", help="A commit that leaks.  [default: HEAD]")
@click.option("--build", is_flag=True, help="Build releases that have no wheel, or each commit.")
@click.option("--budget", type=SECONDS, help="Longest time to spend on a verdict.  [default: 20]")
@click.option("--tolerance", type=SIZE, help="Accept this much growth per iteration.")
@outputs.python_option
@outputs.timeout_option
@outputs.json_option
@outputs.report_option
def bisect_command(
    target: str,
    package: str | None,
    good: str | None,
    bad: str | None,
    build: bool,
    json_file: Path | None,
    report: Path | None,
    **given: Any,
) -> int:
    """Find the release or commit that brought a leak.

    \b
      memwatch bisect load.py:step --package h5py
      memwatch bisect load.py:step --package h5py==3.11.0..3.16.0
      memwatch bisect train.py:step --good v1.4

    Over releases, it also finds the one that fixes the leak. Your environment and your checkout
    are not changed. After Ctrl-C, the same command goes on where it stopped. Downloads stay in
    uv's cache, which `uv cache clean` clears.

    Exit codes: 0 a boundary was found, 4 none was found, 2 bad usage.
    """
    from memwatch.bisect.commits import CommitRange
    from memwatch.bisect.driver import run_search
    from memwatch.bisect.releases import PackageRange
    from memwatch.cli.bisect_progress import BisectProgress
    from memwatch.model.options import Options
    from memwatch.reports.terminal import make_console
    from memwatch.settings import find_settings

    over: PackageRange | CommitRange
    if package is not None and good is None and bad is None:
        over = PackageRange.parse(package)
    elif package is None and good is not None:
        over = CommitRange(good, bad or "HEAD")
    else:
        raise MemwatchError(
            "give either --package NAME to search releases, or --good REV for commits"
        )
    options = Options().updated(**find_settings(Path.cwd()).values_for(target)).updated(**given)
    delivery = outputs.Outputs(json_file, report)
    name = over.name if isinstance(over, PackageRange) else None
    with BisectProgress(make_console(stderr=True), name) as progress:
        run, exit_code = run_search(target, over, options, progress, build=build)
    delivery.deliver(run)
    return exit_code
