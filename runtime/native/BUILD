load("//rules:sources.bzl", "package_glob", "package_library")

package(default_visibility = ["//:__subpackages__"])

# `prejit.runtime` for native libraries alone. Its only wheel is numpy.
package_library(
    name = "native",
    srcs = package_glob(),
    visibility = ["//visibility:public"],
    deps = ["//runtime:model"],
)
