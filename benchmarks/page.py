"""Turns measurements into Markdown tables, and puts those between the markers of a page."""

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import prejit
from benchmarks import chart, race
from benchmarks.results import Measurement, Results, amount
from prejit.runtime.io.files import write_atomically

CHART = "images/performance.svg"

_JAX = race.JIT, race.CACHED, race.SERIALIZED


def section(name: str, measurements: Sequence[Measurement], machine: str) -> str:
    """The tables of one section."""
    tables = _workloads(measurements) if name == "workloads" else [_pairs(measurements)]
    return "\n\n".join([*tables, f"Measured on {machine}."])


def require_markers(page: Path, names: Iterable[str]) -> str:
    """The page's text, if it has a place for each of these sections."""
    try:
        text = page.read_text(encoding="utf-8")
    except OSError as error:
        raise prejit.UsageError(f"Cannot read {page}: {error.strerror}.") from None
    for name in names:
        if not _marked(name).search(text):
            raise prejit.UsageError(
                f"{page} has no place for {name}. Add the lines <!-- benchmark {name} --> and "
                "<!-- end -->."
            )
    return text


def rewrite(page: Path, results: Results) -> None:
    """Replaces the sections that were measured, and the chart. The rest of the page stays."""
    text = require_markers(page, results.sections)
    for name, measurements in results.sections.items():
        marked = _marked(name).search(text)
        assert marked is not None
        tables = section(name, measurements, results.machine)
        text = f"{text[: marked.start(1)]}\n{tables}\n\n{text[marked.end(1) :]}"
    files = {page: text}
    if "workloads" in results.sections:
        files[page.parent / CHART] = chart.draw(results.sections["workloads"])
    for path, content in files.items():
        path.parent.mkdir(exist_ok=True)
        with write_atomically(path) as file:
            file.write(content.encode())


def _marked(name: str) -> re.Pattern[str]:
    return re.compile(rf"<!-- benchmark {name} -->\n((?:(?!<!--).)*)<!-- end -->", re.DOTALL)


def _workloads(measurements: Sequence[Measurement]) -> list[str]:
    def against(*rivals: str) -> Callable[[Measurement], str]:
        return lambda m: _ratio(m.ratio(race.PREJIT, min(rivals, key=m.median)))

    best = {"÷ best of JAX": against(*_JAX), "÷ floor": against(race.FLOOR)}
    jit = {"÷ jax.jit": against(race.JIT)}
    tables = []
    for quantity, names, ratios in (
        (race.FIRST, list(race.CONTENDERS), best),
        (race.PEAK, list(race.CONTENDERS), best),
        (race.STEADY, list(race.CONTENDERS), jit),
        (race.BUILD, [race.JIT, race.IREE, race.PREJIT], jit),
    ):
        rows = [
            [m.subject, *(_cell(m, name) for name in names), *(r(m) for r in ratios.values())]
            for m in measurements
            if m.quantity == quantity
        ]
        tables.append(_table([quantity, *names, *ratios], rows, labels=1))
    return tables


def _pairs(measurements: Sequence[Measurement]) -> str:
    rows = [
        [
            m.subject,
            m.quantity,
            *(f"{name}: {_cell(m, name)}" for name in m.samples),
            _ratio(m.ratio(*m.samples)),
        ]
        for m in measurements
    ]
    return _table(["Subject", "Quantity", "Measured", "Against", "Ratio"], rows, labels=2)


def _ratio(value: float) -> str:
    return f"{value:.2g}" if value < 0.1 else f"{value:.2f}"


def _cell(measurement: Measurement, contender: str) -> str:
    if contender in measurement.notes:
        return measurement.notes[contender]
    median = measurement.median(contender)
    low, high = measurement.quartiles(contender)
    spread = round(50 * (high - low) / median) if median else 0
    once = len(measurement.samples[contender]) == 1
    return amount(median, measurement.unit) + (" (once)" if once else f" ±{spread}%" * (spread > 0))


def _table(header: list[str], rows: list[list[str]], labels: int) -> str:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    rule = ["-" * (width - 1) + ("-" if n < labels else ":") for n, width in enumerate(widths)]

    def line(cells: list[str]) -> str:
        padded = (
            c.ljust(widths[n]) if n < labels else c.rjust(widths[n]) for n, c in enumerate(cells)
        )
        return f"| {' | '.join(padded)} |"

    return "\n".join(map(line, [header, rule, *rows]))
