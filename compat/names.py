"""Every private jaxlib and JAX call of the compiler, and so where an upgrade of JAX starts.

It is a package because workers import `xla`, and should not pay to import jax for the other two.
"""

import jaxlib

from prejit.compat.releases import check_release
from prejit.errors import Error

PRIVATE = {
    "jaxlib._jax": """
        Client.compile CompileOnlyPyClient CompileOptions DeviceAssignment DeviceList
        DeviceTopology._make_compile_only_devices JaxRuntimeError PjitFunction custom_call_targets
        get_c_api_client get_default_c_api_topology get_tfrt_cpu_client get_topology_for_devices
        mlir.serialize_portable_artifact register_custom_call_target
    """,
    "jaxlib.cpu._lapack": "registrations",
    "jaxlib.xla_client": "initialize_pjrt_plugin load_pjrt_plugin_dynamically pjrt_plugin_loaded",
    "jax._src.config": "config_states",
    "jax._src.core": "ShapedArray abstract_token",
    "jax._src.cudnn.fused_attention_stablehlo": """
        check_compute_capability check_cudnn_version is_cuda_compute_capability_equal
    """,
    "jax._src.hardware_utils": "has_visible_nvidia_gpu num_available_tpu_chips_and_device_id",
    "jax._src.interpreters.partial_eval": "dce_jaxpr_consts",
    "jax._src.lax.lax": "copy_p",
    "jax._src.mesh": "thread_resources",
    "jax._src.pjit": "const_args_shardings",
    "jax._src.sharding_impls": "UNSPECIFIED",
    "jax._src.source_info_util": "current_name_stack user_context user_frame user_frames",
    "jax._src.xla_bridge": "backends_are_initialized get_backend register_backend_factory",
}
"""What these modules use. It is looked for only on a release that they were not written against."""

check_release("jaxlib", jaxlib.__version__, PRIVATE, Error)
