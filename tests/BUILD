load("@rules_python//python:defs.bzl", "py_library")
load("//tools:pytest.bzl", "pytest_test")

# Tests that CI runs on the newest Python alone, because they are slow and little tied to a version.
NEWEST_PYTHON_ONLY = [
    "benchmarks/smoke_test.py",
    "cli/build_test.py",
    "cli/reproducible_cuda_tpu_test.py",
    "cli/run_test.py",
    "differential/jax_harnesses_test.py",
    "differential/sweep_test.py",
    "docs/manual_test.py",
    "examples/attention_test.py",
    "examples/llama_test.py",
    "compiler/folding/random_programs_test.py",
    "compiler/placement/mixed_tpu_test.py",
    "compiler/placement/placed_examples_test.py",
    "runtime/size_test.py",
    "tuning/tuner_test.py",
] + glob([
    "faults/*_test.py",
    "libraries/*_test.py",
    "reports/*_test.py",
])

# What the tests of an area need beyond prejit and the examples.
AREAS = {
    "cli": ["//third_party:safetensors"],
    "differential": ["//compiler/native:toolchain"],
    "benchmarks": [":whole_product"],
    "docs": [":whole_product"],
    "examples": [":whole_product"],
    "libraries": [
        "//third_party:diffrax",
        "//third_party:equinox",
        "//third_party:flax",
        "//third_party:optax",
    ],
}

py_library(
    name = "support",
    testonly = True,
    data = glob(
        ["**"],
        exclude = [
            "**/*_test.py",
            "**/__pycache__/**",
            "BUILD",
        ],
    ),
    visibility = [
        ":__subpackages__",
        "//e2e:__pkg__",
    ],
)

# The docs and the benchmarks compile for every platform that has wheels.
py_library(
    name = "whole_product",
    testonly = True,
    data = [
        "//:docs",
    ],
    deps = [
        "//compiler/codegen:cuda",
        "//compiler/codegen:tpu",
        "//compiler/native:toolchain",
    ],
)

[
    pytest_test(
        timeout = "long",
        src = src,
        data = [
            "//benchmarks",
            "//examples",
        ],
        tags = ["newest-python-only"] if src in NEWEST_PYTHON_ONLY else [],
        deps = ["//:main"] + AREAS.get(
            src.split("/")[0],
            [],
        ),
    )
    for src in glob(["**/*_test.py"])
]
