"""What every outgoing connection needs: its proxy, and a safe wording of its failure."""

import ipaddress
import os
from urllib.parse import urlsplit

CONNECT_SECONDS = 15


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def cause_of(error: Exception) -> str:
    """Why a request failed. The error's own text may hold the address's query, or a proxy's password."""
    import aiohttp

    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "its name was not found"
    if isinstance(error, aiohttp.ClientSSLError):
        return "TLS failed: its certificate is not trusted, or it does not speak https"
    if isinstance(error, aiohttp.ClientProxyConnectionError | aiohttp.ClientHttpProxyError):
        return "the proxy that the environment names failed"
    if isinstance(error, TimeoutError):
        return f"no connection in {CONNECT_SECONDS} seconds"
    if isinstance(error, OSError) and error.errno and error.errno > 0:
        return os.strerror(error.errno).lower()
    return type(error).__name__


def proxy_for(url: str) -> str | None:
    """Loopback has no proxy. aiohttp's own `trust_env` would use one there, and take a thread each time."""
    from urllib.request import getproxies, proxy_bypass

    parts = urlsplit(url)
    host = parts.hostname or ""
    proxy = None if is_loopback(host) or proxy_bypass(host) else getproxies().get(parts.scheme)
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy
