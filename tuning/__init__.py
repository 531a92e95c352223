"""Runs bundles on sample inputs and measures them, to keep the compiler options that win.

`prejit run` and `prejit selftest` share its array files, its samples and its fresh processes.
"""
