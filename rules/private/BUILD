# The Starlark behind //:defs.bzl. The programs that its actions run are in //rules.

exports_files(
    ["targets.bzl"],
    visibility = ["//tests/rules:__pkg__"],
)
