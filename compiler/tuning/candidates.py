"""The options that are worth measuring. One that a release of XLA lacks is passed over."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from prejit.runtime import platforms
from prejit.runtime.format.records import Options

STEADY, STARTUP = "steady", "startup"
GOALS = STEADY, STARTUP

_EXTRA = "xla_backend_extra_options"  # One option that holds a list of others.
_INLINE_SINES = {"prejit_inline_trigonometry": True}
_REASSOCIATED = {
    "xla_cpu_enable_fast_math": True,
    "xla_cpu_fast_math_honor_infs": True,
    "xla_cpu_fast_math_honor_nans": True,
}


class Candidate(NamedTuple):
    """Options that are tried together, under a name for people."""

    name: str
    options: Options
    goals: tuple[str, ...] = GOALS

    @classmethod
    def of(cls, name: str, options: Mapping[str, Any], *goals: str) -> "Candidate":
        """By default it is tried for every goal."""
        return cls(name, tuple(sorted(options.items())), goals or GOALS)


_of = Candidate.of

CANDIDATES = {
    platforms.CPU: (
        _of("no loop unrolling", {_EXTRA: "xla_cpu_disable_loop_unrolling"}),
        _of(
            "whole loops as one kernel", {_EXTRA: "xla_cpu_small_while_loop_byte_threshold=1048576"}
        ),
        _of("no YNNPACK fusions", {"xla_cpu_experimental_ynn_fusion_type": ""}),
        _of(
            "YNNPACK without its reductions",
            {
                "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT,"
                "LIBRARY_FUSION_TYPE_INDIVIDUAL_CONVOLUTION"
            },
        ),
        _of("LLVM at O2", {"xla_backend_optimization_level": 2}, STEADY),
        _of("no SLP vectorizer", {_EXTRA: "xla_cpu_disable_slp_vectorizer"}, STEADY),
        _of("512-bit vectors", {"xla_cpu_prefer_vector_width": 512}, STEADY),
        _of(
            "schedule for memory", {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}
        ),
        _of("reassociated arithmetic", _REASSOCIATED, STEADY),
        _of("inline sines", _INLINE_SINES, STEADY),
        # Reassociating pays more once it can reach into the sines, which the search would miss.
        _of("inline sines, reassociated", _INLINE_SINES | _REASSOCIATED, STEADY),
        _of("small code", {_EXTRA: "xla_cpu_optimize_for_size"}, STARTUP),
        _of("one object file", {"xla_cpu_parallel_codegen_split_count": 1}, STARTUP),
    ),
    platforms.CUDA: (
        _of("no command buffers", {"xla_gpu_enable_command_buffer": ""}),
        _of("latency-hiding schedule", {"xla_gpu_enable_latency_hiding_scheduler": True}, STEADY),
    ),
}
"""By platform."""


def combine(candidates: Iterable[Candidate]) -> Options:
    """The options of several candidates at once."""
    merged: dict[str, Any] = {}
    for name, value in (option for each in candidates for option in each.options):
        listed = name == _EXTRA and name in merged
        merged[name] = ",".join(sorted([*merged[name].split(","), str(value)])) if listed else value
    return tuple(sorted(merged.items()))
