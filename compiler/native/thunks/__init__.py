"""Emitters, which write the C for each kind of thunk.

Every module here is searched for functions `emit_KIND(thunk, code)`. `KIND_thunk` is a field of
XLA's `ThunkProto`, `thunk` is its value, and `code` is a `prejit.compiler.native.code.Code`. A
module's `XLA_OPTIONS`, if it has them, apply to every build, over the user's.
"""
