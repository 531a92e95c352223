load("//rules:sources.bzl", "package_glob", "package_library")

package(default_visibility = ["//:__subpackages__"])

package_library(
    name = "reports",
    srcs = package_glob(),
    visibility = ["//visibility:public"],
    deps = ["//compiler:config"],
)
