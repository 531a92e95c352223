load("//rules:sources.bzl", "package_glob", "package_library")

package(default_visibility = ["//:__subpackages__"])

package_library(
    name = "pjrt",
    srcs = package_glob(),
    deps = [
        "//compat:jaxlib",
        "//runtime/calls",
        "//runtime/cluster",
        "//runtime/devices",
        "//third_party:ml_dtypes",
    ],
)
