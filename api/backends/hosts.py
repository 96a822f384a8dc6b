"""Which hosts are this machine. It imports little, for the command line's help."""

import ipaddress
from functools import lru_cache


@lru_cache(maxsize=16)  # the service asks at every request
def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.casefold() == "localhost"
