"""Test reports in JUnit's XML format, and the summary that ends `scons test`."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from forgeline.contract.jobs import Result
from forgeline_rules.engine.console import Console
from forgeline_rules.engine.steps import Step

# The XML modules are imported where they are used, since only a build that runs tests needs them.

_NOT_XML = r"[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]"
_SKIPPED = "forgeline-skipped"


def report(step: Step, result: Result, seconds: float, skipped: str = "") -> bytes:
    """A report of one case, for a test that writes none itself."""
    from xml.etree import ElementTree

    counts = {"tests": "1", "failures": str(int(bool(result.error))), "errors": "0", "skipped": str(int(bool(skipped)))}
    suites = ElementTree.Element("testsuites", counts)
    suite = ElementTree.SubElement(suites, "testsuite", counts, name=step.subject, time=f"{seconds:.3f}")
    case = ElementTree.SubElement(
        suite, "testcase", name=step.owner.label, classname=step.owner.platform, time=f"{seconds:.3f}"
    )
    log = re.sub(_NOT_XML, "\ufffd", result.log)
    if result.error:
        ElementTree.SubElement(case, "failure", message=result.error).text = log
    if skipped:
        ElementTree.SubElement(case, "skipped", message=skipped, type=_SKIPPED)
    ElementTree.SubElement(case, "system-out").text = log
    return bytes(ElementTree.tostring(suites, encoding="utf-8", xml_declaration=True)) + b"\n"


def checked(path: Path, *, failed: bool) -> bytes | None:
    """The report that a test wrote for itself, if it is well formed and agrees with the test's exit status."""
    from xml.etree import ElementTree

    try:
        root = ElementTree.parse(path).getroot()
    except (OSError, ElementTree.ParseError):
        return None
    shows_failure = any(element.tag in ("failure", "error") for element in root.iter())
    return path.read_bytes() if shows_failure == failed else None


def summarise(tests: Sequence[Step], ran: Mapping[str, Result], is_fresh: Mapping[str, bool], console: Console) -> None:
    tally: Counter[str] = Counter()
    for step in tests:
        verdict, note = _verdict(step, ran.get(step.key), is_fresh[step.key])
        tally[verdict.lower()] += 1
        console.say(f"{verdict:8} {step.subject}{note}", good={"PASSED": True, "SKIPPED": None}.get(verdict, False))
    counts = ", ".join(f"{count} {verdict}" for verdict, count in tally.items())
    console.say(f"Tests: {counts}." if tests else "There are no tests for these targets and platforms.")


def _verdict(step: Step, result: Result | None, is_fresh: bool) -> tuple[str, str]:
    from xml.etree import ElementTree

    if result and result.error and not result.was_interrupted:
        return "FAILED", f"; see {step.key}"
    if not is_fresh:
        return "NOT RUN", ""
    skipped = ElementTree.parse(step.key).find(f".//skipped[@type='{_SKIPPED}']")
    if skipped is not None:
        return "SKIPPED", f": {skipped.get('message')}"
    return "PASSED", "" if result else " (cached)"
