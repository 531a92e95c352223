"""The cache, and the file form that it shares with workers and Bazel's actions."""

import concurrent.futures
import dataclasses
import os
import random
import shutil

import pytest

import prejit
from prejit import Error
from prejit.compiler import codegen
from prejit.compiler.codegen import Cache, Outcome
from prejit.compiler.codegen import cache as cache_module
from prejit.compiler.codegen.launcher import Launcher
from tests.compiler.codegen.programs import built, tiny, training
from tests.support import process


@pytest.fixture(scope="module")
def outcome():
    (outcome,) = codegen.generate([training("cpu:4")])
    assert built(outcome)
    return outcome


def test_jobs_and_outcomes_round_trip(outcome):
    jobs = [tiny(), tiny("v5e-8", a=True, b=1, c=1.5, d="é")]
    assert repr(codegen.decode_jobs(codegen.encode_jobs(jobs))) == repr(jobs)
    outcomes = [outcome, Outcome(None, "why", "log\n")]
    assert repr(codegen.decode_outcomes(codegen.encode_outcomes(outcomes))) == repr(outcomes)


def test_any_damage_is_noticed(outcome):
    data, rng = codegen.encode_outcomes([outcome]), random.Random(0)
    for at in [0, 20, 55, *rng.sample(range(len(data)), 50)]:
        for damaged in data[:at], data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]:
            with pytest.raises(Error, match="damaged"):
                codegen.decode_outcomes(damaged)
    with pytest.raises(Error, match="damaged"):
        codegen.decode_jobs(data)


def test_a_cached_build_compiles_nothing(tmp_path, monkeypatch):
    good, bad = tiny(), tiny(xla_no_such_option=1)
    first = codegen.generate([good, bad], cache=tmp_path)
    assert [each.cached for each in first] == [False, False]
    compiled = []
    monkeypatch.setattr(Launcher, "run", lambda _, job: compiled.append(job) or Outcome(None))
    again, _ = codegen.generate([good, bad], cache=Cache(tmp_path))
    assert (again.cached, again.binary) == (True, built(first[0]))
    assert compiled == [bad]


def test_the_key_is_the_job_the_toolchain_the_host_and_prejit(outcome, tmp_path, monkeypatch):
    cache = Cache(tmp_path)
    portable, native = tiny(a=1), tiny("cpu:native:1")
    cache.put(portable, outcome)
    cache.put(native, outcome)
    for other in tiny(), tiny(a=True), tiny(scale=3, a=1), tiny("cpu:2", a=1):
        assert cache.get(other) is None
    for name, value, job in [
        ("backends.interface.version", lambda _: "0.0.1", portable),
        ("codegen.cache._sources", lambda: b"edited", portable),
        ("backends.cpu._host", lambda: "another CPU", native),
    ]:
        assert cache.get(job)
        with monkeypatch.context() as patch:
            patch.setattr(f"prejit.compiler.{name}", value)
            assert cache.get(job) is None


def test_the_key_covers_every_source_file(tmp_path, monkeypatch):
    package = tmp_path / "prejit"
    shutil.copytree(prejit.__path__[0], package, ignore=shutil.ignore_patterns("__pycache__"))
    (package / "runtime").rename(tmp_path / "runtime")
    (package / "runtime").symlink_to(tmp_path / "runtime")
    monkeypatch.setattr(cache_module, "__file__", str(package / "compiler/codegen/cache.py"))
    digests = {cache_module._sources.__wrapped__()}
    for name in "compat/releases.py", "runtime/platforms.py", "compiler/target/catalogue.toml":
        with open(package / name, "a") as file:
            file.write("\n")
        digests.add(cache_module._sources.__wrapped__())
    assert len(digests) == 4


def test_a_damaged_entry_is_rebuilt(tmp_path):
    (first,) = codegen.generate([tiny()], cache=tmp_path)
    (entry,) = tmp_path.iterdir()
    whole = entry.read_bytes()
    entry.write_bytes(whole[:-100] + bytes(100))
    assert codegen.generate([tiny()], cache=tmp_path) == [first]
    assert entry.read_bytes() == whole


def test_the_least_recently_used_go_and_other_files_stay(outcome, tmp_path):
    (tmp_path / "notes.txt").write_bytes(bytes(1 << 20))
    cache = Cache(tmp_path, max_size=2 * len(codegen.encode_outcomes([outcome])))
    jobs = [tiny(scale=scale) for scale in (2, 3, 4)]
    for job in jobs:
        cache.put(job, outcome)
        for path in tmp_path.iterdir():
            os.utime(path, (0, path.stat().st_mtime - 10))
    assert cache.get(jobs[0])
    cache.trim()
    assert [cache.get(job) is not None for job in jobs] == [True, False, True]
    assert (tmp_path / "notes.txt").exists()


def test_readers_see_whole_entries_while_others_write_and_trim(outcome, tmp_path):
    job, cache = tiny(), Cache(tmp_path)

    def churn(_):
        cache.put(job, outcome)
        found = cache.get(job)
        Cache(tmp_path, max_size=0).trim()
        return found

    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        seen = set(threads.map(churn, range(40)))
    assert seen - {None} == {dataclasses.replace(outcome, cached=True)}


def test_a_cache_that_cannot_be_written_costs_only_time(outcome, tmp_path):
    (tmp_path / "file").touch()
    assert built(codegen.generate([tiny()], cache=tmp_path / "file" / "cache")[0])
    (tmp_path / "job").write_bytes(codegen.encode_jobs([tiny()]))
    (tmp_path / "outcome").write_bytes(codegen.encode_outcomes([outcome]))
    no_room = """
        import resource
        from prejit.compiler import codegen
        (job,) = codegen.decode_jobs(open("job", "rb").read())
        (outcome,) = codegen.decode_outcomes(open("outcome", "rb").read())
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        codegen.Cache("full").put(job, outcome)
    """
    process.python(no_room, cwd=tmp_path)
    assert not list((tmp_path / "full").iterdir())


def test_the_default_cache(tmp_path, monkeypatch):
    monkeypatch.delenv("PREJIT_CACHE", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert Cache.default() == Cache(tmp_path / "prejit" / "kernels")
    monkeypatch.setenv("PREJIT_CACHE", str(tmp_path))
    assert Cache.default() == Cache(tmp_path)
    monkeypatch.setenv("PREJIT_CACHE", "off")
    assert Cache.default() is None
