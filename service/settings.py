"""The service's settings, from FLOWGAUGE_* environment variables or the flags of `flowgauge serve`."""

import ipaddress
import json
import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from flowgauge.models.errors import InputError

PREFIX = "FLOWGAUGE_"
_ORIGIN = re.compile(r"\*|[a-z][a-z0-9+.-]*://[^/?#*\s]+")


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix=PREFIX, env_ignore_empty=True)

    models: Annotated[list[Path], NoDecode] = Field([], description="Model folders, comma-separated")
    host: str = Field("127.0.0.1", description="IP address to listen on")
    port: int = Field(3000, ge=1, le=65535, description="Port to listen on")
    workers: int = Field(1, ge=1, description="Worker processes")
    device: str = Field("auto", description="auto, cpu, cuda or cuda:N")
    threads: int | None = Field(None, ge=1, description="Compute threads per worker")

    api_key: SecretStr | None = Field(None, description="API keys, comma-separated")
    api_key_file: Path | None = Field(None, description="File of API keys, one a line")
    allow_unauthenticated: bool = Field(False, description="Listen beyond loopback with no API key")
    cors_origins: Annotated[list[str], NoDecode] = Field([], description="Origins whose pages may call")

    max_body_bytes: int = Field(64 * 2**20, ge=1, description="Largest request body")
    max_rows: int = Field(100_000, ge=1, description="Most rows or samples in one request")
    max_explain_rows: int = Field(1_000, ge=1, description="Most rows in one /explain request")
    max_batch_rows: int = Field(4_096, ge=1, description="Most rows in one model call")
    max_queued_rows: int = Field(400_000, ge=1, description="Waiting rows at which a worker answers 503")
    timeout: float = Field(60, gt=0, description="Seconds after which unstarted work is dropped")
    max_connections: int = Field(10_000, ge=1, description="Open connections past which a worker answers 503")
    # Above the 600 s of Google Cloud's load balancers, which must never reuse a connection that is closing.
    idle_timeout: float = Field(620, gt=0, description="Seconds after which an idle connection is closed")
    shortcut: bool = Field(True, description="Answer small requests straight from the HTTP parser")

    reload_interval: float = Field(1, ge=0, description="Seconds between looks for a new version; 0 is never")
    shadow_share: float = Field(0.25, ge=0, le=1, description="Most of the live rows that a candidate scores")
    flagged_log: Path | None = Field(None, description="Folder for a log of flagged rows")
    flagged_log_bytes: int = Field(100_000_000, ge=10_000, description="Size cap of that log")
    log_requests: Literal["errors", "all", "none"] = Field("errors", description="Which requests to log")

    @field_validator("models", "cors_origins", mode="before")
    @classmethod
    def _split(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        return json.loads(value) if value.startswith("[") else value.split(",")

    @field_validator("cors_origins")
    @classmethod
    def _check_origins(cls, given: list[str]) -> list[str]:
        """As browsers write them, since they are compared as text."""
        origins = [origin.strip().lower().removesuffix("/") for origin in given]
        for origin in origins:
            if not _ORIGIN.fullmatch(origin):
                raise ValueError(f"{origin!r} is neither * nor an origin such as https://app.example.com")
        return origins

    @field_validator("host")
    @classmethod
    def _check_address(cls, host: str) -> str:
        return "127.0.0.1" if host == "localhost" else str(ipaddress.ip_address(host))

    def api_keys(self) -> list[bytes]:
        """Every accepted API key. A source that is set but holds none must not open the service."""
        keys = self.api_key.get_secret_value().replace(",", " ").encode().split() if self.api_key else []
        if self.api_key_file:
            try:
                keys += self.api_key_file.read_bytes().split()
            except OSError as error:
                raise InputError(
                    f"the key file {self.api_key_file} cannot be read: {error.strerror}"
                ) from None
        if not keys and (self.api_key or self.api_key_file):
            raise InputError(f"{self.api_key_file or PREFIX + 'API_KEY'} holds no API key")
        return keys

    def check_exposure(self, host: str) -> None:
        if not (self.api_keys() or self.allow_unauthenticated or ipaddress.ip_address(host).is_loopback):
            raise InputError(
                f"listening on {host} would let other machines in without a key: set {PREFIX}API_KEY or "
                f"{PREFIX}API_KEY_FILE, or choose this with {PREFIX}ALLOW_UNAUTHENTICATED=true"
            )

    def as_environment(self) -> dict[str, str]:
        """The variables from which a worker, whatever its working directory, reads these same settings."""
        variables = {}
        for name, value in self:
            if isinstance(value, list):
                value = json.dumps(value, default=lambda folder: str(folder.absolute()))
            elif isinstance(value, Path):
                value = value.absolute()
            elif isinstance(value, SecretStr):
                value = value.get_secret_value()
            if value is not None:
                variables[PREFIX + name.upper()] = str(value)
        return variables


def read_settings(**given: Any) -> Settings:
    """Settings from the environment, overridden by whatever is given and not None."""
    try:
        return Settings(**{name: value for name, value in given.items() if value is not None})
    except ValidationError as error:
        first = error.errors()[0]
        name = str(first["loc"][0])
        raise InputError(f"the setting {name} ({PREFIX}{name.upper()}) is wrong: {first['msg']}") from None
