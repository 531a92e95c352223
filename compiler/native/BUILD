load("@rules_python//python:defs.bzl", "py_library")
load("//rules:sources.bzl", "package_glob", "package_library")

package(default_visibility = ["//:__subpackages__"])

package_library(
    name = "native",
    srcs = package_glob(),
    deps = [
        "//compiler",
        "//runtime/native",
    ],
)

# The C compiler and linker. The Python is always in //:library, to say when they are missing.
py_library(
    name = "toolchain",
    visibility = ["//visibility:public"],
    deps = [
        ":native",
        "//third_party:ziglang",
    ],
)
