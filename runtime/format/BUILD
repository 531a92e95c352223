load("//rules:sources.bzl", "package_glob", "package_library")

package(default_visibility = ["//:__subpackages__"])

package_library(
    name = "format",
    srcs = package_glob(),
    deps = [
        "//runtime/io",
        "//sharding:spec",
    ],
)
