import json

from prejit.compiler.target import catalogue
from tests.support import process


def test_a_name_selects_one_chip():
    names = [name for chip in catalogue.chips() for name in (chip.name, *chip.aliases)]
    assert len(names) == len(set(names))


def test_an_architecture_selects_its_smallest_gpu():
    gpus = catalogue.chips("cuda")
    for chip in gpus:
        peers = [gpu.memory for gpu in gpus if gpu.architecture == chip.architecture]
        assert catalogue.find("cuda", chip.architecture).memory == min(peers)


def test_every_gpu_is_fully_described():
    h100 = catalogue.find("cuda", "h100")
    assert (h100.compute_capability, h100.cores, h100.memory >> 30) == ((9, 0), 132, 79)
    for chip in catalogue.chips("cuda"):
        assert chip.description.keys() == h100.description.keys()


def test_each_cpu_level_includes_the_one_below():
    v2, v3, v4 = (set(catalogue.find("cpu", f"x86-64-v{n}").features) for n in (2, 3, 4))
    assert v2 < v3 < v4
    assert ("sse4.2" in v2, "fma" in v3 - v2, "avx512vl" in v4 - v3) == (True, True, True)


def test_targets_and_configs_need_no_jax():
    script = "import sys, prejit.compiler.config; print('jax' in sys.modules)"
    assert process.python(script).stdout == "False\n"


def test_the_command_lists_every_chip():
    listing = process.command("targets").stdout
    names = [row["name"] for row in json.loads(process.command("targets", "--json").stdout)]
    assert names == [f"{chip.platform}:{chip.name}" for chip in catalogue.chips()]
    assert all(name in listing for name in names)


def test_the_command_explains_a_name():
    explained = process.command("targets", "v5e-256:2+cpu").stdout
    assert "tpu:v5e:16x16:2\n" in explained
    assert "512 on 128 hosts" in explained
    facts = json.loads(process.command("targets", "gpu:a100:2x8", "--json").stdout)
    assert (facts["name"], facts["devices"], facts["hosts"]) == ("cuda:a100-40gb:2x8", 16, 2)
    assert "Did you mean 'h100'" in process.command("targets", "cuda:h10", status=2).stderr
