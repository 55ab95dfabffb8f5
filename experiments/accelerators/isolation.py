"""Takes the network away before JAX is imported: the TPU's compiler would query a cloud address."""

import importlib.util
import os
import shutil
import subprocess
import sys

from lbsd_jax.errors import UserError

_SETTINGS = {"JAX_PLATFORMS": "cpu", "TPU_SKIP_MDS_QUERY": "1", "HF_HUB_OFFLINE": "1"}
_MARK = "LBSD_NETWORK_LEFT"  # The namespace that this command started in.


def _namespace() -> str:
    return os.readlink("/proc/self/ns/net")


def unshare() -> list[str] | None:
    """Returns the command that runs another without a network, if this machine allows it."""
    if not shutil.which("unshare"):
        return None
    command = ["unshare", "--net", *["--map-root-user"] * bool(os.geteuid())]
    return None if subprocess.run([*command, "true"], capture_output=True).returncode else command


def leave_network() -> None:
    """Starts this command again in an empty network namespace. Only CUDA may go without."""
    os.environ.update(_SETTINGS)
    if _MARK in os.environ and os.environ[_MARK] != _namespace():
        return
    if command := unshare():
        os.environ[_MARK] = _namespace()
        os.execvp(command[0], [*command, sys.executable, *sys.orig_argv[1:]])
    if importlib.util.find_spec("libtpu"):
        raise UserError(
            "libtpu is installed, and `unshare --net` does not work here, so it cannot be kept off "
            "the network. Compile for GPUs only, in an environment without libtpu."
        )
