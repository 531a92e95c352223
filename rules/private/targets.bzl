"""The little that Bazel must know of a target's name: which wheels it needs, and a file name.

The compiler parses the name in full, inside the actions, and explains whatever is wrong with it.
"""

# Each set of wheels that an action can depend on, beyond jax, by the name that its tools carry.
TOOLSETS = {
    "cpu": [],
    "cuda": ["cuda"],
    "cuda_tpu": ["cuda", "tpu"],
    "tpu": ["tpu"],
}

_ACCELERATORS = {"cuda": "cuda", "gpu": "cuda", "nvidia": "cuda", "tpu": "tpu"}

def _parts(config):
    return [[part.strip() for part in target.split(":")] for target in config.lower().split("+")]

def toolset(config):
    """The key in TOOLSETS for a target, or for several joined by `+`.

    Args:
      config: The name, in any of its spellings.

    Returns:
      The key.
    """
    found = {}
    for parts in _parts(config):
        generation, _, size = parts[0].rpartition("-")
        if parts[0] in _ACCELERATORS:
            found[_ACCELERATORS[parts[0]]] = True
        elif generation.startswith(("v", "tpu")) and size.isdigit():
            found["tpu"] = True  # Only TPUs have cloud names, such as v5e-8.
    return "_".join(sorted(found)) or "cpu"

def is_native(config):
    """Whether the name means whichever CPU runs the action."""
    return any(["native" in parts for parts in _parts(config)])

def file_stem(config):
    """A name for the target's files that every file system takes."""
    name = config.lower()
    return "".join([name[i] if name[i].isalnum() or name[i] in "-+" else "_" for i in range(len(name))])
