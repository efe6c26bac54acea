"""Classifies the file system of a path by what SQLite may rely on there."""

import enum
from pathlib import Path

import psutil


class MountKind(enum.Enum):
    LOCAL = enum.auto()
    NETWORK = enum.auto()  # Hosts share file locks but not memory-mapped files, which WAL mode needs.
    NETWORK_WITHOUT_LOCKS = enum.auto()  # A lock excludes only the processes of one host.


# Type names as in the mount table, without the prefix `fuse.`. Any other FUSE type counts as NETWORK.
_NETWORK_TYPES = frozenset(
    ["ceph", "cifs", "gfs2", "gpfs", "lustre", "nfs", "nfs4", "ocfs2", "panfs", "smb3", "smbfs", "wekafs"]
) | {"9p", "drvfs", "prl_fs", "vboxsf", "virtiofs"}  # Shared by a virtual machine's host.
# BeeGFS shares locks only if its client is configured to, which the mount table does not show.
_TYPES_WITHOUT_LOCKS = frozenset(
    ["afs", "beegfs", "davfs", "gcsfuse", "gvfsd-fuse", "pvfs2", "rclone", "s3fs", "sshfs", "webdav"]
)
_OPTIONS_WITHOUT_LOCKS = frozenset(
    ["local_lock=all", "local_lock=posix", "localflock", "localflocks", "nobrl", "noflock", "nolock"]
)
_LOCAL_FUSE_TYPES = frozenset(["fuseblk", "fuse-overlayfs"])


def classify_mount(path: Path) -> tuple[MountKind, str]:
    """Return the kind of file system that holds the absolute `path`, and a description of it for messages."""
    mounts = [mount for mount in psutil.disk_partitions(all=True) if path.is_relative_to(mount.mountpoint)]
    if not mounts:
        is_unc_path = path.drive.startswith("\\\\")
        return MountKind.NETWORK if is_unc_path else MountKind.LOCAL, path.anchor
    mount = max(reversed(mounts), key=lambda mount: len(mount.mountpoint))  # A later mount hides an earlier one.
    type_name, options = mount.fstype.lower().removeprefix("fuse."), set(mount.opts.split(","))
    lock_options = sorted(options & _OPTIONS_WITHOUT_LOCKS)
    description = f"{mount.mountpoint} ({', '.join([type_name, *lock_options])})"
    if type_name in _TYPES_WITHOUT_LOCKS:
        return MountKind.NETWORK_WITHOUT_LOCKS, description
    is_remote_fuse = "fuse" in mount.fstype and type_name not in _LOCAL_FUSE_TYPES
    if type_name in _NETWORK_TYPES or is_remote_fuse or "remote" in options:  # Windows reports `remote`.
        return MountKind.NETWORK_WITHOUT_LOCKS if lock_options else MountKind.NETWORK, description
    return MountKind.LOCAL, description
