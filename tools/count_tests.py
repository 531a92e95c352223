"""Counts test cases from Bazel's build event files and pytest's `.xml` reports.

It exits 1 if any failed or none passed. Bazel's own summary counts test targets.
The cases are in the JUnit XML that each one wrote.
"""

import json
import sys
from collections import Counter
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlparse
from xml.etree import ElementTree


def outcome(case: ElementTree.Element) -> str:
    """What became of one case."""
    tags = {child.tag for child in case}
    if tags & {"failure", "error"}:
        return "failed"
    return "skipped" if "skipped" in tags else "passed"


def count(result: dict[str, Any]) -> Counter[str]:
    """The cases of one run of one target. A crash that blames no case is one failure."""
    counts: Counter[str] = Counter()
    for output in result.get("testActionOutput", []):
        if output["name"] == "test.xml":
            report = ElementTree.parse(unquote(urlparse(output["uri"]).path))
            counts.update(map(outcome, report.iter("testcase")))
    if result["status"] != "PASSED" and not counts["failed"]:
        counts["failed"] = 1
    return counts


def main(files: list[str]) -> int:
    """Prints the totals."""
    totals: Counter[str] = Counter()
    for file in files:
        if file.endswith(".xml"):
            totals.update(map(outcome, ElementTree.parse(file).iter("testcase")))
            continue
        for event in map(json.loads, Path(file).read_text().splitlines()):
            if "testResult" in event:
                totals += count(event["testResult"])
            elif event.get("testSummary", {}).get("overallStatus") == "FAILED_TO_BUILD":
                totals["failed"] += 1
    print(f"{totals['passed']} passed, {totals['failed']} failed, {totals['skipped']} skipped")
    return 1 if totals["failed"] or not totals["passed"] else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
