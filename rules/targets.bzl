"""An older path to private/targets.bzl."""

load(
    "//rules/private:targets.bzl",
    _TOOLSETS = "TOOLSETS",
    _file_stem = "file_stem",
    _is_native = "is_native",
    _toolset = "toolset",
)

TOOLSETS = _TOOLSETS
file_stem = _file_stem
is_native = _is_native
toolset = _toolset
