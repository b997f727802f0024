"""Who may ask: by the host that they name, the page that they come from, and their key."""

import hmac
import ipaddress
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from jaxctrl.serving.limits import RefusalError, allow

KEY_VARIABLE = "JAXCTRL_API_KEY"


def is_loopback(host: str) -> bool:
    """Tells whether a host is this machine."""
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


class Guard(NamedTuple):
    """Who may ask. `hosts` are names that it answers to beside loopback; with a key and none of those, any."""

    key: str = ""
    hosts: Sequence[str] = ()

    def check(self, headers: Mapping[str, str], needs_key: bool) -> None:
        """Refuses a request by its headers."""
        # Another site can point a name of its own at this machine, and so reach it from a visitor's browser.
        host = headers.get("host", "").lower()
        name = re.sub(r":\d+$", "", host)
        is_ours = is_loopback(name) or name in map(str.lower, self.hosts) or (self.key and not self.hosts)
        allow(is_ours, "This server does not answer to that Host. Start it with --allow-host NAME.", status=403)
        origin = headers.get("origin", f"http://{host}").lower()
        allow(origin in (f"http://{host}", f"https://{host}"), "Pages of other origins may not use it.", status=403)
        scheme, _, given = headers.get("authorization", "").partition(" ")
        is_right = scheme.lower() == "bearer" and hmac.compare_digest(given.encode("latin-1"), self.key.encode())
        if self.key and needs_key and not is_right:
            raise RefusalError("Give this server's key, as `Authorization: Bearer KEY`.", None, 401, "invalid_api_key")
