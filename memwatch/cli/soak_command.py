"""memwatch soak"""

from pathlib import Path
from typing import Any, get_args

import click

from memwatch.cli import outputs
from memwatch.cli.parameters import SECONDS, SIZE
from memwatch.model import Strategy

_OPTIONS = ("tolerance", "strict", "allow_known", "limit", "explain", "keys", "record", "timeout")
_COUNT = click.IntRange(min=1)


@click.command("soak")
@click.argument("targets", nargs=-1, required=True, metavar="TARGET...")
@click.option("--duration", type=SECONDS, help="The longest to run each target.  [default: 10m]")
@click.option("--iterations", type=_COUNT, metavar="N", help="The most steps to take.")
@click.option("--batch-size", type=_COUNT, metavar="N", help="Examples per step, on each replica.")
@click.option(
    "--strategy",
    type=click.Choice(["auto", *get_args(Strategy)]),
    help="The tf.distribute strategy.  [default: auto]",
)
@click.option(
    "--replicas", type=click.IntRange(1, 64), metavar="N", help="How many devices or workers."
)
@click.option("--jobs", "-j", type=_COUNT, metavar="N", help="Targets to run at once.")
@click.option("--dry-run", is_flag=True, help="Print the plan, and stop there.")
@click.option("--cores", type=_COUNT, metavar="N", help="Plan for this many cores.")
@click.option("--memory", type=SIZE, help="Plan for this much free memory.")
@click.option("--gpus", type=click.IntRange(0, 64), metavar="N", help="Plan for this many GPUs.")
@click.option("--gpu-memory", type=SIZE, help="Plan for this much on each GPU.")
@click.option(
    "--train", is_flag=True, help="Train a .keras file as compiled, instead of serving it."
)
@click.option(
    "--shape", multiple=True, metavar="[INPUT=]A,B", help="An input's sizes, without the batch."
)
@click.option(
    "--import", "imports", multiple=True, metavar="FILE.py", help="Where its custom layers are."
)
@click.option("--signature", metavar="NAME", help="Which of a SavedModel's signatures to call.")
@outputs.timeout_option
@outputs.job_tolerance_option("0")
@outputs.strict_option
@outputs.allow_known_option
@outputs.limit_option
@outputs.explain_option
@outputs.keys_option
@outputs.record_option
@outputs.json_option
@outputs.report_option
@outputs.verbose_option
def soak_command(targets: tuple[str, ...], dry_run: bool, verbose: bool, **flags: Any) -> int:
    """Run a model for a long time, and report its leaks, speed and peak memory.

    \b
    A TARGET is one of:
      model.keras           your own model, or a SavedModel folder
      models.ResNet50       a built-in model; add .train or .infer for one form alone
      train.py:step         anything else that `memwatch run` takes

    The batch size, length, strategy and jobs are planned for the machine. Flags override the plan.
    Defaults come from [tool.memwatch.soak] in pyproject.toml.
    """
    from memwatch.cli.progress import ProgressView
    from memwatch.model.options import Options
    from memwatch.model.targets import Workload, is_file
    from memwatch.reports.terminal import make_console, print_plan
    from memwatch.session.runner import Interrupted, Runner
    from memwatch.soak.campaign import PlannedMachine, SoakRunner, not_run
    from memwatch.soak.planner import SoakOptions
    from memwatch.soak.resources import membership
    from memwatch.targets.resolving import existing_file
    from memwatch.targets.shapes import parse_shapes

    given = outputs.over_settings("soak", flags)

    def chosen(*names: str) -> dict[str, Any]:
        return {name: given[name] for name in names}

    options = Options().updated(**chosen(*_OPTIONS))
    choices = SoakOptions(
        seconds=given["duration"],
        strategy=None if given["strategy"] == "auto" else given["strategy"],
        cluster=membership(),
        **chosen("iterations", "batch_size", "replicas", "jobs"),
    )
    machine = PlannedMachine(**chosen("cores", "memory", "gpus", "gpu_memory"))
    workload = Workload(
        shapes=parse_shapes(given["shape"]),
        imports=tuple(existing_file(s) if is_file(s) else s for s in given["imports"]),
        **chosen("train", "signature"),
    )
    kept = (*map(Path, targets), given["record"])
    delivery = outputs.Outputs(given["json_file"], given["report"], None, verbose, kept)
    outputs.refuse_to_overwrite("--record", given["record"], targets)
    view = ProgressView(make_console(stderr=True), verbose=verbose)
    with Runner(observer=view) as runner:
        soaks = SoakRunner(runner, workload, view, options.timeout)
        resolved = runner.resolve(targets, options.timeout)
        with view.waiting("setting up and sizing the model"):
            plans = soaks.plan(resolved, machine, choices)
        for target, plan in plans.items():
            print_plan(target.name, plan, make_console())
        if dry_run:
            delivery.deliver(not_run(plans), quiet=True)
            return 0
        try:
            with view:
                has_tolerance = given["tolerance"] is not None
                run = soaks.run(plans, options, choices.cluster, has_tolerance=has_tolerance)
        except Interrupted as interrupted:
            delivery.deliver(interrupted.run)
            return 128 + interrupted.signal_number
    return delivery.deliver(run)
