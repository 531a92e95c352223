"""Every private call that the runtime makes into jaxlib, and into jax where that is loaded.

Written against jaxlib 0.10.2 and 0.12.1. Nothing here imports jax unless its docstring says so,
and that takes care: most of jaxlib's ways to get at one shard of an array import jax from C++.
"""

import _imp
import collections
import functools
import importlib
import operator
import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jaxlib
import numpy as np

from prejit.compat.names import private
from prejit.sharding.spec import Shape, Sharding

VERSION: str = jaxlib.__version__

_is_first = "jaxlib._jax" not in sys.modules

_jax: Any = private("jaxlib._jax")
if _is_first and "TF_CPP_MIN_LOG_LEVEL" not in os.environ:
    # XLA reads that variable as it loads. jax sets it to this, but would now come too late.
    importlib.import_module("jaxlib.utils").absl_set_min_log_level(1)
_hlo: Any = importlib.import_module("jaxlib._hlo")
_BRIDGE = "jax._src.xla_bridge"
_REUSE = _jax.ArrayCopySemantics.REUSE_INPUT
_ZERO_COPY = _jax.HostBufferSemantics.ZERO_COPY
ArrayType: Any = _jax.ArrayImpl
XlaError: type[Exception] = _jax.JaxRuntimeError
TreeDef: Any = _jax.pytree.PyTreeDef

Array = Any
Client = Any
Device = Any
Executable = Any
NativeSharding = Any
Host = np.ndarray[Any, Any]


def loaded_jax() -> Any:
    """The `jax` module if the process has imported it, else None.

    If another thread is importing it, this waits for that. So call it with no lock held.
    """
    return sys.modules.get("jax") and __import__("jax")


def jax_is_starting() -> bool:
    """Whether a thread is in the middle of importing jax, or of starting its backends."""
    if not sys.modules.get("jax"):
        return False
    importing = getattr(sys.modules["jax"].__spec__, "_initializing", False)
    return bool(importing or _private("xla_bridge")._backend_lock.locked())


def stand_in_for_jax(array_members: Mapping[str, Any]) -> None:
    """Gives jaxlib what it expects of jax, unless jax is there. Importing jax replaces all of it.

    That is the methods of the array class, and the flags that the dispatcher reads.
    """
    _imp.acquire_lock()  # Or another thread's `import jax` could be overwritten.
    try:
        if sys.modules.get("jax") or "__array__" in vars(ArrayType):
            return
        for name, member in {**array_members, "aval": property(_aval_or_teach_jax)}.items():
            setattr(ArrayType, name, member)
        config, jit = _jax.config.Config, _jax.jax_jit
        jit.set_enable_x64_state(config("enable_x64", True))
        jit.set_disable_jit_state(config("disable_jit", False))
        jit.set_post_hook_state(config("post_hook", None))
    finally:
        _imp.release_lock()


def _private(name: str) -> Any:
    return sys.modules[f"jax._src.{name}"]


# Clients.


def cpu_client(devices: int, cluster: Any = None) -> Client:
    """Makes a CPU client with `devices` local devices, as one host of `cluster` if given."""
    if cluster is None:
        return _jax.get_tfrt_cpu_client(num_devices=devices)
    return _jax.get_tfrt_cpu_client(
        num_devices=devices,
        distributed_client=cluster.client,
        node_id=cluster.process_id,
        num_nodes=cluster.num_processes,
        collectives=_jax.make_gloo_tcp_collectives(cluster.client, cluster.membership.address),
    )


def jax_clients() -> dict[str, Client]:
    """The clients that jax has started, by platform. If it is starting them, this waits."""
    if not loaded_jax():
        return {}
    with _private("xla_bridge")._backend_lock:
        return dict(_private("xla_bridge")._backends)


def start_jax(platform: str) -> Client:
    """Has jax start its backends, and returns that of a platform."""
    return _private("xla_bridge").get_backend(platform)


def jax_cluster() -> tuple[Any, int, int] | None:
    """The client, process count and process id of `jax.distributed`, if that is up."""
    state = loaded_jax() and _private("distributed").global_state
    if not state or state.client is None:
        return None
    return state.client, state.num_processes, state.process_id


def jax_cpu_devices() -> int:
    """How many CPU devices jax has been asked for, by a flag or in the environment. Else 0."""
    jax = loaded_jax()
    asked = jax.config.jax_num_cpu_devices if jax else os.environ.get("JAX_NUM_CPU_DEVICES", "")
    return int(asked) if str(asked).isdecimal() else _forced_cpu_devices()


def _forced_cpu_devices() -> int:
    """The count in `XLA_FLAGS` now. XLA itself reads them once, when the first client is made."""
    pattern = r"""--xla_force_host_platform_device_count=["']?(\d+)"""
    flags = os.environ.get("XLA_FLAGS")
    return int([0, *re.findall(pattern, flags)][-1]) if flags else 0


_CPU_DEFAULTS = {"asynchronous": True, "distributed_client": None, "collectives": None}


def intercept_clients(provide: Callable[[str, int | None, Callable[[], Client]], Client]) -> None:
    """Has `provide` answer whenever jax asks jaxlib for a client, even if jax is imported later.

    It is given the platform; the number of CPU devices, which is 0 if jax names none, or None if
    jax wants what the runtime's clients lack; and a function that makes the client.
    """
    make_cpu, make_plugin = _jax.get_tfrt_cpu_client, _jax.get_c_api_client

    def is_jax() -> bool:
        return sys._getframe(2).f_globals["__name__"] in ("jaxlib.xla_client", _BRIDGE)

    def cpu(*args: Any, **options: Any) -> Client:
        if args or not is_jax():
            return make_cpu(*args, **options)
        if options.get("num_devices") is None:
            options["num_devices"] = _forced_cpu_devices() or None
        usual = all(options.get(name, value) is value for name, value in _CPU_DEFAULTS.items())
        count = (options["num_devices"] or 0) if usual else None
        return provide("cpu", count, functools.partial(make_cpu, **options))

    def plugin(name: str, *args: Any, **kwargs: Any) -> Client:
        make = functools.partial(make_plugin, name, *args, **kwargs)
        spans_hosts = len(args) > 1 and args[1] is not None
        return provide(name, None if spans_hosts else 0, make) if is_jax() else make()

    _jax.get_tfrt_cpu_client, _jax.get_c_api_client = cpu, plugin


def keep_forever(thing: object) -> None:
    """Keeps an object's destructor from running, even at exit."""
    import ctypes

    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))


def coordination_service(address: str, hosts: int, silence: int) -> Any:
    """Starts the service that hosts exchange addresses through. It survives the loss of one."""
    return _jax.get_distributed_runtime_service(
        address, hosts, heartbeat_timeout=silence, recoverable=True
    )


def coordination_client(address: str, process_id: int) -> Any:
    """Connects to that service."""
    client = _jax.get_distributed_runtime_client(address, process_id, shutdown_on_destruction=False)
    client.connect()
    return client


# Custom-call handlers.


def register_handler(name: str, handler: Any, xla_platform: str, api_version: int = 1) -> None:
    """Registers a handler now, or when the platform's plugin is loaded."""
    if xla_platform == "Host":
        _jax.register_custom_call_target(name, handler, xla_platform, api_version)
    else:
        xla_client = importlib.import_module("jaxlib.xla_client")
        xla_client.register_custom_call_target(name, handler, xla_platform, api_version)


def register_type(name: str, capsules: Mapping[str, Any], xla_platform: str) -> None:
    """Registers the type of a handler's state, likewise."""
    if xla_platform == "Host":
        _jax.register_custom_type(name, capsules)
    else:
        xla_client = importlib.import_module("jaxlib.xla_client")
        xla_client.register_custom_type(name, capsules, xla_platform)


def cpu_handlers() -> set[str]:
    """The names of the handlers that are registered for the CPU."""
    if xla_client := loaded_jax() and sys.modules["jaxlib.xla_client"]:
        # Those of `jax.ffi` wait for this, which jax does only as it starts its backends.
        xla_client.register_custom_type_handler("cpu", _jax.register_custom_type)
        xla_client.register_custom_call_handler("cpu", _jax.register_custom_call_target)
    return set(_jax.custom_call_targets("Host"))


def library_handlers(module: str, platform: str) -> dict[str, tuple[Any, int]]:
    """The handlers, with their API versions, that one of jaxlib's libraries has for a platform."""
    try:
        listed: dict[str, Any] = getattr(importlib.import_module(module), "registrations", dict)()
    except ImportError:  # Not every release has every library.
        return {}
    if all(isinstance(rows, list) for rows in listed.values()):
        return {name: (handler, version) for name, handler, version in listed.get(platform, ())}
    return {name: (handler, 1) for name, handler in listed.items()}


def initialize_lapack() -> None:
    """Points jaxlib's LAPACK handlers at the routines in scipy."""
    importlib.import_module("jaxlib.cpu._lapack").initialize()


# Executables.


def pending_imports() -> list[Callable[[], object]]:
    """What jaxlib would stop to import at the first array, which can go on while code loads."""
    missing = [name for name in ("ml_dtypes",) if name not in sys.modules]
    return [functools.partial(importlib.import_module, name) for name in missing]


def lacks_cudnn_engine(executable: Executable) -> bool:
    """Whether CUDA code has a convolution for which XLA, having no GPU, chose no engine."""
    return any('"algo_id":"-1"' in module.to_string() for module in executable.hlo_modules())


def launcher(
    executable: Executable, results: Iterable[tuple[Any, NativeSharding]]
) -> Callable[[Sequence[Array]], list[Array]]:
    """A function that launches `executable`, whose results have these avals and shardings."""
    # 0.10.2 checks each result by making an array of every shard, which imports jax.
    unchecked = {"_skip_checks": True} if "_skip" in _jax.array_result_handler.__doc__ else {}
    handlers = [_jax.array_result_handler(*result, True, **unchecked) for result in results]
    execute = executable.execute_sharded
    return lambda operands: execute(operands).consume_with_handlers(handlers)


class Shortcut(NamedTuple):
    """What jaxlib's dispatcher needs to repeat a call with no Python. It reads these names.

    Attributes:
        in_shardings: Only ever handed back to us, so each is the function that places an operand.
        in_device_local_layouts: Anything but None sends a host value through that function.
    """

    xla_executable: Executable
    out_pytree_def: Any
    in_shardings: Sequence[Callable[[Any], Array]]
    out_shardings: Sequence[NativeSharding]
    out_avals: Sequence[Any]
    out_committed: Sequence[bool]
    kept_var_bitvec: Sequence[bool]
    in_device_local_layouts: Sequence[bool | None]
    const_args: Sequence[Array]


NOTICES_DELETED = not VERSION.startswith("0.10.")
"""Whether the dispatcher hands back a call with a donated array. 0.10.2 runs it, and may crash."""


def dispatcher(
    name: str, first_call: Callable[..., tuple[Any, Shortcut | None]]
) -> Callable[..., Any]:
    """The dispatcher behind `jax.jit`: it calls `first_call` once for each kind of arguments."""
    dispatch: Callable[..., Any] = _jax.pjit(
        name,
        lambda *args, **kwargs: first_call(*args, **kwargs)[0],
        first_call,
        [],
        [],
        (),
        dispatch_registry(),
        lambda value, place, _: place(value),
    )
    return dispatch


def clear_dispatcher(dispatch: Any) -> None:
    """Drops every shortcut."""
    dispatch._clear_cache()


def x64_switch() -> Callable[[Any], Any] | None:
    """Sets jax's 64-bit mode for this thread and returns what it was. None without jax: it is on.

    With it off, the dispatcher would narrow a 64-bit numpy array, or take it for a narrow one.
    """
    return _private("config").enable_x64.swap_local if loaded_jax() else None


# Pytrees.


def tree_registry() -> Any:
    """Knows the standard containers, and the classes registered with jax if that is loaded."""
    return _private("tree_util").default_registry if loaded_jax() else _standard_registry()


def dispatch_registry() -> Any:
    """The same, but it also opens a typed random key to get at its data."""
    return _private("tree_util").dispatch_registry if loaded_jax() else _standard_registry()


@functools.cache
def _standard_registry() -> Any:
    registry = _jax.pytree.PyTreeRegistry()
    registry.register_node(
        collections.OrderedDict,
        lambda node: (tuple(node.values()), tuple(node)),
        lambda keys, values: collections.OrderedDict(zip(keys, values, strict=True)),
    )
    registry.register_node(
        collections.defaultdict,
        lambda node: (
            [node[key] for key in sorted(node)],
            (node.default_factory, tuple(sorted(node))),
        ),
        lambda static, values: collections.defaultdict(
            static[0], zip(static[1], values, strict=True)
        ),
    )
    return registry


# Arrays.


class _Aval:
    """All that jaxlib asks of an abstract value. Once jax is loaded it passes for jax's own."""

    def __init__(self, shape: Shape, dtype: np.dtype[Any], weak_type: bool) -> None:
        self.shape, self.dtype, self.weak_type = shape, dtype, weak_type

    def __getattr__(self, name: str) -> Any:
        if not loaded_jax():
            raise AttributeError(name)
        return getattr(aval(self.shape, self.dtype, self.weak_type), name)


def aval(shape: Shape, dtype: np.dtype[Any], weak_type: bool = False) -> Any:
    """An abstract value: jax's own if that is loaded, so that jax can compute with the array."""
    if loaded_jax():
        return _private("core").ShapedArray(shape, dtype, weak_type)
    return _Aval(shape, dtype, weak_type)


def typed_aval(abstract: Any, sharding: Sharding, native: NativeSharding) -> Any:
    """The abstract value with its sharding, where that has Explicit axes and so is its type's."""
    if sharding.mesh is None or not sharding.mesh.explicit or type(abstract) is _Aval:
        return abstract
    return _private("core").update_aval_with_sharding(abstract, native)


def with_jax_types(array: Array) -> Array:
    """The same buffers with jax's own aval and sharding, for an array from before it was loaded."""
    if type(_own_aval.__get__(array)) is not _Aval:
        return array
    native = native_sharding(sharding_of(array), devices_of(array), array._sharding._memory_kind)
    return array._rewrap_with_aval_and_sharding(aval(**vars(_own_aval.__get__(array))), native)


_own_aval = vars(ArrayType)["aval"]


def _aval_or_teach_jax(array: Array) -> Any:
    """`array.aval`, until it is first read with jax imported. jaxlib's own then comes back.

    An array's aval cannot be replaced, so from then on jax converts those that are not its own.
    """
    found = _own_aval.__get__(array)
    if not sys.modules.get("jax"):
        return found
    loaded_jax()
    types = _private("core").pytype_aval_mappings
    typeof = types[ArrayType]
    if vars(ArrayType)["aval"] is not _own_aval:
        types[ArrayType] = lambda array: typeof(with_jax_types(array))
        ArrayType.aval = _own_aval
    return aval(**vars(found)) if type(found) is _Aval else found


def native_sharding(sharding: Sharding, devices: Sequence[Device], memory: str) -> NativeSharding:
    """jaxlib's form of a sharding."""
    is_typed = sharding.mesh is not None and sharding.mesh.explicit
    if loaded_jax() and len(devices) == 1 and not is_typed:
        return _jax.SingleDeviceSharding(devices[0], memory_kind=memory or None)
    if loaded_jax() and (named := _named_sharding(sharding, devices)) is not None:
        return named.with_memory_kind(memory) if memory else named
    return _jax.GSPMDSharding(list(devices), _hlo_sharding(sharding), memory_kind=memory or None)


def _hlo_sharding(sharding: Sharding) -> Any:
    hlo, copied = _hlo.HloSharding, [_hlo.OpSharding.Type.REPLICATED]
    if sharding.is_replicated:
        return hlo.replicate()
    order = np.reshape(sharding.tile_assignment(), (*sharding.tiles, -1))
    mesh = sharding.mesh
    if mesh is None or mesh.device_ids or sharding.spec is None:
        return hlo.subgroup_with_device_ordering(order, copied)
    # Said as a transposed mesh, it is one that jax can compute with, should it be imported later.
    axes = dict.fromkeys([*(axis for axes in sharding.spec for axis in axes), *mesh.names])
    return hlo.iota_tile(order.shape, mesh.shape, list(map(mesh.names.index, axes)), copied)


def _named_sharding(sharding: Sharding, devices: Sequence[Device]) -> NativeSharding | None:
    """The only kind that jax computes with, where one has the devices in this order."""
    named = sharding.to_jax(devices)
    return named if tuple(named._internal_device_list) == tuple(devices) else None


kind_of = operator.attrgetter("__class__", "aval", "_sharding", "_pjrt_layout")
"""Equal for two arrays that have the same type, and lie in the same place and the same order."""


def devices_of(array: Array) -> tuple[Device, ...]:
    """The devices of an array, by partition."""
    return tuple(array._sharding._internal_device_list)


def sharding_of(array: Array) -> Sharding:
    """How an array lies on `devices_of(array)`."""
    native, rank, count = array._sharding, len(array.aval.shape), len(devices_of(array))
    if count == 1:
        return Sharding.replicated(rank)
    is_gspmd = type(native) is _jax.GSPMDSharding
    layout = native._hlo_sharding if is_gspmd else native._to_xla_hlo_sharding(rank)
    if layout.is_replicated():
        return Sharding.replicated(rank, count)
    tiles = layout.tile_assignment_dimensions()[:rank]
    return Sharding.from_tiles(tiles, layout.tile_assignment_devices())


def lies_as(array: Array, native: NativeSharding, sharding: Sharding) -> bool:
    """Whether code that expects `native`, which is `sharding`, can take the array as it is."""
    own = array._sharding
    if own is native:
        return has_default_layout(array)
    devices = native._internal_device_list
    default = devices.default_memory_kind
    return bool(
        own._internal_device_list == devices
        and (own._memory_kind or default) == (native._memory_kind or default)
        and sharding_of(array) == sharding
        and has_default_layout(array)
    )


def has_default_layout(array: Array) -> bool:
    """Whether the shards are laid out in memory as a compiled kernel's parameters are."""
    abstract, device = array.aval, array._sharding._internal_device_list[0]
    shape = abstract.shape  # On a CPU only the rank counts, and a shard's shape takes a while.
    if device.platform != "cpu":
        shape = sharding_of(array).shard_shape(shape)
    return bool(array._pjrt_layout == default_layout(device, abstract.dtype, shape))


@functools.lru_cache(maxsize=4096)
def default_layout(device: Device, dtype: np.dtype[Any], shape: Shape) -> Any:
    """The layout that a device gives a shard unless it is told otherwise."""
    return device.client.get_default_layout(dtype, shape, device)


def is_transferable(array: Array) -> bool:
    """Whether `transfer` suits an array. A CPU cannot copy a result out of a host memory kind."""
    on_cpu = devices_of(array)[0].platform == "cpu"
    stuck = on_cpu and array._sharding._memory_kind not in (None, "device")
    return not stuck and has_default_layout(array)


def assemble(
    abstract: Any, native: NativeSharding, shards: Sequence[Any], devices: Sequence[Device]
) -> Array:
    """Makes an array of a shard for each local device. A CPU shares aligned numpy memory."""
    # Committed, not copied, and 64-bit types kept. By keyword these would take microseconds.
    return _jax.batched_device_put(abstract, native, shards, devices, True, False, _ZERO_COPY, True)


def transfer(array: Array, native: NativeSharding) -> Array:
    """Copies each shard to the device at its position in `native`, without waiting for it."""
    devices = native._internal_device_list
    return _jax.batched_copy_array_to_devices_with_sharding([array], [devices], [native], [_REUSE])[
        0
    ]


def join_shards(array: Array) -> Host | None:
    """The whole array on the host, where jaxlib can do that in one step."""
    join = getattr(array, "_to_np_array_did_copy", None)
    return (
        join()[0] if join and array._sharding._internal_device_list.is_fully_addressable else None
    )


def read_shard(array: Array, device: Device) -> Host:
    """One local shard on the host. On 0.10.2 an accelerator's or a 4-bit array's imports jax."""
    devices, dtype = devices_of(array), array.aval.dtype
    shape = sharding_of(array).shard_shape(array.aval.shape)
    shard = _shard_first(array, device) if len(devices) > 1 else array
    if hasattr(shard, "_to_np_array_did_copy"):
        whole = native_sharding(
            Sharding.replicated(len(shape), len(devices)), devices_of(shard), ""
        )
        host: Host = shard._rewrap_with_aval_and_sharding(
            aval(shape, dtype), whole
        )._to_np_array_did_copy()[0]
        return host
    if device.platform == "cpu" and not loaded_jax():
        try:
            return view_shard(array, device)
        except XlaError:
            array.block_until_ready()  # Raises if it was the computation that failed.
    importlib.import_module("jax")
    (own,) = (each for each in array._arrays if devices_of(each) == (device,))
    return np.asarray(own)


def view_shard(array: Array, device: Device) -> Host:
    """One shard on a CPU, where it lies. It needs none of XLA's threads, and whole bytes."""
    from prejit.runtime.calls import dlpack

    shard = _shard_first(array, device) if len(devices_of(array)) > 1 else array
    shape = sharding_of(array).shard_shape(array.aval.shape)
    return dlpack.read_capsule(export_dlpack(shard.block_until_ready()), shape, array.aval.dtype)


def _shard_first(array: Array, device: Device) -> Array:
    """The same buffers, with that of `device` first: what jaxlib exports of a sharded array."""
    devices = sorted(devices_of(array), key=lambda other: other is not device)
    memory = array._sharding._memory_kind or ""
    return _jax.reorder_shards(array, native_sharding(sharding_of(array), devices, memory), _REUSE)


def export_dlpack(array: Array, stream: int | None = None) -> Any:
    """A DLPack capsule for an array's first shard."""
    return _jax.buffer_to_dlpack_managed_tensor(array, stream=stream)


def key_data(value: Any) -> tuple[Array, str] | None:
    """The data of a typed random key and the name of its implementation; else None."""
    if not hasattr(value, "_base_array"):
        return None
    return value._base_array, value._impl.name
