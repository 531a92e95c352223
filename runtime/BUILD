load("@rules_python//python:defs.bzl", "py_library")
load("//rules:sources.bzl", "package_glob", "package_library")

package(default_visibility = ["//:__subpackages__"])

PLATFORM = [
    "__init__.py",
    "errors.py",
    "platforms.py",
]

package_library(
    name = "platform",
    srcs = PLATFORM,
    deps = ["//:init"],
)

# `load` and `Model`, with no engine.
package_library(
    name = "model",
    srcs = package_glob(exclude = PLATFORM),
    deps = ["//runtime/calls"],
)

# The runtime without scipy, for bundles that call no LAPACK routine on a CPU.
py_library(
    name = "slim",
    visibility = ["//visibility:public"],
    deps = [
        ":model",
        "//runtime/native",
        "//runtime/pjrt",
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

# Released names of targets that have moved.
[alias(
    name = name,
    actual = actual,
) for name, actual in {
    "build_options": "//compat:jaxlib",
    "bundle": "//runtime/format",
    "records": "//runtime/format",
    "values": "//runtime/calls",
}.items()]
