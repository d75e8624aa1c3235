"""Where a model is served, and which key and headers may go there."""

import json
import os
import re
from collections.abc import Mapping
from ipaddress import ip_address
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

from rmo_async import InputError
from rmo_async.plugins import digest

OPENAI_URL = "https://api.openai.com/v1"
_PATH = "/chat/completions"
_VARIABLE = re.compile(r"\$(?:\$|\{([A-Za-z_]\w*)\}|([A-Z_][A-Z0-9_]*)\b)")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADERS_OF_THE_BODY = ("content-length", "content-type", "transfer-encoding")
_KEY_HEADERS = {"authorization", "api-key"}
_OPENAI_HEADERS = {"openai-organization": "OPENAI_ORG_ID", "openai-project": "OPENAI_PROJECT_ID"}
# Anyone can own a name under s3.amazonaws.com or s3-us-west-2.amazonaws.com.
_REGION = r"[a-z]{2}(-[a-z]+)+-\d"
SHORTEST_REAL_KEY = 12
"""A shorter value, such as "ollama" or "evals", may be a word that a model really wrote."""
_SHORTEST_INSIDE_A_WORD = 4


class _Provider(NamedTuple):
    host: str
    """A pattern for its hosts."""
    key_variable: str


_PROVIDERS = {
    "openai": _Provider(r"(.+\.)?api\.openai\.com", "OPENAI_API_KEY"),
    "azure": _Provider(
        r".+\.(openai|cognitiveservices|services\.ai)\.azure\.com", "AZURE_OPENAI_API_KEY"
    ),
    "anthropic": _Provider(r"api\.anthropic\.com", "ANTHROPIC_API_KEY"),
    "google": _Provider(r"generativelanguage\.googleapis\.com", "GEMINI_API_KEY"),
    "aws": _Provider(
        rf"bedrock-runtime\.{_REGION}\.amazonaws\.com|bedrock-mantle\.{_REGION}\.api\.aws",
        "AWS_BEARER_TOKEN_BEDROCK",
    ),
    "groq": _Provider(r"api\.groq\.com", "GROQ_API_KEY"),
    "openrouter": _Provider(r"(.+\.)?openrouter\.ai", "OPENROUTER_API_KEY"),
}
"""By their ids in genai-prices."""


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
        headers: Mapping[str, str] | None = None,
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
        host = parts.hostname if self._secure else ""
        self.provider = next(
            (name for name, one in _PROVIDERS.items() if re.fullmatch(one.host, host)), None
        )
        self.regional = self.provider == "openai" and host != "api.openai.com"
        self.self_hosted = self.local or not self._secure
        self.serves_openai = self.provider in ("openai", "azure") or bool(self.api_version)
        self.batches = self.serves_openai or self.provider == "groq"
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
        self.given_headers = _checked_headers(headers or {})
        """As the user wrote them, with their variables."""
        if api_key_env is None and self.provider and not _KEY_HEADERS & self.given_headers.keys():
            api_key_env = _PROVIDERS[self.provider].key_variable
        self.key_variable = api_key_env

    @property
    def key(self) -> str:
        return _variable(self.key_variable) if self.key_variable else ""

    def headers(self) -> dict[str, str]:
        """All that a request carries, with the values that the variables have now."""
        headers = {}
        if self.provider == "openai":
            headers = {name: _variable(variable) for name, variable in _OPENAI_HEADERS.items()}
        if key := self.key:
            headers |= {"api-key": key} if self.api_version else {"authorization": f"Bearer {key}"}
        headers |= {name: _expanded(value) for name, value in self.given_headers.items()}
        return {name: value for name, value in headers.items() if value}

    def identity(self) -> tuple[str, str]:
        """Equal for the services that one rate limit covers."""
        return self.base_url, digest(json.dumps(self.headers(), sort_keys=True), 8).hex()

    def check_secrets(self) -> None:
        """Raises if the key or a header is missing, or could not be sent."""
        variable = self.key_variable
        if variable is None and self._secure and not (self.local or self.given_headers):
            raise InputError(
                f"no key is named for {self.origin}. Set api_key_env to the environment variable "
                'that holds it, or to "" if the server needs none. OPENAI_API_KEY goes to another '
                "host only if it is named there."
            )
        if variable:
            shown = variable if variable.isupper() else "named in api_key_env"
            if not self.key:
                raise InputError(
                    f"set the environment variable {shown} to the key for {self.origin}."
                )
            if not re.fullmatch(r"[!-~]+", self.key):
                raise InputError(
                    f"the environment variable {shown} holds characters that no key has."
                )
        for name, value in self.given_headers.items():
            for variable in _variables_in(value):
                if not _variable(variable):
                    raise InputError(
                        f"set the environment variable {variable}, which the header {name} uses. "
                        "For a plain dollar sign, write $$."
                    )
        for name, value in self.headers().items():
            if not re.fullmatch(r"[ -~]+", value):
                raise InputError(f"the header {name} must be one line of ASCII text.")

    def secrets(self, shortest: int) -> list[str]:
        """The key and the headers' values, in each form that a server may repeat them in."""
        values = {self.key}
        for value in self.given_headers.values():
            whole = _expanded(value)
            without_scheme = re.sub(r"(?i)^(?:bearer|basic|token) +", "", whole)
            values |= {whole, without_scheme, *map(_variable, _variables_in(value))}
        forms = {
            form
            for value in values
            if len(value) >= shortest
            for form in (value, quote(value, safe=""), json.dumps(value)[1:-1])
        }
        return sorted(forms, key=len, reverse=True)

    def redact(self, text: str, shortest: int = 1) -> str:
        """A server's message without the secrets, which some repeat in whole or in part."""
        for secret in self.secrets(shortest):
            pattern = re.escape(secret)
            if len(secret) < _SHORTEST_INSIDE_A_WORD:
                # Or a value of "1" would be found in "4,100 tokens" and in "127.0.0.1".
                pattern = rf"(?<![^\W_])(?<!\d[.,]){pattern}(?![^\W_]|[.,]\d)"
            text = re.sub(pattern, "[key]", text)
        return re.sub(r"\bsk-[\w*.-]{6,}", "[key]", text)

    @property
    def shown_url(self) -> str:
        """`base_url` for the journal. A header's value of "v1" must not spoil it."""
        return self.redact(self.base_url, _SHORTEST_INSIDE_A_WORD)


def _checked_headers(headers: Mapping[str, str]) -> dict[str, str]:
    if not isinstance(headers, Mapping) or not all(
        isinstance(name, str) and _HEADER_NAME.fullmatch(name) and isinstance(value, str)
        for name, value in headers.items()
    ):
        raise InputError('headers must be names and texts, such as { X-Team = "${TEAM}" }.')
    checked = {name.lower(): value for name, value in headers.items()}
    for name in checked.keys() & _HEADERS_OF_THE_BODY:
        raise InputError(f"the header {name} cannot be set, since it describes each request.")
    return checked


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _variables_in(value: str) -> list[str]:
    return [name for names in _VARIABLE.findall(value) for name in names if name]


def _expanded(value: str) -> str:
    def replacement(match: re.Match[str]) -> str:
        return _variable(name) if (name := match[1] or match[2]) else "$"

    return _VARIABLE.sub(replacement, value).strip()
