load("//rules:sources.bzl", "package_glob", "package_library")

package(default_visibility = ["//:__subpackages__"])

RELEASES = [
    "__init__.py",
    "jax_state.py",
    "messages.py",
    "names.py",
    "releases.py",
]

JAXLIB = glob(
    [
        "jaxlib_*.py",
        "jaxlib/*.py",
    ],
    allow_empty = True,
) + ["build_options.py"]

package_library(
    name = "releases",
    srcs = RELEASES,
    deps = ["//:init"],
)

package_library(
    name = "mlir",
    srcs = ["mlir.py"],
    deps = [
        ":releases",
        "//third_party:jaxlib",
    ],
)

# What the runtime needs, which is neither jax nor protobuf.
package_library(
    name = "jaxlib",
    srcs = JAXLIB,
    deps = [
        ":releases",
        "//third_party:jaxlib",
    ],
)

package_library(
    name = "compat",
    srcs = package_glob(exclude = RELEASES + JAXLIB + ["mlir.py"]),
    deps = [
        ":jaxlib",
        ":mlir",
        "//third_party:jax",
        "//third_party:protobuf",
    ],
)
