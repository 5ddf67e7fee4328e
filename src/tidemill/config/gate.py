"""The [gate] table: what a candidate and a delivery must pass."""

from typing import Literal

from pydantic import Field

from tidemill.config.section import Section

Metric = Literal["log_loss", "auc", "average_precision", "accuracy", "rmse", "mae"]


class GateConfig(Section):
    metric: Metric | None = Field(
        None, description="The one score that a candidate is judged by. Left out, the gate weighs several."
    )
    follow_after: int = Field(
        2,
        ge=0,
        description="Runs that hold files for the same change with none learned in between, after which "
        "it counts as real, unless it is plainly a broken export. With 0, it takes `tidemill retry`.",
    )
