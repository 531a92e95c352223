load("//rules:sources.bzl", "package_glob", "package_library")

package(default_visibility = ["//:__subpackages__"])

package_library(
    name = "link",
    srcs = package_glob(),
    deps = [
        "//compiler/codegen",
        "//compiler/frontend",
    ],
)
