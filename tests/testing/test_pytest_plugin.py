import sys
from xml.etree import ElementTree

import pytest

SERIAL, XDIST = ("--capture=sys",), ("-n", "2")
TESTS = """
import logging, unittest, warnings
import pytest
import tensorflow as tf

x = tf.matmul(tf.ones((256, 256)), tf.ones((256, 256)))[0, :4]
kept = []

@pytest.mark.no_leak
def test_noisy(caplog, capsys):
    print("x" * 100)
    logging.warning("y" * 100)
    warnings.warn("z" * 100, DeprecationWarning)
    assert len(caplog.records) == 1
    tf.add(x, x)

@pytest.mark.no_leak
def test_small_leak():
    kept.append(float(tf.reduce_sum(x)))

@pytest.mark.no_leak(tolerance="1KiB")
def test_tolerated():
    kept.append(float(tf.reduce_sum(x)))

def test_fixture(assert_no_leak):
    seen = {}
    assert_no_leak(lambda: seen.setdefault(len(seen), bytes(300)))

def test_fixture_passes(assert_no_leak):
    assert assert_no_leak(lambda: print(tf.add(x, x))).iterations == 2000

@pytest.mark.no_leak
def test_own_failure():
    assert 1 + 1 == 3

@pytest.mark.no_leak(tolerence=1)
def test_typo():
    pass

class TestCase(unittest.TestCase):
    @pytest.mark.no_leak(explain=False)
    def test_unittest(self):
        kept.append(bytes(300))
"""


@pytest.fixture(scope="module", params=[SERIAL, XDIST], ids=["sys", "xdist"])
def failures(request, shared_project):
    shared_project.write("test_mine.py", TESTS)
    shared_project.write("pyproject.toml", "[tool.memwatch]\nepochs = 10\niterations = 200\n")
    pytest_command = (sys.executable, "-m", "pytest", "--strict-markers", "--junitxml=out.xml")
    shared_project.call(*pytest_command, *request.param)
    cases = ElementTree.parse(shared_project.folder / "out.xml").iter("testcase")
    return {case.get("name"): "".join(child.text or "" for child in case) for case in cases}


@pytest.mark.slow
def test_what_pytest_records_is_no_leak(failures):
    passing = ("test_noisy", "test_tolerated", "test_fixture_passes")
    assert [failures[name] for name in passing] == ["", "", ""]


@pytest.mark.slow
def test_a_small_leak_fails_with_its_explanation(failures, shared_project):
    assert "test_mine.py:18   kept.append(float(tf.reduce_sum(x)))" in failures["test_small_leak"]
    assert "test_mine.kept  (list, +1 item per iteration)" in failures["test_small_leak"]
    assert shared_project.package not in failures["test_small_leak"]
    assert "seen>  (dict, +1 item per iteration)" in failures["test_fixture"]
    assert "AssertionError: leak  TestCase.test_unittest" in failures["test_unittest"]


@pytest.mark.slow
def test_other_failures_stay_what_they_are(failures):
    assert "assert (1 + 1) == 3" in failures["test_own_failure"]
    assert "did you mean tolerance?" in failures["test_typo"]


def test_an_unused_plugin_imports_nothing_heavy(project):
    project.write(
        "test_light.py",
        """
        import sys
        def test_light(pytestconfig):
            assert pytestconfig.pluginmanager.has_plugin("memwatch")
            assert not {"tensorflow", "scipy", "psutil", "memwatch.session"} & set(sys.modules)
        """,
    )
    done = project.call(sys.executable, "-m", "pytest")
    assert done.returncode == 0, done.stdout


def test_the_plain_assertion_works_under_unittest_and_fails_when_inconclusive(project):
    project.write(
        "test_plain.py",
        """
        import itertools, unittest, memwatch
        class Plain(unittest.TestCase):
            def test_prints(self):
                memwatch.assert_no_leak(lambda: print("x" * 100), epochs=10, iterations=100)
            def test_late_step(self):
                calls, kept = itertools.count(), []
                step = lambda: next(calls) == 950 and kept.append(bytearray(1 << 20))
                with self.assertRaisesRegex(AssertionError, "inconclusive"):
                    memwatch.assert_no_leak(step, epochs=10, iterations=100)
        """,
    )
    done = project.call(sys.executable, "-m", "unittest", "--buffer")
    assert done.returncode == 0, done.stderr
    assert "Ran 2 tests" in done.stderr
