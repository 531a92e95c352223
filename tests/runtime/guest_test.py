"""What loading and building change in the process. `docs/process.md` lists the same."""

import json

import jax.numpy as jnp
import numpy as np
import pytest

import prejit
from tests.support import process
from tests.support.bundles import load

STATE = """
import atexit, gc, json, os, resource, signal, sys, threading, warnings
import ml_dtypes, numpy as np
x = np.ones(4, "f4")

def state():
    found = {
        "environment": dict(os.environ),
        "imports": [*sys.meta_path, *sys.path_hooks, *sys.path],
        "threads": threading.enumerate(),
        "hooks": [sys.excepthook, threading.excepthook, sys.unraisablehook, sys.gettrace()],
        "signals": [signal.getsignal(number) for number in sorted(signal.valid_signals())],
        "interpreter": [
            sys.getrecursionlimit(), sys.getswitchinterval(), sys.getdlopenflags(),
            gc.isenabled(), gc.get_threshold(), os.getcwd(), np.geterr(),
        ],
        "limits": [resource.getrlimit(getattr(resource, name)) for name in dir(resource)
                   if name.startswith("RLIMIT_")],
        "warnings": list(warnings.filters),
    }
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in ("jax", "jaxlib"):
            for key, value in list(vars(module).items()):
                if callable(value):
                    found[f"{name}.{key}"] = id(value)
    import jaxlib._jax
    found["array class"] = {k: id(v) for k, v in vars(jaxlib._jax.ArrayImpl).items()}
    if jax := sys.modules.get("jax"):
        from jax._src import core, xla_bridge
        found["flags"] = dict(jax.config.values)
        found["backends"] = [dict(xla_bridge._backend_factories), dict(xla_bridge._backends)]
        found["types"] = core.pytype_aval_mappings[jaxlib._jax.ArrayImpl]
    return found

def report(before):
    after = state()
    print(json.dumps(sorted(key for key in before if before[key] != after.get(key))))
"""
LOAD = """
before = state()
from prejit import runtime
import prejit.runtime.pjrt.engine
assert state() == {**state(), **before}
model = runtime.load(sys.argv[1], warm_up=True)
assert np.asarray(model.bind(x)()).tolist() == [2] * 4
report(before)
"""
INTERCEPTED = ["jaxlib._jax.get_c_api_client", "jaxlib._jax.get_tfrt_cpu_client"]


@pytest.mark.parametrize(
    ("host", "changes"),
    [
        ("import jaxlib._jax", ["array class", *INTERCEPTED]),
        ("import jax", INTERCEPTED),
        ("import jax; jax.devices()", []),
    ],
)
def test_loading_changes_only_what_is_listed(tmp_path, host, changes):
    program = prejit.Program.from_jax(lambda x: x + 1, np.ones(4, "f4"), mesh={"d": 2})
    prejit.build(program, "cpu").save(tmp_path / "b.prejit")
    unset = {"TF_CPP_MIN_LOG_LEVEL": None}
    done = process.python(STATE + host + LOAD, tmp_path / "b.prejit", env=unset)
    assert json.loads(done.stdout) == changes


def test_building_changes_nothing_even_on_several_threads():
    script = """
import concurrent.futures, jax, jax.numpy as jnp
table = jnp.ones(4)
before = state()
forks = []
os.register_at_fork(before=lambda: forks.append(1))
import prejit
text = jax.jit(jnp.sin).lower(x).as_text()
def build(scale):
    program = prejit.Program.from_jax(lambda x: x * table * scale, x, name="f")
    return prejit.build([program, prejit.Program.from_stablehlo(text)], "cpu")
with concurrent.futures.ThreadPoolExecutor(3) as threads:
    list(threads.map(build, range(3)))
assert not forks
report(before)
"""
    assert json.loads(process.python(STATE + script).stdout) == []


def test_a_callback_does_not_run_in_64_bit_mode():
    x = np.ones(4, "f4")
    model = load(jnp.add, x, x)
    for argument in (x, x, lambda index: jnp.ones(4)[index]):
        np.testing.assert_array_equal(model(x, argument), 2)


def test_xla_stays_quiet_if_the_compiler_is_imported_before_jax():
    script = "import prejit; prejit.Program; import jax; jax.devices()"
    assert "pjrt" not in process.python(script, env={"TF_CPP_MIN_LOG_LEVEL": None}).stderr
