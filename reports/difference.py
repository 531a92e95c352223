"""What changed between two bundles: memory, FLOPs, collectives and shardings."""

import collections
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from prejit.errors import printable
from prejit.reports import snapshot, units
from prejit.reports.arrays import meshes, pattern, wildcard
from prejit.reports.study import CallReport, Study, VariantReport
from prejit.reports.table import table

T = TypeVar("T")

Value = int | str | None

_FOLD_ABOVE = 12
_MOST_SOURCES = 3
_TOPICS = ("memory", "flops", "collectives", "plan", "sharding")


@dataclass(frozen=True)
class Change:
    """One thing that differs. A side that lacks it has None.

    Attributes:
        target: The variant, or `OLD -> NEW` where two different ones are compared.
        signature: The signature, or "" for a change to the variant as a whole.
        topic: `variant`, `signature`, `memory`, `flops`, `collectives`, `plan` or `sharding`.
        subject: Which figure or array.
        old: Its value in the old bundle.
        new: Its value in the new one.
        unit: `bytes`, `flops`, or "" for a count or text.
        sources: For a kind of collective, the source lines of those that are new.
    """

    target: str
    signature: str
    topic: str
    subject: str
    old: Value
    new: Value
    unit: str = ""
    sources: tuple[str, ...] = ()


def compare(old: Study, new: Study) -> list[Change]:
    """Lists the differences. Source lines and machine code are not compared.

    Variants are paired by name, else by chip. Bundles of one variant each are always compared.
    """
    changes: list[Change] = []
    variants = _pair(old.variants, new.variants, lambda v: v.name, _chips)
    if len(old.variants) == len(new.variants) == 1:
        variants = [(old.variants[0], new.variants[0])]
    for before, after in variants:
        target = _both(side.name for side in (before, after) if side)
        if before is None or after is None:
            changes.append(Change(target, "", "variant", "", *_presence(before, after)))
            continue
        calls = _pair(before.calls, after.calls, lambda c: c.label, _inputs, lambda c: c.entry)
        for was, now in calls:
            label = _both(side.label for side in (was, now) if side)
            if was is None or now is None:
                changes.append(Change(target, label, "signature", "", *_presence(was, now)))
                continue
            changes += _changes(target, label, was, now)
    return changes


def render(changes: Sequence[Change], *, unfold: bool = False) -> str:
    """A table for each signature that changed."""
    sections: dict[str, list[Change]] = collections.defaultdict(list)
    for change in changes:
        title = f"{change.signature} on {change.target}" if change.signature else change.target
        sections[printable(title)].append(change)
    parts = []
    for title, section in sections.items():
        if section[0].topic in ("variant", "signature"):
            parts.append(f"{title}: only in the {'old' if section[0].old else 'new'} bundle")
        else:
            lines = _figure_lines(section) + _sharding_lines(section, unfold)
            parts.append("\n".join((title, *lines)))
    return "\n\n".join(parts) or "No change in memory, FLOPs, collectives or shardings."


def _changes(target: str, label: str, was: CallReport, now: CallReport) -> Iterator[Change]:
    olds, news = _figures(was), _figures(now)
    for key in sorted(olds | news, key=lambda key: _TOPICS.index(key[0])):
        topic, subject, unit = key
        old, new = olds.get(key), news.get(key)
        if (old or None) != (new or None):
            sources = _new_sources(was, now, subject.removesuffix(" bytes"))
            yield Change(target, label, topic, subject, old, new, unit, sources)


def _new_sources(was: CallReport, now: CallReport, kind: str) -> tuple[str, ...]:
    """The lines of new collectives. Edits move lines, so they are matched by type and group."""
    known = {(c.type, c.group) for c in was.collectives if c.kind == kind}
    new = (c for c in now.collectives if c.kind == kind and (c.type, c.group) not in known)
    return tuple(dict.fromkeys(c.origin for c in new if c.origin))


def _figures(call: CallReport) -> dict[tuple[str, str, str], Value]:
    """Everything that is compared, by topic, subject and unit."""
    found: dict[tuple[str, str, str], Value] = {}
    scattered = len(call.memory) > 1
    for usage in call.memory:
        where = f" on {usage.place}" if scattered else ""
        for part, size in {"peak": usage.peak, **usage.parts}.items():
            found["memory", part + where, "bytes"] = size
    found["flops", "per device", "flops"] = call.flops
    for kind in sorted({collective.kind for collective in call.collectives}):
        alike = [collective for collective in call.collectives if collective.kind == kind]
        found["collectives", f"{kind} runs", ""] = sum(c.runs for c in alike)
        found["collectives", f"{kind} bytes", "bytes"] = sum(c.size * c.runs for c in alike)
    found["plan", "stages", ""] = len(call.stages)
    found["plan", "kernels", ""] = call.kernel_count
    found["plan", "transferred", "bytes"] = call.transfer_bytes
    found["sharding", "mesh", ""] = ", ".join(map(str, meshes(call.arrays)))
    for array in call.arrays:
        key = ("sharding", f"{array.role} {array.path}", "")
        said = f"{array.type} {snapshot.placement(array, scattered)}" + " reused" * array.reused
        found[key] = f"{found[key]}; {said}" if key in found else said
    return found


def _figure_lines(changes: Sequence[Change]) -> list[str]:
    rows = [
        (
            change.topic,
            change.subject,
            _show(change.old, change.unit),
            _show(change.new, change.unit),
            _delta(change),
            ", ".join(change.sources[:_MOST_SOURCES]),
        )
        for change in changes
        if change.topic != "sharding"
    ]
    return [table(("", "", ">old", ">new", "change", "new at"), rows, indent=2)] if rows else []


def _sharding_lines(changes: Sequence[Change], unfold: bool) -> list[str]:
    changes = [change for change in changes if change.topic == "sharding"]
    groups: dict[tuple[str, Value, Value], list[str]] = collections.defaultdict(list)
    for change in changes:
        alike = change.subject if unfold or len(changes) <= _FOLD_ABOVE else pattern(change.subject)
        groups[alike, change.old, change.new].append(change.subject)
    lines = []
    for (_, old, new), subjects in groups.items():
        lines.append(f"  {wildcard(subjects)}" + f" x{len(subjects)}" * (len(subjects) > 1))
        lines += [f"    {sign} {said}" for sign, said in (("-", old), ("+", new)) if said]
    return [printable(line) for line in lines]


def _show(value: Value, unit: str) -> str:
    if isinstance(value, int):
        return {"bytes": units.size, "flops": units.flops}.get(unit, str)(value)
    return value or "-"


def _delta(change: Change) -> str:
    old, new = int(change.old or 0), int(change.new or 0)
    text = ("+" if new > old else "-") + _show(abs(new - old), change.unit)
    return f"{text} ({units.share(abs(new - old), old)})" if old and new else text


def _pair(
    old: Sequence[T], new: Sequence[T], *keys: Callable[[T], object]
) -> list[tuple[T | None, T | None]]:
    """Tries each key in turn, and pairs two items if they alone have the same value of it."""
    old, new = list(old), list(new)
    pairs: list[tuple[T | None, T | None]] = []
    for key in keys:
        for item in list(old):
            rivals, partners = ([x for x in side if key(x) == key(item)] for side in (old, new))
            if len(rivals) == len(partners) == 1:
                pairs.append((item, partners[0]))
                old.remove(item)
                new.remove(partners[0])
    return [*pairs, *((item, None) for item in old), *((None, item) for item in new)]


def _chips(variant: VariantReport) -> list[str]:
    return [needed.chip for needed in variant.requirements]


def _inputs(call: CallReport) -> object:
    return call.entry, [array.type for array in call.arrays if array.role == "argument"]


def _both(names: Iterable[str]) -> str:
    return " -> ".join(dict.fromkeys(names))


def _presence(old: object, new: object) -> tuple[Value, Value]:
    return ("present", None) if new is None else (None, "present")
