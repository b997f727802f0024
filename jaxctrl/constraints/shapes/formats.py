"""For each `format` of a string, a pattern of its ordinary texts."""

_YEAR = "(?:[1-9][0-9]{3}|0[1-9][0-9]{2})"
_LEAP_YEAR = "(?:0[1-9]|[1-9][0-9])(?:0[48]|[2468][048]|[13579][26])|(?:0[48]|[2468][048]|[13579][26])00"
_DAY = "(0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31"
_HOUR = "([01][0-9]|2[0-3])"

DATE = f"({_YEAR}-({_DAY})|({_LEAP_YEAR})-02-29)"
LOCAL_TIME = rf"{_HOUR}:[0-5][0-9]:[0-5][0-9](\.[0-9]{{1,9}})?"
ZONE = f"(Z|[+-]{_HOUR}:[0-5][0-9])"

_COUNT = "[0-9]{1,6}"
_SECONDS = rf"{_COUNT}(\.[0-9]{{1,6}})?S"
_HOURS = f"T({_COUNT}H({_COUNT}M)?({_SECONDS})?|{_COUNT}M({_SECONDS})?|{_SECONDS})"
_DAYS = f"({_COUNT}Y({_COUNT}M)?({_COUNT}D)?|{_COUNT}M({_COUNT}D)?|{_COUNT}D)"

_OCTET = "(25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])"
_IPV4 = rf"{_OCTET}(\.{_OCTET}){{3}}"
_HEX = "[0-9A-Fa-f]"
_LABEL = "[A-Za-z0-9]+(-[A-Za-z0-9]+)*"
_DOMAIN = rf"({_LABEL}\.)+[A-Za-z]{{2,}}"
_PORT = "([0-9]{1,4}|[1-5][0-9]{4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5])"
_EMAIL = rf"[A-Za-z0-9_%+'-]+(\.[A-Za-z0-9_%+'-]+)*@{_DOMAIN}"
_IN_A_PATH = f"([A-Za-z0-9._~!$&'()*+,;=:@-]|%{_HEX}{{2}})"
_QUERY = rf"(\?({_IN_A_PATH}|[/?])*)?(#({_IN_A_PATH}|[/?])*)?"
_SCHEME = "(https?|s?ftp|wss?|ssh|git|s3|gs|postgres(ql)?|mysql|mongodb|rediss?|amqps?)"
_USER = "([A-Za-z0-9._~-]+(:[A-Za-z0-9._~-]+)?@)?"
_HOST = f"({_DOMAIN}|[A-Za-z]+(-?[0-9A-Za-z])*|{_IPV4})"
_URI = (
    f"({_SCHEME}://{_USER}{_HOST}(:{_PORT})?(/{_IN_A_PATH}*)*|file://(/{_IN_A_PATH}*)+"
    f"|(mailto|tel|urn|data):{_IN_A_PATH}({_IN_A_PATH}|/)*){_QUERY}"
)
_RELATIVE = f"([A-Za-z0-9._~-]*(/{_IN_A_PATH}+)*/?){_QUERY}"


def _uuid(version: str, variant: str) -> str:
    return f"{_HEX}{{8}}-{_HEX}{{4}}-{version}{_HEX}{{3}}-{variant}{_HEX}{{3}}-{_HEX}{{12}}"


def _ipv6() -> str:
    """Returns eight groups, or up to seven with `::` among them."""

    def groups(least: int, most: int) -> str:
        return f"({_HEX}{{1,4}}(:{_HEX}{{1,4}}){{{least - 1},{most - 1}}})" if most else "()"

    shortened = (f"{groups(before, before)}::{groups(1, 7 - before)}?" for before in range(8))
    return "|".join([groups(8, 8), *shortened])


FORMATS = {
    "date": DATE,
    "time": LOCAL_TIME + ZONE,
    "date-time": f"{DATE}T{LOCAL_TIME}{ZONE}",
    "duration": f"P({_DAYS}({_HOURS})?|{_HOURS}|{_COUNT}W)",
    "email": _EMAIL,
    "idn-email": _EMAIL,
    "hostname": rf"({_LABEL}\.)*[A-Za-z]+(-?[0-9A-Za-z])*",
    "ipv4": _IPV4,
    "ipv6": _ipv6(),
    "ipvanyaddress": f"{_IPV4}|{_ipv6()}",
    "uri": _URI,
    "url": _URI,
    "iri": _URI,
    "uri-reference": f"{_URI}|{_RELATIVE}",
    "uuid": _uuid(_HEX, _HEX),
    **{f"uuid{version}": _uuid(version, "[89ABab]") for version in "1345678"},
    **dict.fromkeys(("password", "binary", "path"), "(?s).*"),
}

LONGEST = {"hostname": 63, "email": 65, "idn-email": 65}
"""Within so many characters, no part of an address can be too long."""
