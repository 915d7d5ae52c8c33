"""What `[tool.tfmemlint]` and `tfmemlint.toml` may hold."""

from pydantic import BaseModel, ConfigDict, PositiveInt

from tfmemlint.findings import Severity


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, alias_generator=lambda name: name.replace("_", "-"))


class Settings(Table):
    select: tuple[str, ...] | None = None
    ignore: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    fail_on: Severity = "warning"
    gpus: PositiveInt | None = None
    tensorflow: str | None = None
