"""The outcome of checking a bundle, for people, for pytest and as JUnit XML."""

import collections
import itertools
from dataclasses import dataclass
from typing import Literal
from xml.etree import ElementTree

from prejit.errors import Error, printable

Status = Literal["passed", "failed", "not checked"]


class CheckError(Error, AssertionError):
    """A bundle failed a check."""


@dataclass(frozen=True)
class Finding:
    """One check of one signature on one variant.

    Attributes:
        check: `memory`, `forbid`, `collective_bytes`, `replicated`, `donation` or `snapshot`.
        target: The variant's name.
        signature: The entry point, and what sets this signature apart from its others.
        status: `passed`, `failed` or `not checked`.
        message: The figure and the limit, and on further lines a failure's cause.
    """

    check: str
    target: str
    signature: str
    status: Status
    message: str

    def __str__(self) -> str:
        first, *rest = self.message.split("\n")
        status = "FAILED" if self.status == "failed" else self.status
        head = f"{status}: {self.check}: {self.signature} on {self.target} {first}"
        return "\n    ".join(map(printable, (head, *rest)))


@dataclass(frozen=True, repr=False)
class CheckResult:
    """Everything that `prejit.check` found. It is true if nothing failed."""

    bundle: str
    findings: tuple[Finding, ...]

    @property
    def failures(self) -> tuple[Finding, ...]:
        """The findings that failed."""
        return tuple(finding for finding in self.findings if finding.status == "failed")

    @property
    def ok(self) -> bool:
        """Whether nothing failed."""
        return not self.failures

    def assert_ok(self) -> None:
        """Raises `CheckError`, an `AssertionError` that explains every failure, if there is one."""
        __tracebackhide__ = True
        if self.failures:
            raise CheckError("\n".join((self._tally(), *map(str, self.failures))))

    def junit(self) -> bytes:
        """JUnit XML, with a suite for each variant and a case for each finding."""
        root = ElementTree.Element("testsuites", _counts(self.bundle, self.findings))
        ordered = sorted(self.findings, key=lambda finding: finding.target)
        for target, group in itertools.groupby(ordered, key=lambda finding: finding.target):
            findings = tuple(group)
            suite = ElementTree.SubElement(root, "testsuite", _counts(target, findings))
            seen: collections.Counter[str] = collections.Counter()
            for finding in findings:
                name = printable(f"{finding.signature}: {finding.check}")
                seen[name] += 1
                name += f" #{seen[name]}" if seen[name] > 1 else ""
                case = ElementTree.SubElement(suite, "testcase", name=name)
                case.set("classname", printable(target))
                tag = {"failed": "failure", "not checked": "skipped"}.get(finding.status)
                headline = {"message": printable(finding.message.split("\n")[0])} if tag else {}
                ElementTree.SubElement(case, tag or "system-out", headline).text = str(finding)
        ElementTree.indent(root)
        xml: bytes = ElementTree.tostring(root, "utf-8", xml_declaration=True)
        return xml + b"\n"

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        ordered = sorted(self.findings, key=lambda finding: finding.status == "failed")
        return "\n".join((*map(str, ordered), self._tally()))

    def __repr__(self) -> str:
        return f"<CheckResult {self._tally()}>"

    def _tally(self) -> str:
        counts = collections.Counter(finding.status for finding in self.findings)
        statuses: tuple[Status, ...] = ("failed", "passed", "not checked")
        said = ", ".join(f"{counts[status]} {status}" for status in statuses if counts[status])
        return f"{printable(self.bundle)}: {said}"


def _counts(name: str, findings: tuple[Finding, ...]) -> dict[str, str]:
    statuses = [finding.status for finding in findings]
    return {
        "name": printable(name),
        "tests": str(len(statuses)),
        "failures": str(statuses.count("failed")),
        "skipped": str(statuses.count("not checked")),
        "errors": "0",
    }
