load("@rules_python//python:defs.bzl", "py_binary", "py_library")
load("//rules/private:targets.bzl", "TOOLSETS")

# Public because the macros name these from the user's packages. defs.bzl is the interface.
package(default_visibility = ["//visibility:public"])

exports_files([
    "action.py",
    "command.py",
    "targets.bzl",
])

[
    py_library(
        name = "toolset_" + name,
        tags = ["manual"],
        deps = ["//:library"] + ["//compiler/codegen:" + platform for platform in accelerators],
    )
    for name, accelerators in TOOLSETS.items()
]

[
    py_binary(
        name = "action_" + name,
        srcs = ["action.py"],
        legacy_create_init = False,
        main = "action.py",
        tags = ["manual"],
        deps = [":toolset_" + name],
    )
    for name in TOOLSETS
]

py_binary(
    name = "action_native",
    srcs = ["action.py"],
    legacy_create_init = False,
    main = "action.py",
    tags = ["manual"],
    deps = [
        ":toolset_cpu",
        "//compiler/native:toolchain",
    ],
)

# The `prejit` command without the CUDA and TPU wheels, which checks do not need.
py_binary(
    name = "command",
    srcs = ["command.py"],
    legacy_create_init = False,
    deps = ["//:main"],
)
