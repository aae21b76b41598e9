"""A number that carries its bounds."""

from pydantic import BaseModel, ConfigDict


class Estimate(BaseModel):
    """A value and its 95% interval."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.2f} [{self.low:.2f}, {self.high:.2f}]"
