import math
import platform
import random

import pytest

from prejit.compiler.target import Target, TargetError, catalogue
from prejit.compiler.target.layouts import MAX_DEVICES

CPU = {"x86_64": "cpu:x86-64-v3", "aarch64": "cpu:armv8-a"}[catalogue.host_architecture()]


@pytest.mark.parametrize(
    ("typed", "canonical", "devices", "hosts"),
    [
        ("cpu", CPU, None, 1),
        ("cpu:1", f"{CPU}:1", 1, 1),
        (" CPU:AVX2:4\n", "cpu:x86-64-v3:4", 4, 1),
        ("cpu:avx512", "cpu:x86-64-v4", None, 1),
        ("cpu:native", "cpu:native", None, 1),
        ("cpu:x86-64-v3:2x4", "cpu:x86-64-v3:2x4", 8, 2),
        ("gpu", "cuda:h100", None, 1),
        ("gpu:h100:8", "cuda:h100:8", 8, 1),
        ("nvidia:H100:1x8", "cuda:h100:8", 8, 1),
        ("cuda:h100:2x8", "cuda:h100:2x8", 16, 2),
        ("cuda:t4:4x1", "cuda:t4:4x1", 4, 4),
        ("cuda:a100", "cuda:a100-40gb", None, 1),
        ("cuda:sm_89", "cuda:l4", None, 1),
        ("cuda:sm_90", "cuda:h100", None, 1),
        ("v5e-8", "tpu:v5e:2x4", 8, 1),
        ("v5litepod-8", "tpu:v5e:2x4", 8, 1),
        ("tpu:v5e-16", "tpu:v5e:4x4", 16, 4),
        ("tpu:v5e:8", "tpu:v5e:2x4", 8, 1),
        ("tpu:v5e:2x2x1:1", "tpu:v5e:2x2", 4, 1),
        ("v5e-256:2", "tpu:v5e:16x16:2", 512, 128),
        ("v6e-1", "tpu:v6e:1x1", 1, 1),
        ("v4-8", "tpu:v4:2x2x1", 4, 1),
        ("v4-1536", "tpu:v4:8x8x12", 768, 192),
        ("v5p-128", "tpu:v5p:4x4x4", 64, 16),
        ("v5p-12288", "tpu:v5p:16x16x24", 6144, 1536),
        ("tpu:v5p:4x4x16", "tpu:v5p:4x4x16", 256, 64),
        ("tpu7x-8", "tpu:7x:2x2x1", 8, 1),
        ("tpu:tpu7x:4x4x4", "tpu:7x:4x4x4", 128, 16),
    ],
)
def test_canonical_names(typed, canonical, devices, hosts):
    target = Target.parse(typed)
    assert (str(target), target.device_count, target.host_count) == (canonical, devices, hosts)
    assert {target, Target.parse(canonical), Target.parse(target)} == {target}


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("", "a part is empty"),
        ("cpu::4", "a part is empty"),
        ("cdua:h100:8", "Did you mean 'cuda:h100:8'"),
        ("h100:8", "Did you mean 'cuda:h100:8'"),
        ("cuda:h1000", "Did you mean 'h100'"),
        ("cuda:v5e", "Did you mean 'tpu:v5e'"),
        ("cpu:x86_64_v3", "Did you mean 'x86-64-v3'"),
        ("v5litpod-8", "Did you mean 'v5litepod-8'"),
        ("rocm:mi300x", "reserved, but not yet built"),
        ("tpu:v5e:4x2", "Did you mean '2x4'"),
        ("tpu:v4:2x2", "Did you mean '2x2x1'"),
        ("tpu:v5e:3x3", "no such slice"),
        ("tpu:v4:16x16x20", "up to 4096 chips"),
        ("v5e-12", "Nearest: v5e-8 and v5e-16"),
        ("v4-2", "Nearest: v4-8"),
        ("cpu:0", "start at 1"),
        ("v5e-8:0", "start at 1"),
        ("cpu:-1", "no chip '-1'"),
        ("cuda:h100:eight", "not a layout"),
        ("cuda:h100:\u0668", "not a layout"),
        ("cuda:h100:2x2x2", "HxN"),
        ("cuda:h100:8:2", "only a TPU"),
        ("v5e-8:2:2", "only a number"),
        ("cpu:4096", "at most 2048"),
        ("cuda:h100:999999x8", f"at most {MAX_DEVICES}"),
        ("v5e-256:99999", f"at most {MAX_DEVICES}"),
        pytest.param("cpu:" + "9" * 100_000, "too long", id="long"),
        (None, "got NoneType"),
    ],
)
def test_a_bad_name_says_what_to_write(typed, message):
    with pytest.raises(TargetError, match=message):
        Target.parse(typed)


def test_no_layout_is_not_one_device():
    assert Target.parse("cpu") != Target.parse("cpu:1")


def test_the_constructor_makes_only_canonical_values():
    assert Target("gpu", "sm_90", (1, 8)) == Target.parse("cuda:h100:8")
    with pytest.raises(TargetError, match="no such slice"):
        Target("tpu", "v5e", (3, 3))


def test_an_arm_host_gets_the_arm_baseline(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "arm64")
    assert str(Target.parse("cpu:4")) == "cpu:armv8-a:4"
    assert "cpu:4" not in Target.parse("cpu:avx2:4").spellings()


@pytest.mark.parametrize(
    ("name", "count", "filled"),
    [
        ("cpu:avx2", 256, "cpu:x86-64-v3:256"),
        ("cuda:h100", 3, "cuda:h100:3"),
        ("cuda:h100", 256, "cuda:h100:32x8"),
        ("tpu:v5e", 1, "tpu:v5e:1x1"),
        ("tpu:v5p", 1, "tpu:v5p:1x1x1"),
        ("tpu:v5p", 256, "tpu:v5p:4x8x8"),
        ("tpu:7x", 8, "tpu:7x:2x2x1"),
        ("cuda:h100:2x4", 8, "cuda:h100:2x4"),
    ],
)
def test_filling_in_a_layout(name, count, filled):
    assert str(Target.parse(name).with_device_count(count)) == filled


@pytest.mark.parametrize(
    ("name", "count", "message"),
    [
        ("tpu:v5e", 6, r"4 \(2x2\) and 8 \(2x4\)"),
        ("tpu:v5e", 512, r"Nearest: 256 \(16x16\)\."),
        ("cuda:h100", 12, "8 and 16"),
        ("cuda:h100:4", 8, "has 4 devices, but 8"),
        ("cpu", 0, "from 1 to"),
    ],
)
def test_a_count_that_no_layout_has(name, count, message):
    with pytest.raises(TargetError, match=message):
        Target.parse(name).with_device_count(count)


def test_spellings_hold_what_people_type():
    assert {"v5e-8", "v5litepod-8"} <= set(Target.parse("tpu:v5e:2x4").spellings())
    assert "cuda:sm_90:8" in Target.parse("cuda:h100:8").spellings()
    assert "cpu:4" in Target.parse(f"{CPU}:4").spellings()


def test_every_spelling_of_every_chip_parses_back():
    targets = [Target.parse("v5e-16:3"), Target.parse("tpu:v4:4x4x16")]
    for chip in catalogue.chips():
        bare = Target(chip.platform, chip.name)
        targets += [bare, *(bare.with_device_count(count) for count in (8, 64, 256))]
    for target in targets:
        assert {Target.parse(name) for name in (str(target), *target.spellings())} == {target}


def test_any_text_is_a_target_or_an_error():
    words = [chip.name for chip in catalogue.chips()] + ["v5e-8", "v4-", "7x", "x", "", " ", "\0"]
    words += ["0", "1", "4", "08", "2x4", "2x2x1", "1x", "9" * 30, "\u00b2", "\u0130", "\ud800"]
    rng = random.Random(0)
    parsed = 0
    for _ in range(3000):
        start = rng.choice(["cpu", "gpu", "tpu", rng.choice(words)])
        try:
            target = Target.parse(":".join([start, *rng.choices(words, k=rng.randrange(4))]))
        except TargetError:
            continue
        parsed += 1
        assert Target.parse(str(target)) == target
        if target.layout:
            assert target.host_count * target.devices_per_host == target.device_count
            assert math.prod(target.layout) <= target.device_count <= MAX_DEVICES
    assert parsed > 500


@pytest.mark.parametrize(
    ("name", "bounds", "wrap"),
    [
        ("v5e-1", (1, 1, 1), (False, False, False)),
        ("v5e-8", (2, 4, 1), (False, False, False)),
        ("v6e-128", (2, 2, 1), (False, True, False)),
        ("v5e-256", (2, 2, 1), (True, True, False)),
        ("v5p-64", (2, 2, 1), (False, False, False)),
        ("v5p-128", (2, 2, 1), (True, True, True)),
    ],
)
def test_how_the_cloud_wires_a_slice(name, bounds, wrap):
    assert (Target.parse(name).host_bounds, Target.parse(name).wrap) == (bounds, wrap)
