import re
import shutil

import click

from memwatch.cli import memwatch


def test_the_workflow_in_the_docs_passes_actionlint(project, repository, needed):
    actionlint = needed(shutil.which("actionlint"), "actionlint")
    workflows = re.findall(r"```yaml\n(.*?)```", (repository / "docs" / "ci.md").read_text(), re.S)
    assert workflows
    for workflow in workflows:
        done = project.call(actionlint, project.write("workflow.yml", workflow))
        assert done.returncode == 0, done.stdout


def test_the_reference_names_every_flag(repository):
    reference = (repository / "docs" / "commands.md").read_text()
    context = click.Context(memwatch)
    commands = [memwatch.get_command(context, name) for name in memwatch.list_commands(context)]
    options = [p for c in commands for p in c.params if isinstance(p, click.Option)]
    assert options
    assert [option.opts[0] for option in options if f"`{option.opts[0]}" not in reference] == []
