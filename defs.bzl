"""Bazel rules for prejit. docs/bazel.md is their reference."""

load(
    "//rules/private:macros.bzl",
    _prejit_bundle = "prejit_bundle",
    _prejit_library = "prejit_library",
    _prejit_test = "prejit_test",
)
load(
    "//rules/private:providers.bzl",
    _PrejitBundleInfo = "PrejitBundleInfo",
    _PrejitLibraryInfo = "PrejitLibraryInfo",
)

prejit_bundle = _prejit_bundle
prejit_library = _prejit_library
prejit_test = _prejit_test
PrejitBundleInfo = _PrejitBundleInfo
PrejitLibraryInfo = _PrejitLibraryInfo
