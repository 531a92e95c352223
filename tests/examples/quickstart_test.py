"""The README's first command."""

import re
from pathlib import Path

from tests.support import process
from tests.support.toolchains import HAS_LIBTPU

SCRIPT = Path(__file__).parents[2] / "examples" / "quickstart.py"


def test_it_builds_each_target_and_a_library_and_compares_start_up(tmp_path):
    printed = process.run(SCRIPT, "--runs=1", cwd=tmp_path).stdout
    for target in (r"cpu:\S+:2", "cuda:h100:8", *["tpu:v5e:2x4"] * HAS_LIBTPU):
        assert re.search(rf"^{target} .* MiB.* all-reduce$", printed, re.MULTILINE)
    assert ("Leaving out tpu:v5e:2x4" in printed) != HAS_LIBTPU
    assert "P(None, 'model')" in printed
    assert "the logits match jax.jit's" in printed
    assert re.search(r"Built libmodel.so .* Its logits match too", printed)
    timed = re.findall(r"^  (\S.*?) +[\d.]+ s +[\d.]+x$", printed, re.MULTILINE)
    assert (len(timed), timed[0], timed[-1]) == (5, "jax.jit", "prejit native library")
    assert not list(tmp_path.iterdir())


def test_it_says_that_it_left_out_the_library_without_the_toolchain(tmp_path):
    script = f"""
        import runpy, sys
        sys.modules["ziglang"] = None
        quickstart = runpy.run_path({str(SCRIPT)!r})
        del quickstart["TARGETS"][1:]
        quickstart["main"]()
    """
    printed = process.python(script, "--runs=0", cwd=tmp_path).stdout
    assert "the logits match jax.jit's" in printed
    assert "Leaving out the native library" in printed
