load("//rules:sources.bzl", "package_glob", "package_library")

package(default_visibility = [
    ":__subpackages__",
    "//tests/bazel:__pkg__",
])

TARGET = [
    "__init__.py",
    "catalogue.py",
    "target/catalogue.toml",
    "layouts.py",
    "target.py",
]

CONFIG = ["config.py"]

ADAPTER = glob(["adapter/*.py"])

BACKENDS = glob(["backends/*.py"])

PLACEMENT = glob(["placement/*.py"])

package_library(
    name = "target",
    srcs = TARGET,
    deps = ["//runtime:platform"],
)

package_library(
    name = "config",
    srcs = CONFIG,
    visibility = [
        ":__subpackages__",
        "//reports:__pkg__",
        "//tests/bazel:__pkg__",
    ],
    deps = [":target"],
)

package_library(
    name = "adapter",
    srcs = ADAPTER,
    deps = [
        ":target",
        "//runtime:build_options",
        "//third_party:jax",
    ],
)

package_library(
    name = "backends",
    srcs = BACKENDS,
    deps = [
        ":adapter",
        ":target",
    ],
)

package_library(
    name = "placement",
    srcs = PLACEMENT,
    deps = [
        ":adapter",
        ":config",
    ],
)

package_library(
    name = "compiler",
    srcs = package_glob(exclude = TARGET + CONFIG + ADAPTER + BACKENDS + PLACEMENT),
    visibility = ["//visibility:public"],
    deps = [
        ":config",
        ":placement",
        "//compiler/codegen",
        "//compiler/codegen:cpu",
        "//compiler/frontend",
        "//runtime:bundle",
    ],
)
