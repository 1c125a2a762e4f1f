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
