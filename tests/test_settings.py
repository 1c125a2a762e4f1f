import pytest

from memwatch import MemwatchError
from memwatch.settings import command_settings, find_settings


def test_settings_come_from_the_nearest_file_above_and_later_overrides_win(project):
    text = (
        '[tool.memwatch]\ntolerance = "1 kib"\nbudget = "1m"\nbaseline = "b.json"\nmargin = "10%"\n'
        '[tool.memwatch.overrides."keras.*"]\ntolerance = 1000\nallow-known = true\n'
        '[tool.memwatch.overrides."keras.Slow"]\ntolerance = "2KB"\n'
    )
    (project.folder / "pyproject.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    settings = find_settings(project.folder / "deep" / "er")
    assert (settings.baseline, settings.margin) == (project.folder / "b.json", 0.1)
    assert settings.values_for("other") == {"tolerance": 1024, "budget": 60}
    assert settings.values_for("keras.Slow") == {
        "tolerance": 2000,
        "budget": 60,
        "allow_known": True,
    }


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            "tolerence = 1",
            "unknown setting `tolerence` in [tool.memwatch]; did you mean tolerance?",
        ),
        ('tolerance = "lots"', "`tolerance` in [tool.memwatch]: 'lots' is not a size"),
        ('strict = "false"', "`strict` in [tool.memwatch]: Expected `bool`, got `str`"),
        ("epochs = true", "Expected `int`, got `bool`"),
        ("budget = -5", "`budget`"),
        ("tolerance = 1KB", "(at line 2, column 14); sizes and times go in quotes"),
        ("[tool.memwatch.overrides.keras.Slow]\nbudget = 1", "dots in quotes"),
    ],
)
def test_a_bad_setting_names_the_file_the_key_and_the_cause(project, text, words):
    project.write("pyproject.toml", f"[tool.memwatch]\n{text}\n")
    with pytest.raises(MemwatchError, match=r"pyproject\.toml") as error:
        find_settings(project.folder)
    assert words in str(error.value)


def test_a_setting_out_of_range_is_refused_before_any_measuring(project):
    project.write("pyproject.toml", '[tool.memwatch.overrides."x"]\nepochs = 1\n')
    assert 'overrides."x"], epochs is 1' in project.refusal("run", "--all")


def test_settings_for_steps_do_not_reach_a_job_and_each_command_has_its_own(project):
    project.write(
        "pyproject.toml",
        """
        [tool.memwatch]
        tolerance = "1GiB"
        [tool.memwatch.watch]
        fail-on-leak = true
        [tool.memwatch.soak]
        strict = true
        duration = "2m"
        """,
    )
    assert command_settings(project.folder, "watch") == {"fail_on_leak": True}
    assert command_settings(project.folder, "soak") == {"strict": True, "duration": 120}
    assert find_settings(project.folder).values_for("step") == {"tolerance": 1 << 30}
    project.write("job.py", "pass")
    assert project.memwatch("watch", "job.py").returncode == 4
    assert project.memwatch("watch", "--no-fail-on-leak", "job.py").returncode == 0


def test_a_bad_setting_of_a_job_is_refused_before_the_job_starts(project):
    project.write("pyproject.toml", '[tool.memwatch.watch]\nlimt = "1GiB"\n')
    project.write("job.py", "print('ran')")
    assert "[tool.memwatch.watch]; did you mean limit?" in project.refusal("watch", "job.py")
