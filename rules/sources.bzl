"""How prejit's own Python becomes Bazel libraries."""

load("@rules_python//python:defs.bzl", "py_library")
load("//third_party:python.bzl", "PYTHON_TOOLCHAIN")

# A plain py_library would put the repository's root on the import path, where `runtime/` would
# shadow a consumer's package of that name. So sources are laid out as `prejit/...` under this
# folder of the runfiles, and only this folder goes on the path.
_IMPORT_ROOT = "_prejit"

_COMPILE = """
import py_compile, sys
tag, *files = sys.argv[1:]
if tag != sys.implementation.cache_tag:
    sys.exit(f"prejit chose wheels for {tag}, but the Python toolchain is {sys.implementation.cache_tag}. "
             "Install the former, or set --@prejit//third_party:python to the toolchain's version.")
for source, output in zip(files[::2], files[1::2]):
    py_compile.compile(source, output, invalidation_mode=py_compile.PycInvalidationMode.CHECKED_HASH) or sys.exit(1)
"""

def _package_path(file):
    path = "/".join([part for part in [file.owner.package, file.owner.name] if part])
    return _IMPORT_ROOT + "/prejit/" + path.removeprefix("src/prejit/")

def _package_files(ctx):
    tag = "cpython-" + ctx.attr._version[config_common.FeatureFlagInfo].value.replace(".", "")
    links = {_package_path(file): file for file in ctx.files.srcs}
    arguments = ctx.actions.args().add("-S").add("-c", _COMPILE).add(tag)
    bytecode = {}
    for path, source in links.items():
        if source.extension == "py":
            folder, _, name = path.rpartition("/")
            cached = "{}/__pycache__/{}.{}.pyc".format(folder, name.removesuffix(".py"), tag)
            bytecode[cached] = ctx.actions.declare_file(ctx.label.name + "/" + cached)
            arguments.add(source).add(bytecode[cached])
    if bytecode:
        runtime = ctx.toolchains[PYTHON_TOOLCHAIN].py3_runtime
        ctx.actions.run(
            executable = runtime.interpreter or runtime.interpreter_path,
            arguments = [arguments],
            inputs = ctx.files.srcs,
            tools = [runtime.files or depset()],
            outputs = bytecode.values(),
            env = {"PYTHONHASHSEED": "0"},
            use_default_shell_env = True,
            mnemonic = "PrejitBytecode",
            progress_message = "Compiling %{label} to bytecode",
            toolchain = PYTHON_TOOLCHAIN,
        )
    return [DefaultInfo(runfiles = ctx.runfiles(root_symlinks = links | bytecode))]

_files = rule(
    implementation = _package_files,
    attrs = {
        "srcs": attr.label_list(allow_files = True),
        "_version": attr.label(default = "//third_party:python_version"),
    },
    toolchains = [PYTHON_TOOLCHAIN],
)

def package_library(name, srcs, **kwargs):
    """A py_library of files that are imported as part of the `prejit` package, with bytecode.

    Args:
      name: The library's name.
      srcs: Python files and package data.
      **kwargs: Passed to py_library.
    """
    _files(name = name + ".files", srcs = srcs, visibility = ["//visibility:private"])
    depth = 1 + len([part for part in native.package_name().split("/") if part])
    py_library(
        name = name,
        data = [name + ".files"],
        imports = ["../" * depth + _IMPORT_ROOT],
        **kwargs
    )

def package_glob(exclude = []):
    """This package's Python files and package data."""
    patterns = ["**/*.c", "**/*.css", "**/*.h", "**/*.html", "**/*.py", "**/*.toml"]
    return native.glob(patterns, exclude = exclude, allow_empty = True)
