"""A process's own settings: flags first, then `ENGINE_*` variables, then a TOML file."""

from pathlib import Path
from tomllib import TOMLDecodeError
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

from pydantic import Field, SecretStr, ValidationError, create_model, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict, SettingsError, TomlConfigSettingsSource

from engine.core.catalogue.settings import Settings
from engine.errors import BadInput
from engine.kafka.topics import Layout

Role = Literal["learn", "train", "decide", "outbound"]


if TYPE_CHECKING:
    _Shared = BaseSettings
else:  # a worker may be given any shared setting, and `Settings` checks them
    _given = dict.fromkeys(Settings.__struct_fields__, (str | int | float | None, None))
    _Shared = create_model("Shared", __base__=BaseSettings, **_given)


class Config(_Shared):
    model_config = SettingsConfigDict(
        env_prefix="ENGINE_", env_nested_delimiter="__", env_ignore_empty=True, hide_input_in_errors=True
    )

    bootstrap_server: str = "localhost:9092"
    prefix: str = "engine"
    kafka: dict[str, Any] = Field(default={}, repr=False)
    data_dir: Path = Path("engine-data")
    role: list[Role] | Role = Field(default=list(get_args(Role)))
    http_port: Annotated[int, Field(ge=0, le=65535)] | None = None
    http_host: str = "127.0.0.1"
    http_token: SecretStr | None = None
    partitions: Annotated[int, Field(ge=1, le=1_000)] = Layout().partitions
    journal_partitions: Annotated[int, Field(ge=1, le=1_000)] = Layout().journal_partitions
    replication_factor: Annotated[int, Field(ge=1)] | None = None
    learn_every_ms: Annotated[int, Field(ge=0, le=60_000)] = 1_000
    broker_patched: bool = False
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    @classmethod
    def load(cls, file: Path | None = None, **flags: object) -> Config:
        """Flags that are `None` were not given."""
        if file is not None and not file.is_file():
            raise BadInput(f"the settings file {file} does not exist")

        class Layered(Config):
            @classmethod
            def settings_customise_sources(cls, settings_cls: Any, *_: Any, **sources: Any) -> Any:
                return sources["init_settings"], sources["env_settings"], TomlConfigSettingsSource(cls, file)

        try:
            given: dict[str, Any] = {name: value for name, value in flags.items() if value is not None}
            return Layered(**given)
        except ValidationError as error:
            causes = (f"{cause['loc'][0]}: {cause['msg']}" for cause in error.errors())
            raise BadInput(f"bad setting: {'; '.join(causes)}") from None
        except SettingsError as error:
            raise BadInput(f"bad setting: {error}") from None
        except (TOMLDecodeError, UnicodeDecodeError) as error:
            raise BadInput(f"the settings file {file} is not UTF-8 TOML: {error}") from None

    @property
    def roles(self) -> list[Role]:
        return [self.role] if isinstance(self.role, str) else list(dict.fromkeys(self.role))

    @property
    def layout(self) -> Layout:
        return Layout(self.partitions, self.journal_partitions, self.replication_factor)

    @property
    def shared(self) -> dict[str, object]:
        return self.model_dump(include=set(Settings.__struct_fields__), exclude_none=True)

    @field_validator("kafka")
    @classmethod
    def _dotted(cls, given: dict[str, Any]) -> dict[str, Any]:
        """TOML nests dotted names, and variables spell the dots as underscores."""
        flat: dict[str, Any] = {}
        for name, value in given.items():
            inner = cls._dotted(value) if isinstance(value, dict) else {"": value}
            for rest, leaf in inner.items():
                flat[f"{name}.{rest}".rstrip(".").replace("_", ".")] = leaf
        return flat
