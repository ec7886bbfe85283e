"""Nights as JUnit XML: a suite for each study, and a case for each check."""

from collections.abc import Sequence
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from tuner.core.text import inert
from tuner.deliver.nightly.wording import Entry, NotRun
from tuner.prove.proof import Check
from tuner.study.nightly import Night, Status

RUNS = "runs"  # takes every finding that is no other case's
CASES = {
    "decode-speed": ("decode-speed", "seconds-per-round", "request-speed"),
    "prefill-speed": ("prefill-speed",),
    "acceptance": ("acceptance",),
    "memory": ("memory", "growing-memory"),
    "context": ("context", "depth"),
    "output": ("drift", "bad-output", "kv-quality"),
    "steady-speed": ("cycles", "decay"),
}
SKIPS = {Check.IMAGE: "context", Check.LOAD: "context", Check.PROMPT_CACHE: "memory", Check.KV_QUALITY: "output"}
COMPARED = ("decode-speed", "prefill-speed", "acceptance")


def render_junit(entries: Sequence[Entry]) -> str:
    root = Element("testsuites", name="tuner nightly")
    for entry in entries:
        name = inert(entry.study)
        suite = SubElement(root, "testsuite", name=name)
        if isinstance(entry, NotRun):
            SubElement(
                SubElement(suite, "testcase", classname=name, name=RUNS), "error", message=inert(str(entry.error))
            )
        else:
            for check in (RUNS, *CASES):
                _fill(SubElement(suite, "testcase", classname=name, name=check), check, entry.night)
            SubElement(suite, "system-out").text = inert(
                "\n".join([entry.night.explanation, *entry.night.gains, *entry.night.notes])
            )
    for element in (root, *root):
        counted = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
        element.attrib |= {key: str(len(element.findall(f".//{tag}"))) for key, tag in counted.items()}
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode") + "\n"


def _fill(case: Element, check: str, night: Night) -> None:
    case_of = {kind: name for name, kinds in CASES.items() for kind in kinds}
    if found := [finding for finding in night.findings if case_of.get(finding.kind, RUNS) == check]:
        message = inert(" ".join(finding.message for finding in found))
        SubElement(case, "failure", message=message, type=found[0].kind).text = inert(night.explanation)
    elif why := _why_skipped(check, night):
        SubElement(case, "skipped", message=inert(why))


def _why_skipped(check: str, night: Night) -> str:
    """A check that was not made must not show as passed."""
    if check != RUNS and night.status == Status.FAILED:
        return "Another check failed first."
    if check == "acceptance" and any(one.pinned_replies for one in night.comparisons):
        return ""
    if check in COMPARED and night.status in (Status.REFERENCE, Status.NOISY):
        return night.explanation
    return " ".join(one.message for one in night.unchecked if SKIPS.get(one.check, one.check) == check)
