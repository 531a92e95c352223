"""The GPT-2 example, as its README runs it, with the published distilgpt2."""

import json
import os
from pathlib import Path

import pytest

import prejit
from tests.compiler.native import support
from tests.support import process
from tests.support.toolchains import buildable

EXAMPLE = Path(__file__).parents[2] / "examples" / "gpt2"
MODEL = "distilbert/distilgpt2"
PROMPTS = ["The capital of France is", "One, two, three, four, five, six, seven,"]
COUNT = 10
TARGETS = buildable("cpu:x86-64-v2:2", "cpu:x86-64-v3:2", "cuda:h100:4", "tpu:v5e:2x2")

# It uses no cache: each token comes from the whole text so far, on one device.
REFERENCE = """
    import json, sys
    import checkpoint, jax, model, numpy as np

    source, count, *prompts = sys.argv[1:]
    tokenizer, weights = checkpoint.tokenizer(source), jax.device_put(checkpoint.weights(source))
    prefill = jax.jit(model.prefill, static_argnums=3)
    texts = []
    for prompt in prompts:
        ids = list(tokenizer.encode(prompt).ids)
        for _ in range(int(count)):
            tokens = np.array(ids + [7] * (32 - len(ids)), np.int32)
            ids.append(int(np.argmax(np.asarray(prefill(weights, tokens, len(ids), 32)[0]))))
        texts.append(tokenizer.decode(ids, skip_special_tokens=False))
    print(json.dumps(texts))
"""

WITHOUT_JAX = """
    import sys, generate

    generate.main()
    assert "jax" not in sys.modules
"""


def example(script, *arguments, **options):
    path = os.pathsep.join([str(EXAMPLE), process.environment()["PYTHONPATH"]])
    return process.python(script, *arguments, env={"PYTHONPATH": path}, **options)


def generate(bundle, *arguments, **options):
    return example(WITHOUT_JAX, "--bundle", bundle, "--model", MODEL, *arguments, **options)


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    path = tmp_path_factory.mktemp("gpt2") / "gpt2.prejit"
    flags = "--model", MODEL, "--output", path, "--prompts", 8, 16, "--context", 32
    example("import build; build.main()", *flags)
    return path


@pytest.fixture(scope="module")
def expected():
    return json.loads(example(REFERENCE, MODEL, COUNT, *PROMPTS).stdout)


def test_one_bundle_has_every_target_and_no_weights(bundle):
    opened = prejit.Bundle.open(bundle)
    assert opened.targets == tuple(TARGETS)
    assert [name for name, _ in opened.manifest.signatures] == ["decode", "prefill", "prefill"]
    assert bundle.stat().st_size < 50e6


def test_every_target_is_tensor_parallel_and_reuses_the_cache(bundle):
    prejit.check(bundle, require_donation=True).assert_ok()
    assert not prejit.check(bundle, forbid="all-reduce", targets="cuda:h100:4").ok


@pytest.mark.parametrize(("prompt", "level"), [(0, "v3"), (1, "v2")])
def test_text_is_that_of_jit_token_for_token(bundle, expected, prompt, level):
    target = f"cpu:x86-64-{level}:2"
    done = generate(bundle, PROMPTS[prompt], "--tokens", COUNT, "--target", target)
    assert done.stdout == expected[prompt] + "\n"
    assert target in done.stderr


def test_c_generates_the_text_of_jit(expected, tmp_path):
    built = example("import library; library.main()", PROMPTS[0], "--model", MODEL, cwd=tmp_path)
    flags = "-Wall", "-Wextra", "-Werror", "-I.", "-L.", "-lgpt2", "-Wl,-rpath,."
    support.run("cc", EXAMPLE / "generate.c", *flags, "-o", "generate", cwd=tmp_path)
    tokens = built.stdout.partition(":")[2].split()
    assert support.run("./generate", COUNT, *tokens, cwd=tmp_path).decode() == expected[0] + "\n"
    for arguments, message in ((1, 50257), "not in the vocabulary"), ((256, 1), "fewer tokens"):
        with pytest.raises(AssertionError, match=message):
            support.run("./generate", *arguments, cwd=tmp_path)
    (tmp_path / "libgpt2.so").unlink()  # It has hundreds of megabytes.


def test_the_weights_are_read_rightly(expected):
    assert expected[1].startswith(PROMPTS[1] + " eight, nine, ten")


def test_a_prompt_that_is_too_long_is_refused(bundle):
    done = generate(bundle, "word " * 20, status=1)
    assert "the bundle takes 1 to 16" in done.stderr
    assert "Traceback" not in done.stderr


def test_a_folder_that_holds_another_model_is_refused(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "bert"}')
    done = example("import build; build.main()", "--model", tmp_path, status=1)
    assert "is not a GPT-2" in done.stderr
    assert "Traceback" not in done.stderr
