"""memwatch soak"""

from pathlib import Path
from typing import Any, get_args

import click

from memwatch.cli import outputs
from memwatch.cli.parameters import SECONDS, SIZE
from memwatch.model import Strategy

_COUNT = click.IntRange(min=1)


@click.command("soak")
@click.argument("targets", nargs=-1, required=True, metavar="TARGET...")
@click.option("--duration", type=SECONDS, help="The longest to run each target.  [default: 10m]")
@click.option("--iterations", type=_COUNT, metavar="N", help="The most steps to take.")
@click.option("--batch-size", type=_COUNT, metavar="N", help="Examples a step, on each replica.")
@click.option(
    "--strategy",
    type=click.Choice(["auto", *get_args(Strategy)]),
    default="auto",
    help="The tf.distribute strategy.",
)
@click.option("--replicas", type=click.IntRange(1, 64), metavar="N", help="Devices or workers.")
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
    "--shape", multiple=True, metavar="[INPUT=]A,B", help="An input's sizes, less the batch."
)
@click.option(
    "--import", "imports", multiple=True, metavar="FILE.py", help="Where its custom layers are."
)
@click.option("--signature", metavar="NAME", help="Which of a SavedModel's signatures to call.")
@outputs.timeout_option
@outputs.job_tolerance_option(None)
@outputs.limit_option
@outputs.explain_option
@outputs.record_option
@outputs.json_option
@outputs.report_option
@outputs.verbose_option
def soak_command(targets: tuple[str, ...], dry_run: bool, verbose: bool, **options: Any) -> int:
    """Run a model for long, and report its leaks, speed and peak memory.

    \b
    A TARGET is one of:
      model.keras           your own model, or a SavedModel folder
      models.ResNet50       a built-in model; add .train or .infer for one form alone
      train.py:step         anything else that `memwatch run` takes

    The batch size, length, strategy and jobs are planned for the machine. Flags override the plan.
    """
    from memwatch.cli.progress import ProgressView
    from memwatch.monitor.runner import Interrupted, Runner
    from memwatch.probes.room import find_limit
    from memwatch.reports.terminal import make_console, print_plan
    from memwatch.soak.planner import Wishes
    from memwatch.soak.resources import membership
    from memwatch.targets.targets import existing_file, is_file
    from memwatch.targets.workload import Workload, parse_shapes

    wishes = Wishes(
        seconds=options["duration"],
        strategy=None if options["strategy"] == "auto" else options["strategy"],
        cluster=membership(),
        **{name: options[name] for name in ("iterations", "batch_size", "replicas", "jobs")},
    )
    workload = Workload(
        train=options["train"],
        shapes=parse_shapes(options["shape"]),
        imports=tuple(existing_file(s) if is_file(s) else s for s in options["imports"]),
        signature=options["signature"],
    )
    kept = (*map(Path, targets), options["record"])
    delivery = outputs.Outputs(options["json_file"], options["report"], None, verbose, kept)
    outputs.refuse_to_overwrite("--record", options["record"], targets)
    view = ProgressView(make_console(stderr=True), verbose=verbose)
    with Runner(observer=view) as runner:
        resolved = runner.resolve(targets, options["timeout"])
        with runner.starting():
            from memwatch.soak.campaign import Campaign, Spec, not_run
            from memwatch.soak.soaking import Terms

        spec = Spec(**{name: options[name] for name in ("cores", "memory", "gpus", "gpu_memory")})
        campaign = Campaign(runner, workload, view, options["timeout"])
        with view.waiting("importing TensorFlow and sizing the model"):
            plans = campaign.plan(resolved, spec, wishes)
        for target, plan in plans.items():
            print_plan(target.name, plan, make_console())
        if dry_run:
            delivery.deliver(not_run(plans), quiet=True)
            return 0
        terms = Terms(
            tolerance=options["tolerance"],
            limit=find_limit(options["limit"]),
            explain=options["explain"],
            cluster=wishes.cluster,
        )
        try:
            with view:
                run = campaign.run(plans, terms, options["record"])
        except Interrupted as interrupted:
            delivery.deliver(interrupted.run)
            return 128 + interrupted.signal_number
    return delivery.deliver(run)
