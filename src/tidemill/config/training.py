"""The [training] and [retrain] tables: how a net is trained, and when and on what it is trained again."""

from __future__ import annotations

from typing import Literal, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import Field, PositiveFloat, field_validator, model_validator

from tidemill.config.section import Section

MOST_SHARDS = 4096


class Window(Section):
    rows: int = Field(gt=0, description="Rows in the window, which is the batch.")
    stride: int = Field(gt=0, description="Rows that the window moves on by.")
    iterations: int = Field(1, gt=0, description="Steps taken on each window.")


class TrainingConfig(Section):
    epochs: int | None = Field(
        None, gt=0, description="Passes over the new rows. Left out, Tidemill decides when to stop."
    )
    batch_size: int | None = Field(None, gt=0, description="Rows in a step. Left out, it follows the data.")
    learning_rate: float | None = Field(
        None, gt=0, description="The rate at its peak. Left out, it follows the net and the optimiser."
    )
    schedule: Literal["cosine", "linear", "constant"] = Field(
        "cosine", description="How the rate falls over `epochs`."
    )
    warmup_steps: int = Field(0, ge=0, description="Steps over which the rate rises to its peak.")
    shuffle: bool = Field(True, description="Whether each epoch takes the rows in a new order.")
    optimiser: Literal["sgd", "momentum", "nesterov", "adam", "adamw"] = Field(
        "momentum", description="The update rule. The default nets choose their own."
    )
    momentum: float = Field(0.9, ge=0, lt=1, description="The share of the velocity that a step keeps.")
    l2: float = Field(0.0, ge=0, description="The factor of the L2 penalty on weights; biases are free.")
    weight_decay: float | None = Field(
        None,
        ge=0,
        description='The share of each weight, times the rate, that a step of "adamw" takes off. Left out, 0.01.',
    )
    clip_norm: float | None = Field(
        None, gt=0, description="The longest gradient allowed. It is set for you if `learning_rate` is not."
    )
    class_weights: Literal["balanced"] | dict[str, PositiveFloat] | None = Field(
        None, description='Each class\'s weight in the loss, or "balanced" for the inverse of its share.'
    )
    label_smoothing: float = Field(
        0.0, ge=0, lt=1, description="The share of each label that training spreads evenly over the classes."
    )
    shift: int | None = Field(
        None,
        ge=0,
        description="The most pixels that an image is moved by. Left out, only the default net moves it.",
    )
    mirror: bool | None = Field(
        None,
        description="Whether images are mirrored at random. Left out, the default net does if that is safe.",
    )
    average: float | None = Field(
        None,
        ge=0.02,
        le=1,
        description="Score and keep a running average of the weights, over about this share of the steps.",
    )
    shards: int | None = Field(
        None,
        gt=0,
        le=MOST_SHARDS,
        description="Parts of a batch, and so the most workers that can compute. Left out, it follows the cost.",
    )
    local_steps: int = Field(1, gt=0, description="Steps that each shard takes alone between exchanges.")
    block_momentum: float | None = Field(
        None, ge=0, lt=1, description="Momentum across rounds of local steps. Left out, it follows `shards`."
    )
    window: Window | None = Field(None, description="Slide a window over the rows instead of taking batches.")

    @model_validator(mode="after")
    def _agrees_with_itself(self) -> Self:
        if self.local_steps > 1 and self.shards is None:
            raise ValueError(
                "local_steps needs `shards`, the number of replicas, since it changes the result"
            )
        if self.weight_decay is not None and self.optimiser != "adamw":
            raise ValueError(f'`weight_decay` goes with optimiser = "adamw"; for {self.optimiser}, set `l2`')
        if self.window and self.local_steps > 1:
            raise ValueError("`window` and `local_steps` don't go together; remove one")
        if self.window and self.batch_size:
            raise ValueError("the window is the batch; remove `batch_size` or `window`")
        return self


class RetrainConfig(Section):
    replay: float | None = Field(None, ge=0, description="Old rows per new row, drawn afresh each epoch.")
    settle_seconds: float = Field(
        2.0, ge=0, description="How long a file must stay unchanged before it is read."
    )
    cron: str | None = Field(None, description="When `tidemill up` starts `train`, as a cron expression.")
    timezone: str = Field("UTC", description="The time zone of `cron`, such as Europe/Paris.")

    @field_validator("timezone")
    @classmethod
    def _is_a_zone(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except (ZoneInfoNotFoundError, OSError, ValueError):
            raise ValueError("this is not a time zone; use a name such as Europe/Paris") from None
        return name
