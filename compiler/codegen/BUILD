load("@rules_python//python:defs.bzl", "py_library")
load("//rules:sources.bzl", "package_glob", "package_library")

package(default_visibility = ["//:__subpackages__"])

package_library(
    name = "codegen",
    srcs = package_glob(),
    deps = [
        "//compiler/backends",
        "//sharding:collect",
    ],
)

# A platform is its wheels. Its Python is always in //compiler/backends, to say when they are missing.
[
    py_library(
        name = platform,
        visibility = ["//visibility:public"],
        deps = [":codegen"] + wheels,
    )
    for platform, wheels in {
        "cpu": [],
        "cuda": ["//third_party:cuda"],
        "tpu": ["//third_party:tpu"],
    }.items()
]
