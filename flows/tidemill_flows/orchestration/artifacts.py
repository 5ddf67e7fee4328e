"""The artifacts of one config. The UI lists those of one key together, run after run."""

from __future__ import annotations

import hashlib
import re
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import ArtifactCreate, ArtifactUpdate
from prefect.client.schemas.filters import ArtifactFilter
from prefect.client.schemas.objects import Artifact
from prefect.client.schemas.sorting import ArtifactSort

from tidemill.versions.ledger import Ledger


@dataclass(frozen=True)
class Artifacts:
    """New ones belong to the flow run `run`, if there is one."""

    client: SyncPrefectClient
    name: str
    run: UUID | None = None

    def create(self, kind: str, data: Any, description: str | None, form: str = "markdown") -> UUID:
        artifact = ArtifactCreate(
            key=self._key(kind), type=form, data=data, description=description, flow_run_id=self.run
        )
        return self.client.create_artifact(artifact).id

    def update(self, artifact: UUID, data: Any, description: str) -> None:
        self.client.update_artifact(artifact, ArtifactUpdate(data=data, description=description))

    def newest(self, kind: str) -> Artifact | None:
        wanted = ArtifactFilter.model_validate({"key": {"any_": [self._key(kind)]}})
        found = self.client.read_artifacts(artifact_filter=wanted, sort=ArtifactSort.CREATED_DESC, limit=1)
        return found[0] if found else None

    def add_report(self, ledger: Ledger, version: int) -> None:
        from tidemill_flows.report.rendering import as_artifact

        live = self.newest("live")
        link = f"{link_to_live(live.id)}\n\n" if live else ""
        self.create("report", link + as_artifact(ledger, version), f"Version {version}")

    def reported_version(self) -> int | None:
        """The version of the newest report."""
        report = self.newest("report")
        match = report and re.fullmatch(r"Version (\d+)", report.description or "")
        return int(match[1]) if match else None

    def _key(self, kind: str) -> str:
        key = re.sub(r"[^a-z0-9]+", "-", f"{kind} {self.name}".lower()).strip("-")
        # Two names may have one key, and only this kind is rewritten in place.
        if kind == "live" and key != f"live-{self.name}":
            return f"{key}-{hashlib.sha256(self.name.encode()).hexdigest()[:6]}"
        return key


def path_of(artifact: UUID) -> str:
    """Its page, without a host, so that a link also works through a tunnel."""
    return f"/artifacts/artifact/{artifact}"


def link_to_live(artifact: UUID) -> str:
    return f"[What is live now]({path_of(artifact)})"
