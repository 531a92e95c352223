"""FFI handlers that have stages and state, in a process with no jax."""

import ctypes
import shutil
import subprocess

import jax
import numpy as np
import pytest

import prejit
from prejit import runtime
from tests.support import process

SOURCE = """
#include "xla/ffi/api/ffi.h"
namespace ffi = xla::ffi;
struct Scale { static ffi::TypeId id; float by; };
ffi::TypeId Scale::id = {};
static ffi::ErrorOr<std::unique_ptr<Scale>> Make() { return std::make_unique<Scale>(Scale{3}); }
static ffi::Error Run(Scale* scale, ffi::BufferR0<ffi::F32> x, ffi::ResultBufferR0<ffi::F32> y) {
  *y->typed_data() = scale->by * *x.typed_data();
  return ffi::Error::Success();
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(Instantiate, Make, ffi::Ffi::BindInstantiate());
XLA_FFI_DEFINE_HANDLER_SYMBOL(Execute, Run, ffi::Ffi::Bind().Ctx<ffi::State<Scale>>()
    .Arg<ffi::BufferR0<ffi::F32>>().Ret<ffi::BufferR0<ffi::F32>>());
static auto info = ffi::MakeTypeInfo<Scale>();
extern "C" { void* type_id = &Scale::id; void* type_info = &info; }
"""
LIBRARY = """
import ctypes, sys, numpy as np
from prejit import runtime
library = ctypes.CDLL("./scale.so")
stages = {"instantiate": library.Instantiate, "execute": library.Execute}
state = {name: ctypes.c_void_p.in_dll(library, name) for name in ("type_id", "type_info")}
"""
REGISTER = {
    "runtime": """
runtime.register_type("scale", state)
runtime.register_handler("my_scale", stages)
""",
    "jax.ffi": """
import jax
state, stages = ({k: jax.ffi.pycapsule(v) for k, v in each.items()} for each in (state, stages))
jax.ffi.register_ffi_type("scale", state)
jax.ffi.register_ffi_target("my_scale", stages)
""",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    if not shutil.which("c++"):
        pytest.skip("needs a C++ compiler")
    folder = tmp_path_factory.mktemp("handlers")
    (folder / "scale.cc").write_text(SOURCE)
    flags = ["-shared", "-fPIC", "-w", "-std=c++17", "-I", jax.ffi.include_dir()]
    subprocess.run(["c++", *flags, "scale.cc", "-o", "scale.so"], cwd=folder, check=True)
    call = jax.ffi.ffi_call("my_scale", jax.ShapeDtypeStruct((), "f4"))
    prejit.build(prejit.Program.from_jax(call, np.float32(0)), "cpu").save(folder / "b.prejit")
    return folder


@pytest.mark.parametrize("way", REGISTER)
def test_the_state_that_one_stage_makes_reaches_the_other(folder, way):
    call = 'print(float(runtime.load("b.prejit")(np.float32(2))), "jax" in sys.modules)'
    done = process.python(LIBRARY + REGISTER[way] + call, cwd=folder)
    assert done.stdout == f"6.0 {way == 'jax.ffi'}\n"


NO_HANDLER = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(lambda frame: None)


@pytest.mark.parametrize(
    ("handler", "message"),
    [
        ({"instantiate": NO_HANDLER}, "Give a dict with 'execute'"),
        ({"execute": NO_HANDLER, "run": NO_HANDLER}, "no keys but"),
        ({"execute": print}, "at 'execute', is .* Give a capsule"),
        ({"execute": NO_HANDLER}, "XLA refuses 'mine'"),
    ],
)
def test_what_is_no_handler_is_refused(handler, message):
    with pytest.raises(prejit.UsageError, match=message):
        runtime.register_handler("mine", handler)
