load("//rules:sources.bzl", "package_glob", "package_library")

package(default_visibility = ["//:__subpackages__"])

package_library(
    name = "analysis",
    srcs = package_glob(),
    deps = [
        "//compat",
        "//runtime/format",
    ],
)
