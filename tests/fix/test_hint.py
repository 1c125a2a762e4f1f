import pytest

STEP = "log = []\ndef step():\n    log.append(bytearray(3000))\n    return {}\n"


@pytest.mark.parametrize(("returned", "is_mentioned"), [("1", True), ("len(log)", False)])
def test_run_mentions_the_command_only_if_it_has_an_edit(project, returned, is_mentioned):
    project.write("job.py", STEP.format(returned))
    done = project.memwatch("run", "job.py:step", "--budget", "1", PYTHONPROFILEIMPORTTIME="1")
    assert done.returncode == 1
    assert ("memwatch fix job.py:step" in done.stderr) == is_mentioned
    assert "libcst" not in done.stderr
