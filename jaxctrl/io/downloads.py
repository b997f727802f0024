"""Files that are fetched once and checked against a pinned hash."""

import errno
import logging
from pathlib import Path
from typing import NamedTuple

import pooch

from jaxctrl.errors import JaxctrlError, require
from jaxctrl.io.cache_folder import cache_folder, private_or_temporary

logger = logging.getLogger(__name__)


class Download(NamedTuple):
    """A file to fetch.

    Attributes:
        name: Its path under the cache folder.
        url: Its address.
        digest: SHA-256, or a hash with a prefix such as `md5:`. It is None only where the address names a commit.
    """

    name: str
    url: str
    digest: str | None

    def fetch(self) -> Path:
        """Returns the file's path, after any download. With no hash, only a private copy is trusted."""
        folder = cache_folder() if self.digest else private_or_temporary()
        path = folder / self.name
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
