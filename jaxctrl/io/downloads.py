"""Files that are fetched once and checked against a pinned hash."""

import errno
import logging
import os
from pathlib import Path
from typing import NamedTuple

import pooch

from jaxctrl.errors import JaxctrlError, require

logger = logging.getLogger(__name__)


def cache_folder() -> Path:
    return Path(os.environ.get("JAXCTRL_CACHE") or pooch.os_cache("jaxctrl"))


class Download(NamedTuple):
    """`name` is the path under the cache folder. `digest` is SHA-256, or has a prefix such as `md5:`.

    It is None only where the address itself names a commit.
    """

    name: str
    url: str
    digest: str | None

    def fetch(self) -> Path:
        path = cache_folder() / self.name
        if not path.exists():
            logger.info("Downloading %s", self.url)
        pooch.get_logger().setLevel(logging.WARNING)
        remedy = f"Try again, or fetch it yourself and save it as {path}."
        try:
            pooch.retrieve(self.url, self.digest, fname=path.name, path=path.parent)
        except OSError as error:
            require(error.errno != errno.ENOSPC, f"The disk is full, so {path} cannot be saved. Free some space.")
            raise JaxctrlError(f"Cannot download {self.url} ({type(error).__name__}). {remedy}") from None
        except ValueError:
            raise JaxctrlError(f"What came from {self.url} does not have the pinned hash. {remedy}") from None
        return path
