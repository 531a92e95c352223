load("//rules:sources.bzl", "package_glob", "package_library")

package(default_visibility = ["//:__subpackages__"])

package_library(
    name = "ir",
    srcs = package_glob(),
    deps = [
        "//compat:mlir",
        "//third_party:jaxlib",
    ],
)
