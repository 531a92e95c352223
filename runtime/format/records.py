"""What a bundle says about itself: the records behind its JSON files.

`codec.py` turns these to and from JSON by their annotations, so this module is the
format's schema. A field may be added only with a default. They are named tuples because the
runtime defines them at every start, and a dataclass takes five times as long to define.
"""

from typing import NamedTuple

from prejit.sharding.spec import Shape, Sharding

FORMAT = 2

COLLECTIVES = (
    "all-gather",
    "all-reduce",
    "all-to-all",
    "collective-broadcast",
    "collective-permute",
    "ragged-all-to-all",
    "reduce-scatter",
)

Blob = str
"""The name of a member of the bundle: `kind/<SHA-256 of its bytes>`."""

Options = tuple[tuple[str, bool | int | float | str], ...]
"""XLA options as (name, value), sorted by name."""


class Leaf(NamedTuple):
    """One array among a signature's arguments or results.

    `dtype` is a numpy name, `float0`, or `key<IMPLEMENTATION>` for JAX's random keys, which the
    code takes and returns as their `uint32` data. `strict` is set if the function computes
    something else for an argument whose weakness is not `weak_type`.
    """

    path: str
    shape: Shape
    dtype: str
    donated: bool = False
    weak_type: bool = False
    strict: bool = False


class Part(NamedTuple):
    """One object in a fingerprint. See `prejit.runtime.statics.fingerprints`.

    Attributes:
        kind: What sort of object it is, or `unknown`.
        text: Its value or its name. For an unknown one, what it is.
        fields: What it holds, each by a name and its position among the parts.
        proofs: If there are any, sharing one makes two parts equal, in place of equal `text`.
        home: Where a class or a function was defined, as `module:name`.
    """

    kind: str
    text: str = ""
    fields: tuple[tuple[str, int], ...] = ()
    proofs: tuple[str, ...] = ()
    home: str = ""


class Node(NamedTuple):
    """One node of a pytree. A tree is stored as its nodes, each parent before its children.

    Attributes:
        kind: `leaf`, `none`, `tuple`, `list`, `dict`, `ordereddict`, `defaultdict`, `namedtuple`,
            `object` (a class registered with JAX) or `static` (a value fixed at build time).
        size: The number of children.
        keys: Each child's dictionary key or attribute name, where it has one.
        label: The name of the class, which is never imported. For a dictionary whose keys JSON
            cannot hold, `repr`: `keys` then has their text.
        static: The text of a static value, or of an object's static fields. Format 1 has
            nothing else to compare them by.
        source: For a node among the results, the argument node that is rebuilt alike, else -1.
        cls: Which of `Signature.parts` is the node's class.
        value: Which is its static value or its static fields.
        untraced: Which is that value as it was before the trace, if the trace changed it.
        attributes: The name of each static field that is a dataclass's, and which part it is.
    """

    kind: str
    size: int = 0
    keys: tuple[str | bool | int | float | None, ...] = ()
    label: str = ""
    static: str = ""
    source: int = -1
    cls: int = -1
    value: int = -1
    untraced: int = -1
    attributes: tuple[tuple[str, int], ...] = ()


class Parameter(NamedTuple):
    """One parameter of a function, whether or not the build gave it an argument.

    Attributes:
        name: Its name, which for `*args` and `**kwargs` includes the stars.
        by_position: Whether a call may give it by position.
        default: Which of `Signature.parts` is its default, or -1 if it has none.
    """

    name: str
    by_position: bool = True
    default: int = -1


class Signature(NamedTuple):
    """One way to call an entry point.

    Attributes:
        entry: The entry point's name.
        parameters: The name of each argument that the build gave by position.
        arguments: The tree of `(args, kwargs)`.
        results: The tree of the results.
        inputs: The leaves of `arguments`.
        outputs: The leaves of `results`.
        declared: The function's own parameters, if they are known.
        parts: The fingerprints of the classes, static values and defaults.
        narrows: Whether it was built without x64, so that 64-bit numpy arguments are narrowed.
    """

    entry: str
    parameters: tuple[str, ...]
    arguments: tuple[Node, ...]
    results: tuple[Node, ...]
    inputs: tuple[Leaf, ...]
    outputs: tuple[Leaf, ...]
    declared: tuple[Parameter, ...] = ()
    parts: tuple[Part, ...] = ()
    narrows: bool = False


class Requirements(NamedTuple):
    """What a machine must have to run the code of one target.

    Attributes:
        target: The canonical target, with its layout filled in.
        platform: The canonical platform.
        chip: The chip's name in the catalogue.
        architecture: What the code is for: `x86_64`, `sm_90`, or a TPU's device kind.
        features: CPU features that the code may use, as LLVM spells them.
        devices: The number of devices, over all hosts.
        hosts: The number of processes that share them.
        versions: The version of each distribution whose native code loads the executable.
        handlers: The handlers of all of the target's kernels. Linking fills this in.
        libraries: The vendor's libraries that the code calls, each as `name` or `name==version`.
            A CUDA target lacks `cudart` only if some code was built before this was recorded.
    """

    target: str
    platform: str
    chip: str
    architecture: str
    features: tuple[str, ...]
    devices: int
    hosts: int
    versions: tuple[tuple[str, str], ...]
    handlers: tuple[str, ...] = ()
    libraries: tuple[str, ...] = ()


class Port(NamedTuple):
    """A parameter or a result of a kernel, as the machine code has it.

    Attributes:
        shape: The shape of the whole array.
        dtype: The numpy name of its element type.
        sharding: The final sharding.
        layout: XLA's text for the layout of a shard, such as `{1,0:T(8,128)}`.
        memory: The memory kind, or "" for the device's default.
    """

    shape: Shape
    dtype: str
    sharding: Sharding
    layout: str = ""
    memory: str = ""


class Kernel(NamedTuple):
    """The machine code of one StableHLO module on one target.

    Attributes:
        target: The `Requirements.target` that it runs on.
        module: The portable StableHLO that it was made from.
        options: The options that it was made with.
        code: The serialized executable.
        device_order: For each partition, the position of its device among the target's devices
            sorted by id. On a TPU that follows the wiring, as the numbers of processes need not.
        parameters: What it takes.
        results: What it returns.
        aliases: (parameter, result) for each donated parameter whose memory a result reuses.
        handlers: The custom-call handlers that must be registered before it loads.
        shardy: Whether Shardy propagated its shardings, or GSPMD.
        open_results: For each result, whether propagation could choose its sharding. A TPU is told
            both again at load; other platforms leave them at their defaults.
    """

    target: str
    module: Blob
    options: Options
    code: Blob
    device_order: tuple[int, ...]
    parameters: tuple[Port, ...]
    results: tuple[Port, ...]
    aliases: tuple[tuple[int, int], ...]
    handlers: tuple[str, ...]
    shardy: bool = True
    open_results: tuple[bool, ...] = ()


class Constant(NamedTuple):
    """An array that the program closes over, stored row-major and little-endian."""

    data: Blob
    shape: Shape
    dtype: str


class Stage(NamedTuple):
    """One run of a kernel.

    Attributes:
        kernel: An index into `Plan.kernels`.
        operands: The value for each of its parameters.
        first_device: Added to the kernel's device order: stages may share a kernel across devices.
    """

    kernel: int
    operands: tuple[int, ...]
    first_device: int = 0


class Plan(NamedTuple):
    """How one variant runs one signature.

    Values are numbered: the signature's inputs, then the constants, then each stage's results.
    An operand that lies on other devices than its stage is transferred there, once.
    """

    kernels: tuple[Kernel, ...]
    constants: tuple[Constant, ...]
    stages: tuple[Stage, ...]
    outputs: tuple[int, ...]


class Memory(NamedTuple):
    """The bytes that a kernel takes on each device. `aliased` counts in arguments and results."""

    arguments: int
    results: int
    aliased: int
    temporaries: int
    code: int
    peak: int


class Buffer(NamedTuple):
    """One of a kernel's largest buffers.

    Attributes:
        size: Its bytes on one device.
        type: Its type on one device, such as `bfloat16[8,4096]`.
        role: `argument`, `result` or `temporary`.
        position: Which parameter or result it is, else -1.
        origin: For a temporary, the operation that makes it (see `Collective.origin`).
    """

    size: int
    type: str
    role: str
    position: int = -1
    origin: str = ""


class Collective(NamedTuple):
    """One operation in the machine code that moves data between devices.

    Attributes:
        kind: One of `COLLECTIVES`.
        type: Its result's type on one device.
        size: The bytes of the larger of its operands and its result, on one device.
        group: The number of devices that take part together.
        runs: How many times a call runs it: the product of the known trip counts around it.
        origin: Code generation gives the names of its locations, such as `op12 op3`.
            Linking replaces that with its source line, or with "" if it has none.
    """

    kind: str
    type: str
    size: int
    group: int
    runs: int = 1
    origin: str = ""


class Analysis(NamedTuple):
    """What the compiler found out about a kernel. `flops` is for one device and one run."""

    memory: Memory
    flops: int
    buffers: tuple[Buffer, ...]
    collectives: tuple[Collective, ...]


class Report(NamedTuple):
    """What `inspect` and `check` know about a plan. The runtime never reads it.

    Attributes:
        declared_inputs: The sharding that the module gave each input, if any.
        declared_outputs: The same for each output.
        kernels: An analysis for each of `Plan.kernels`.
        sources: For each of them, the table of its operations' source lines.
    """

    declared_inputs: tuple[Sharding | None, ...]
    declared_outputs: tuple[Sharding | None, ...]
    kernels: tuple[Analysis, ...]
    sources: tuple[Blob, ...] = ()


class Variant(NamedTuple):
    """The program built for one config.

    Attributes:
        name: The config's canonical name.
        aliases: Other spellings of it, for a runtime that has no target parser.
        requirements: One for each target that a kernel runs on.
        plans: A `Plan` for each of `Manifest.signatures`.
        reports: A `Report` for each of them.
        code: The machine code that the plans name, to be checked without parsing them.
        constants: Likewise their constants.
    """

    name: str
    aliases: tuple[str, ...]
    requirements: tuple[Requirements, ...]
    plans: tuple[Blob, ...]
    reports: tuple[Blob, ...]
    code: tuple[Blob, ...] = ()
    constants: tuple[Blob, ...] = ()


class Manifest(NamedTuple):
    """`manifest.json`: enough to choose a variant, and the names of everything else.

    Attributes:
        format: The format version.
        signatures: (entry point, blob of its `Signature`), sorted.
        variants: Sorted by name.
    """

    format: int
    signatures: tuple[tuple[str, Blob], ...]
    variants: tuple[Variant, ...]
