load("@rules_python//python:defs.bzl", "py_library")
load("//rules:sources.bzl", "package_glob", "package_library")

PLATFORM = [
    "__init__.py",
    "platforms.py",
]

RECORDS = [
    "codec.py",
    "features.py",
    "gpus.py",
    "nvidia.py",
    "records.py",
    "schedule.py",
    "statics.py",
    "threads.py",
    "wheels.py",
]

BUILD_OPTIONS = ["build_options.py"]

BUNDLE = [
    "archive.py",
    "bundle.py",
    "consistency.py",
    "errors.py",
    "files.py",
]

VALUES = [
    "adapter.py",
    "bytecode.py",
    "classes.py",
    "dtypes.py",
    "fingerprints.py",
    "homes.py",
    "opening.py",
    "parameters.py",
    "revival.py",
    "stand_ins.py",
    "trees.py",
]

package_library(
    name = "platform",
    srcs = PLATFORM,
    visibility = [
        "//compiler:__pkg__",
        "//tests/bazel:__pkg__",
    ],
    deps = ["//:init"],
)

package_library(
    name = "records",
    srcs = RECORDS,
    visibility = [
        "//compiler:__subpackages__",
        "//tests/bazel:__pkg__",
    ],
    deps = [
        ":platform",
        "//sharding:spec",
    ],
)

# XLA's options, which the runtime must give a TPU as the compiler gave them.
package_library(
    name = "build_options",
    srcs = BUILD_OPTIONS,
    visibility = ["//compiler:__pkg__"],
    deps = [
        ":records",
        "//third_party:jaxlib",
    ],
)

package_library(
    name = "bundle",
    srcs = BUNDLE,
    visibility = [
        "//compiler:__subpackages__",
        "//reports:__pkg__",
        "//tests/bazel:__pkg__",
    ],
    deps = [":records"],
)

# Element types, pytrees and static values, which the compiler must read as the runtime will.
package_library(
    name = "values",
    srcs = VALUES,
    visibility = [
        "//compiler:__subpackages__",
        "//tests/bazel:__pkg__",
    ],
    deps = [
        ":bundle",
        "//third_party:jaxlib",
        "//third_party:ml_dtypes",
        "//third_party:numpy",
    ],
)

# The runtime without scipy, for bundles that call no LAPACK routine on a CPU.
package_library(
    name = "slim",
    srcs = package_glob(exclude = PLATFORM + RECORDS + BUILD_OPTIONS + BUNDLE + VALUES),
    visibility = ["//visibility:public"],
    deps = [
        ":build_options",
        ":values",
    ],
)

py_library(
    name = "runtime",
    visibility = ["//visibility:public"],
    deps = [
        ":slim",
        "//third_party:scipy",
    ],
)
