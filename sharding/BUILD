load("//rules:sources.bzl", "package_glob", "package_library")

package(default_visibility = ["//:__subpackages__"])

# `spec.py` imports `interop.py`, and with it jax, only when it is asked for JAX's own types.
SPEC = [
    "__init__.py",
    "interop.py",
    "spec.py",
]

package_library(
    name = "spec",
    srcs = SPEC,
    deps = ["//:init"],
)

package_library(
    name = "collect",
    srcs = package_glob(exclude = SPEC),
    deps = [
        ":spec",
        "//ir",
    ],
)
