"""Jobs and outcomes as bytes: for workers, the cache and the files between Bazel's actions.

The form is a tag, the SHA-256 of the rest, and then parts, each after its length. Parts
alternate between a JSON record and its bytes: a job's module, or an outcome's machine code.
"""

import hashlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from prejit.compiler.codegen.job import Binary, Job, Outcome
from prejit.compiler.target import Target
from prejit.errors import Error
from prejit.runtime.format import codec
from prejit.runtime.format.records import Analysis, Options, Port, Requirements

_JOBS, _OUTCOMES = b"prejit jobs 1\n", b"prejit outcomes 1\n"
_LENGTH = 8


class FormatError(Error, ValueError):
    """Some bytes are not the jobs or the outcomes that they should be."""


class _JobRecord(NamedTuple):
    target: str
    options: Options


class _BinaryRecord(NamedTuple):
    """`Binary`, without its code."""

    requirements: Requirements
    device_order: tuple[int, ...]
    parameters: tuple[Port, ...]
    results: tuple[Port, ...]
    aliases: tuple[tuple[int, int], ...]
    handlers: tuple[str, ...]
    analysis: Analysis
    warnings: tuple[str, ...] = ()
    shardy: bool = True
    open_results: tuple[bool, ...] = ()


class _OutcomeRecord(NamedTuple):
    binary: _BinaryRecord | None
    error: str
    log: str


def encode_jobs(jobs: Iterable[Job]) -> bytes:
    """Writes jobs: the same bytes for equal jobs."""
    return _pack(_JOBS, ((_JobRecord(str(j.target), j.options), j.module) for j in jobs))


def decode_jobs(data: bytes) -> list[Job]:
    """Reads what `encode_jobs` wrote, or raises `FormatError`."""
    jobs = []
    for text, module in _unpack(_JOBS, data):
        record = codec.decode(_JobRecord, text)
        jobs.append(Job(module, Target.parse(record.target), record.options))
    return jobs


def encode_outcomes(outcomes: Iterable[Outcome]) -> bytes:
    """Writes outcomes, leaving out whether they were cached."""

    def split(outcome: Outcome) -> tuple[object, bytes]:
        if (binary := outcome.binary) is None:
            return _OutcomeRecord(None, outcome.error, outcome.log), b""
        record = _BinaryRecord(*(getattr(binary, name) for name in _BinaryRecord._fields))
        return _OutcomeRecord(record, outcome.error, outcome.log), binary.code

    return _pack(_OUTCOMES, map(split, outcomes))


def decode_outcomes(data: bytes) -> list[Outcome]:
    """Reads what `encode_outcomes` wrote, or raises `FormatError`."""
    outcomes = []
    for text, code in _unpack(_OUTCOMES, data):
        record = codec.decode(_OutcomeRecord, text)
        binary = Binary(code, *record.binary) if record.binary else None
        outcomes.append(Outcome(binary, record.error, record.log))
    return outcomes


def _pack(tag: bytes, items: Iterable[tuple[object, bytes]]) -> bytes:
    parts: list[bytes] = []
    digest = hashlib.sha256()
    for record, payload in items:
        for part in codec.encode(record), payload:
            parts += len(part).to_bytes(_LENGTH, "little"), part
    for part in parts:
        digest.update(part)
    return b"".join([tag, digest.digest(), *parts])


def _unpack(tag: bytes, data: bytes) -> Iterator[tuple[bytes, bytes]]:
    at = len(tag) + hashlib.sha256().digest_size
    if data[:at] != tag + hashlib.sha256(memoryview(data)[at:]).digest():
        raise FormatError(
            f"These {tag.split()[1].decode()} are damaged, or from another release of prejit. "
            "Build them again."
        )
    parts = []
    while at < len(data):
        start = at + _LENGTH
        at = start + int.from_bytes(data[at:start], "little")
        parts.append(data[start:at])
    return zip(parts[::2], parts[1::2], strict=True)
