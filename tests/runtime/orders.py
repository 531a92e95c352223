"""One process of `orders_test`: takes the steps that its arguments name, and checks each.

Steps that are joined by `+` run at once, each on a thread. The first argument is the number of CPU
devices that jax is asked for, or 0.
"""

import faulthandler
import os
import random
import signal
import sys
import threading
import time
import traceback
import warnings

import numpy as np

X = np.arange(256 * 256, dtype="f4").reshape(256, 256) % 7
# Computed here because numpy's OpenBLAS deadlocks if one thread forks while another multiplies.
SQUARE, CUBE = X @ X, X @ X @ X
ASKED = int(sys.argv[1])
models, results, loaded, counts = [], [], set(), []


def check(model):
    for _ in range(3):
        y = model(X)
        np.testing.assert_array_equal(y, SQUARE)
    return y


def load(name):
    from prejit import runtime

    entry = runtime.load(f"{name}.prejit").bind(X)
    results.append(check(entry))
    models.append(entry)
    loaded.add(name)


def one():
    load("one")


def four():
    load("four")


def calls():
    """Keeps the loaded models busy until the other steps are done."""
    while any(t.name in ("starts", "fork", "four") for t in threading.enumerate()):
        for model in list(models):
            check(model)
        time.sleep(0.02)


def imports():
    import jax  # noqa: F401


def starts():
    import jax

    unasked = [4] if "four" in loaded else [1, 4] if racing else [1]
    assert jax.jit(lambda x: x + 1)(np.ones(2)).dtype == "float32"
    assert jax.device_count() in (counts or ([ASKED] if ASKED else unasked))
    counts.append(jax.device_count())


def fork():
    from prejit import runtime

    warnings.filterwarnings("ignore", ".*fork")
    inherited = list(zip(models, results, strict=False))
    if child := os.fork():
        assert os.waitpid(child, 0)[1] == 0
        return
    signal.alarm(200)
    try:
        for model, y in inherited:
            check(model)
            np.testing.assert_array_equal(runtime.to_numpy(y), SQUARE)
            np.testing.assert_allclose(model(y), CUBE, rtol=1e-5)
        four()
    except runtime.Error as error:
        if "another thread was starting" not in str(error) or not racing:
            raise
    os._exit(0)


def at_once(steps):
    def run(step, delay):
        time.sleep(delay)
        try:
            globals()[step]()
        except BaseException:
            traceback.print_exc()
            os._exit(1)

    delays = random.Random(" ".join(sys.argv))
    threads = [threading.Thread(None, run, s, (s, delays.random() / 10)) for s in steps]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def finish():
    starts()
    import jax

    from prejit import runtime

    for y in [*results, *map(check, models)]:
        assert isinstance(y, jax.Array)
        np.testing.assert_array_equal(y + jax.numpy.ones(256), SQUARE + 1)
        assert runtime.to_jax(y).devices() <= set(jax.devices())
    members = [getattr(member, "fget", member) for member in vars(type(y)).values()]
    assert not [each for each in members if "prejit" in str(getattr(each, "__module__", ""))]


if __name__ == "__main__":
    faulthandler.dump_traceback_later(200, exit=True)
    for group in sys.argv[2:]:
        racing = "+" in group
        at_once(group.split("+"))
    finish()
