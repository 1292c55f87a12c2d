"""Gives a new file the owner and the permissions of another."""

import errno
import os
import stat
import sys
from pathlib import Path

# The extended attributes in which Linux keeps who may use a file.
_ACCESS_ATTRIBUTES = ("system.posix_acl_access", "system.nfs4_acl", "security.selinux")


def copy_access(old: Path, new: Path) -> None:
    """Copies the owner, group, ACL and mode of `old` to `new`. Raises OSError if one of them cannot be kept.

    Only what differs is set, since file systems such as FAT refuse these calls. The mode comes last, so that after a
    failure a private `new` is still private.
    """
    wanted, found = old.stat(), new.stat()
    if sys.platform != "win32" and (wanted.st_uid, wanted.st_gid) != (found.st_uid, found.st_gid):
        os.chown(new, wanted.st_uid, wanted.st_gid)
    _copy_acl(old, new)
    if stat.S_IMODE(wanted.st_mode) != stat.S_IMODE(new.stat().st_mode):
        new.chmod(stat.S_IMODE(wanted.st_mode))


if sys.platform == "linux":

    def _copy_acl(old: Path, new: Path) -> None:
        for name in _ACCESS_ATTRIBUTES:
            wanted = _attribute(old, name)
            if wanted == _attribute(new, name):
                continue
            if wanted is None:  # the new file inherited it from its folder
                os.removexattr(new, name)
            else:
                os.setxattr(new, name, wanted)

    def _attribute(path: Path, name: str) -> bytes | None:
        try:
            return os.getxattr(path, name)
        except OSError as error:
            if error.errno in (errno.ENODATA, errno.ENOTSUP):
                return None
            raise

elif sys.platform == "win32":

    def _copy_acl(old: Path, new: Path) -> None:
        import pywintypes
        import win32security

        parts = win32security.OWNER_SECURITY_INFORMATION | win32security.DACL_SECURITY_INFORMATION
        try:
            wanted, found = (win32security.GetFileSecurity(str(path), parts) for path in (old, new))
            if bytes(wanted) != bytes(found):
                win32security.SetFileSecurity(str(new), parts, wanted)
        except pywintypes.error as error:
            raise OSError(errno.EPERM, error.strerror) from None

else:

    def _copy_acl(old: Path, new: Path) -> None:
        import ctypes

        only_acl = 1  # COPYFILE_ACL in macOS's copyfile(3)
        if sys.platform == "darwin" and ctypes.CDLL(None, use_errno=True).copyfile(
            bytes(old), bytes(new), None, only_acl
        ):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
