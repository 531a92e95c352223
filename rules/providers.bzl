"""An older path to the providers. Load //:defs.bzl instead."""

load("//:defs.bzl", _BundleInfo = "PrejitBundleInfo", _LibraryInfo = "PrejitLibraryInfo")

PrejitBundleInfo = _BundleInfo
PrejitLibraryInfo = _LibraryInfo
