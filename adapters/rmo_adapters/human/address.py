"""Where the page listens, and the address that annotators are given."""

import re
import socket
from dataclasses import dataclass

from rmo_async import InputError

_WEB_ADDRESS = re.compile(r"https?://[^\s/?#@]+(/[^\s?#]*)?")


@dataclass(frozen=True)
class Address:
    host: str
    port: int | None
    public_url: str | None

    def check(self, oracle: str) -> None:
        # To a socket, an empty host means every network.
        if not isinstance(self.host, str) or not self.host.strip():
            raise InputError(f"{oracle}: host must be an address, such as '127.0.0.1'.")
        if self.port is not None and not (type(self.port) is int and 0 <= self.port <= 65_535):
            raise InputError(f"{oracle}: port must be from 0 to 65535, not {self.port!r}.")
        if self.public_url is not None and not _WEB_ADDRESS.fullmatch(self.public_url):
            raise InputError(
                f"{oracle}: public_url must look like 'https://example.org/votes', with no "
                "password, query or fragment."
            )

    def listen(self, oracle: str, last_port: int) -> socket.socket:
        """With no port given it takes `last_port`, since that is in the annotators' links."""
        from rmo_async.web import listen

        port = self.port or last_port
        links = " Annotators would then need new links." if last_port == port else ""
        advice = f"Stop what uses it, or set another `port`.{links}"
        return listen(self.host, port, who=f"Oracle {oracle!r}", advice=advice)

    def url(self, port: int) -> str:
        if self.public_url:
            return self.public_url.rstrip("/") + "/"
        host = socket.gethostname() if self.host in ("0.0.0.0", "::") else self.host
        return f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"
