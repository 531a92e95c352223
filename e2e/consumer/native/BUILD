load("@prejit//:defs.bzl", "prejit_cc_library")
load("@rules_cc//cc:defs.bzl", "cc_test")

# Only this package makes Bazel fetch the native toolchain.
prejit_cc_library(
    name = "layer",
    program = "layer.py:program",
    targets = [
        "cpu:avx2",
        "cpu:sse4",
    ],
    deps = ["//:layers"],
)

cc_test(
    name = "layer_test",
    size = "small",
    srcs = ["layer_test.cc"],
    deps = [":layer"],
)
