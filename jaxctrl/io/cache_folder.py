"""The folder for what jaxctrl can fetch or make again."""

import contextlib
import functools
import logging
import os
import stat
import tempfile
from pathlib import Path

import pooch

logger = logging.getLogger(__name__)


def cache_folder() -> Path:
    """Returns `JAXCTRL_CACHE`, or the system's place for a user's caches."""
    return Path(os.environ.get("JAXCTRL_CACHE") or pooch.os_cache("jaxctrl"))


def private_folder(name: str = "") -> Path | None:
    """Makes a folder in the cache. Returns None if that fails, or if another user could change what it holds."""
    folder = cache_folder() / name
    try:
        cache_folder().mkdir(0o700, parents=True, exist_ok=True)
        exposed = _exposed(cache_folder().resolve())
        if exposed is None:
            folder.mkdir(0o700, exist_ok=True)
            exposed = _exposed(folder.resolve())
    except OSError:
        return None
    if exposed is not None:
        _warn_of(exposed)
        return None
    return folder.resolve()


def private_or_temporary(name: str = "") -> Path:
    """Returns a private folder in the cache, or else one that lasts as long as this process."""
    return private_folder(name) or Path(_temporary().name, name)


@functools.cache
def _temporary() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="jaxctrl-")


def _exposed(folder: Path) -> Path | None:
    """Returns the folder, or one above it, through which another user could put something there."""
    if os.name != "posix":  # Windows keeps a user's cache folder private, and these modes mean nothing there.
        return None
    for path in (folder, *folder.parents):
        about = path.stat()
        others = stat.S_IWOTH if _is_own_group(about.st_gid) else stat.S_IWOTH | stat.S_IWGRP
        # In a sticky folder above ours, as /tmp is, nobody else can replace ours.
        is_guarded = path != folder and about.st_mode & stat.S_ISVTX
        if about.st_uid not in (0, os.geteuid()) or (about.st_mode & others and not is_guarded):
            return path
    return None


def _is_own_group(number: int) -> bool:
    """Tells whether a group has this user alone.

    Many systems give each user a group of one, and let it write to all that the user makes.
    """
    import grp  # Windows has neither.
    import pwd

    with contextlib.suppress(KeyError):
        user = pwd.getpwuid(os.geteuid())
        group = grp.getgrgid(number)
        return group.gr_name == user.pw_name and set(group.gr_mem) <= {user.pw_name}
    return False


@functools.cache
def _warn_of(folder: Path) -> None:
    logger.warning("Others can write to %s, so starts are slower. Set JAXCTRL_CACHE to a folder of your own.", folder)
