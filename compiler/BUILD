load("//rules:sources.bzl", "package_glob", "package_library")

package(default_visibility = ["//:__subpackages__"])

CONFIG = [
    "config.py",
    "options.py",
]

package_library(
    name = "config",
    srcs = CONFIG,
    deps = [
        "//compiler/target",
        "//runtime/format",
    ],
)

package_library(
    name = "compiler",
    srcs = package_glob(exclude = CONFIG),
    visibility = ["//visibility:public"],
    deps = [
        "//compiler/codegen:cpu",
        "//compiler/folding",
        "//compiler/placement",
        "//compiler/tuning",
    ],
)

# Released names of targets that have moved.
[alias(
    name = name,
    actual = actual,
) for name, actual in {
    "adapter": "//compat",
    "backends": "//compiler/backends",
    "placement": "//compiler/placement",
    "target": "//compiler/target",
}.items()]
