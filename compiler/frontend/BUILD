load("//rules:sources.bzl", "package_glob", "package_library")

package(default_visibility = ["//:__subpackages__"])

package_library(
    name = "frontend",
    srcs = package_glob(),
    deps = [
        "//compat",
        "//compiler:config",
        "//runtime/calls",
        "//sharding:collect",
        "//third_party:flatbuffers",
    ],
)
