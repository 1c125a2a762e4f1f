"""JUnit XML: one test case for each scenario."""

from collections import Counter
from xml.etree import ElementTree

from memwatch.model import Result, Run
from memwatch.reports import wording
from memwatch.reports.text import one_line, printable


def render_junit(run: Run) -> str:
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", name="memwatch")
    suite.extend(_case(result) for result in run.results)
    if run.interrupted:
        case = ElementTree.SubElement(suite, "testcase", classname="memwatch", name="the run")
        ElementTree.SubElement(case, "error", message="the run was interrupted")
    outcomes = Counter(child.tag for case in suite for child in case)
    suite.attrib |= {
        "tests": str(len(suite)),
        "failures": str(outcomes["failure"]),
        "errors": str(outcomes["error"]),
        "time": f"{sum(result.seconds for result in run.results):.3f}",
    }
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _case(result: Result) -> ElementTree.Element:
    name, seconds = one_line(result.name), f"{result.seconds:.3f}"
    case = ElementTree.Element("testcase", classname="memwatch", name=name, time=seconds)
    if result.exit_code:
        # An inconclusive result is a failure and not a skip, which would pass in silence.
        tag = "error" if result.verdict == "error" else "failure"
        message = one_line([*result.regressions, *result.violations, result.summary][0])
        detail = ElementTree.SubElement(case, tag, type=result.verdict, message=message)
    else:
        detail = ElementTree.SubElement(case, "system-out")
    detail.text = printable(f"{wording.plain_text(result)}\n{wording.failure_text(result)}".strip())
    return case
