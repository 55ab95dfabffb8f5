"""Takes the network away before JAX is imported: the TPU's compiler would query a cloud address."""

import importlib.util
import os
import shutil
import subprocess
import sys

from lbsd_jax.errors import UserError

_SETTINGS = {"JAX_PLATFORMS": "cpu", "TPU_SKIP_MDS_QUERY": "1", "HF_HUB_OFFLINE": "1"}
_FIRST_NAMESPACE = "LBSD_NETWORK_LEFT"  # Holds the namespace that this command started in.


def _namespace() -> str:
    return os.readlink("/proc/self/ns/net")


def unshare() -> list[str] | None:
    """Returns the command that runs another without a network, if this machine allows it."""
    if not shutil.which("unshare"):
        return None
    command = ["unshare", "--net"]
    if os.geteuid() != 0:
        command.append("--map-root-user")
    trial = subprocess.run([*command, "true"], capture_output=True)
    return command if trial.returncode == 0 else None


def leave_network() -> None:
    """Restarts this command without a network. If that is impossible, it refuses libtpu."""
    os.environ.update(_SETTINGS)
    if _FIRST_NAMESPACE in os.environ and os.environ[_FIRST_NAMESPACE] != _namespace():
        return
    if command := unshare():
        os.environ[_FIRST_NAMESPACE] = _namespace()
        os.execvp(command[0], [*command, sys.executable, *sys.orig_argv[1:]])
    if importlib.util.find_spec("libtpu"):
        raise UserError(
            "libtpu is installed, and `unshare --net` does not work here, so it cannot be kept off "
            "the network. Compile for GPUs only, in an environment without libtpu."
        )
