"""Where a model is served, and which key may go there."""

import os
import re
from ipaddress import ip_address
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

from rmo_async import InputError
from rmo_async.plugins import digest

OPENAI_URL = "https://api.openai.com/v1"
_PROVIDERS = {
    "api.openai.com": "openai",
    "openai.azure.com": "azure",
    "cognitiveservices.azure.com": "azure",
    "services.ai.azure.com": "azure",
    "openrouter.ai": "openrouter",
}
_KEY_VARIABLES = {
    "openai": "OPENAI_API_KEY",
    "azure": "AZURE_OPENAI_API_KEY",
    "openrouter": "OPENROUTER_API_KEY",
}
_PATH = "/chat/completions"


def _is_loopback(host: str) -> bool:
    try:
        address = ip_address(host)
    except ValueError:
        return host == "localhost"
    return address.is_loopback or address.is_unspecified


class Endpoint:
    """No error here repeats the URL or the variable's name, where a key may have been pasted."""

    def __init__(
        self,
        model: str,
        base_url: str | None = None,
        api_key_env: str | None = None,
        api_version: str | None = None,
    ) -> None:
        if base_url is None:
            base_url = os.environ.get("OPENAI_BASE_URL") or OPENAI_URL
        try:
            parts = urlsplit(base_url.strip())
            valid = parts.scheme in ("http", "https") and parts.port != 0
        except ValueError:
            valid = False
        if not valid or not parts.hostname or re.search(r"\s", base_url.strip()):
            raise InputError("base_url must be a URL such as http://127.0.0.1:8080/v1.")
        query = dict(parse_qsl(parts.query, keep_blank_values=True))
        self.api_version = api_version or query.get("api-version")
        if "@" in parts.netloc or query.keys() - {"api-version"}:
            raise InputError(
                "base_url must hold no password or query, since it is stored with the results. "
                "Put the key in an environment variable, and name that in api_key_env."
            )
        self.local = _is_loopback(parts.hostname)
        self._secure = parts.scheme == "https"
        dotted = f".{parts.hostname}" if self._secure else ""
        self.provider = next(
            (name for domain, name in _PROVIDERS.items() if dotted.endswith(f".{domain}")), None
        )

        self.self_hosted = self.local or not self._secure
        self.serves_openai = self.provider in ("openai", "azure") or bool(self.api_version)
        self.batches = self.serves_openai or dotted.endswith(".groq.com")
        """Whether it is known to have OpenAI's Batch API."""

        path = parts.path.rstrip("/").removesuffix(_PATH)
        if self.api_version and "/deployments/" not in path and not path.endswith("/v1"):
            path = f"{path.removesuffix('/openai')}/openai/deployments/{quote(model, safe='')}"
        elif self.provider == "azure" and not path:
            path = "/openai/v1"
        self.origin = f"{parts.scheme}://{parts.netloc.lower()}"
        self.base_url = self.origin + path
        self.root = self.origin + path.partition("/deployments/")[0]
        """Where files and batches are."""
        self.url = self.base_url + _PATH
        if self.api_version:
            self.url += "?" + urlencode({"api-version": self.api_version})

        if api_key_env and not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", api_key_env):
            raise InputError("api_key_env must be an environment variable's name, not a key.")
        self.key_variable = (
            _KEY_VARIABLES.get(self.provider or "") if api_key_env is None else api_key_env
        )

    @property
    def key(self) -> str:
        return os.environ.get(self.key_variable, "").strip() if self.key_variable else ""

    @property
    def may_be_proxied(self) -> bool:
        from urllib.request import getproxies  # Slow to load.

        return not self.local and bool(getproxies().keys() & {"http", "https", "all"})

    def identity(self) -> tuple[str, str]:
        """Equal for the services that one rate limit covers."""
        return self.base_url, digest(self.key, 8).hex()

    def check_key(self) -> None:
        variable = self.key_variable
        if variable is None and self._secure and not self.local:
            raise InputError(
                f"no key is named for {self.origin}. Set api_key_env to the environment variable "
                'that holds it, or to "" if the server needs none. OPENAI_API_KEY goes to another '
                "host only if it is named there."
            )
        if not variable:
            return
        shown = variable if variable.isupper() else "named in api_key_env"
        if not self.key:
            raise InputError(f"set the environment variable {shown} to the key for {self.origin}.")
        if not re.fullmatch(r"[!-~]+", self.key):
            raise InputError(f"the environment variable {shown} holds characters that no key has.")

    def redact(self, message: str) -> str:
        """A server's message without the key, which some repeat in whole or in part."""
        if len(key := self.key) >= 4:
            message = message.replace(key, "[key]").replace(quote(key, safe=""), "[key]")
        return re.sub(r"\bsk-[\w*.-]{6,}", "[key]", message)
