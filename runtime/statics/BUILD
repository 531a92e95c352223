load("//rules:sources.bzl", "package_glob", "package_library")

package(default_visibility = ["//:__subpackages__"])

package_library(
    name = "statics",
    srcs = package_glob(),
    deps = [
        "//compat:releases",
        "//runtime/calls:dtypes",
    ],
)
