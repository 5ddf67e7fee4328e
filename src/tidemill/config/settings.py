"""A whole config: its tables, and the keys above them."""

from typing import Any

from pydantic import Field

from tidemill.config.cluster import ClusterConfig
from tidemill.config.data import DataConfig
from tidemill.config.gate import GateConfig
from tidemill.config.locations import public
from tidemill.config.model import ModelConfig
from tidemill.config.section import Section
from tidemill.config.training import RetrainConfig, TrainingConfig


class Config(Section):
    name: str = Field(
        min_length=1, description="Names the deployments and reports. Left out, the file's name."
    )
    store: str = Field(min_length=1, description="A folder or a bucket's URL. Left out, `<name>.store`.")
    seed: int = Field(0, ge=0, description="Decides the first weights, the row order and the dropout masks.")
    data: DataConfig
    model: ModelConfig = Field(default_factory=ModelConfig)
    training: TrainingConfig = Field(default_factory=TrainingConfig)
    retrain: RetrainConfig = Field(default_factory=RetrainConfig)
    gate: GateConfig = Field(default_factory=GateConfig)
    cluster: ClusterConfig = Field(default_factory=ClusterConfig)

    def for_the_record(self) -> dict[str, Any]:
        """The settings that were given, without the secrets that a URL may hold."""
        record = self.model_dump(mode="json", exclude_unset=True)
        for key in record["data"].keys() & {"train", "test"}:
            record["data"][key] = [public(location) for location in record["data"][key]]
        return record
