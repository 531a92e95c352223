"""An older path to the rules. Load //:defs.bzl instead."""

load("//:defs.bzl", _bundle = "prejit_bundle", _library = "prejit_library", _test = "prejit_test")

prejit_bundle = _bundle
prejit_library = _library
prejit_test = _test
