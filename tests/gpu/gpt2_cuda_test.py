"""GPT-2 with published weights: one bundle writes text on the CPU, and launches on the stand-in."""

from pathlib import Path

import pytest

from tests.support import process

pytest.importorskip("tokenizers")

EXAMPLE = Path(__file__).parents[2] / "examples" / "gpt2"
MODEL = "--model", "distilbert/distilgpt2"
LAYERS, WIDTH, VOCABULARY = 6, 768, 50257
PROMPT = "One, two, three, four, five, six, seven,"

GENERATE = """
    import generate
    generate.main()
    assert "jax" not in sys.modules or sys.modules["jax"].__version__ == "0.10.2"
"""


def test_one_bundle_serves_a_cpu_and_an_h100(machine):
    targets = "--target=cpu", "--target=cuda:h100", "--prompts=16", "--context=32"
    process.run(EXAMPLE / "build.py", *MODEL, *targets, cwd=machine.folder)

    done, log = machine.python(GENERATE, *MODEL, PROMPT, "--tokens=4", path=[EXAMPLE], gpus=0)
    assert "Generated on cpu" in done.stderr
    assert done.stdout == f"{PROMPT} eight, nine,\n"
    assert not log

    done, log = machine.python(GENERATE, *MODEL, PROMPT, "--tokens=4", path=[EXAMPLE])
    assert "Generated on cuda:h100" in done.stderr
    assert log.details("launch").count("cublasLtMatmul") >= 4 * LAYERS
    assert log.sizes("upload").count(4 * VOCABULARY * WIDTH) == 1  # The weights go up once.
    assert log.sizes("download") == [4 * VOCABULARY] * 4  # Logits come down, and no cache.
