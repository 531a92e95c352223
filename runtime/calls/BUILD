load("//rules:sources.bzl", "package_glob", "package_library")

package(default_visibility = ["//:__subpackages__"])

DTYPES = [
    "__init__.py",
    "dtypes.py",
]

# Static values have dtypes too.
package_library(
    name = "dtypes",
    srcs = DTYPES,
    deps = [
        "//runtime/format",
        "//third_party:numpy",
    ],
)

package_library(
    name = "calls",
    srcs = package_glob(exclude = DTYPES),
    deps = ["//runtime/statics"],
)
