import sys

TESTS = """
import unittest, pytest

class TestCases(unittest.TestCase):
    @pytest.mark.no_leak
    def test_clean(self):
        for number in range(3):
            with self.subTest(number=number):
                self.assertLess(number, 3)

    @pytest.mark.no_leak
    def test_wrong(self):
        with self.subTest():
            self.assertEqual("one", "two")
"""


def test_a_subtest_is_no_leak_and_can_still_fail(project):
    done = project.call(sys.executable, "-m", "pytest", project.write("test_it.py", TESTS))
    assert "1 failed, 1 passed" in done.stdout, done.stdout[-2000:]
    assert "'one' != 'two'" in done.stdout


FIXTURE_TESTS = """
import pytest
kept = []
measured = pytest.mark.no_leak(epochs=10, iterations=100, explain=False)

@measured
def test_clean(subtests):
    for number in range(3):
        with subtests.test("small", number=number):
            assert number < 3

@measured
def test_wrong(subtests):
    with subtests.test("sum", number=7):
        assert 1 + 1 == 3

@measured
def test_leaks_after_a_skip(subtests):
    with subtests.test():
        pytest.skip()
    kept.append(bytes(5000))

def test_later_subtests_are_reported_again(subtests):
    with subtests.test():
        pass
"""


def test_so_is_the_subtests_fixture_of_pytest(project):
    tests = project.write("test_it.py", FIXTURE_TESTS)
    printed = project.call(sys.executable, "-m", "pytest", "-v", tests).stdout
    assert "2 failed, 2 passed, 1 subtests passed" in printed, printed[-2000:]
    assert "in the subtest sum, number=7" in printed
    assert "leak  test_leaks_after_a_skip" in printed
