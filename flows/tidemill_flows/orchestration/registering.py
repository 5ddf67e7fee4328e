"""A form as a deployment on the server, without undoing what was saved there: schedules, defaults, tags, a pause."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any
from uuid import UUID

from prefect import Flow, State
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentUpdate
from prefect.client.schemas.responses import DeploymentResponse
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound

from tidemill_flows.orchestration.artifacts import link_to_live

_LINK = re.compile(r"\s*\[What is live now\]\([^)]*\)")


class FormFlow(Flow[..., Any]):
    """A runner deploys each flow that it is given, with Prefect's defaults. This one it only learns the ID of."""

    def __init__(self, form: Callable[..., State[None]]) -> None:
        summary = (form.__doc__ or "").partition("\n")[0]
        super().__init__(form, name=form.__name__, description=summary, persist_result=False, retries=0)

    def register(self, client: SyncPrefectClient, name: str, live_page: UUID) -> DeploymentResponse:
        """Make the deployment, or bring its form and its link to the page of what is live up to date."""
        schema, link = self._schema(), link_to_live(live_page)
        try:
            saved = client.read_deployment_by_name(f"{self.name}/{name}")
            self._deployment = saved.id
        except ObjectNotFound:
            self._deployment = client.create_deployment(
                client.create_flow(self),
                name,
                description=f"{self.description}\n\n{link}",
                entrypoint=f"{self.fn.__module__}.{self.name}",
                parameter_openapi_schema=schema,
                enforce_parameter_schema=True,
            )
        else:
            text = saved.description or ""
            # Any update drops the coming ticks, and the next could be due before the server lists them again.
            if saved.parameter_openapi_schema == schema and link in text:
                return saved
            text = f"{_LINK.sub('', text)}\n\n{link}"
            client.update_deployment(
                saved.id, DeploymentUpdate(parameter_openapi_schema=schema, description=text)
            )
        return client.read_deployment(self._deployment)

    async def ato_deployment(self, name: str, *_: Any, **__: Any) -> RunnerDeployment:
        return _Registered(name=name, id=self._deployment)

    def _schema(self) -> dict[str, Any]:
        """Prefect's has null defaults, with which the server refuses an empty field."""
        schema = self.parameters.model_dump_for_openapi()
        schema["properties"] = {
            name: {key: value for key, value in field.items() if value is not None}
            | {"title": name.replace("_", " ").capitalize()}
            for name, field in schema["properties"].items()
        }
        return schema


class _Registered(RunnerDeployment):
    id: UUID

    async def aapply(self, *_: Any, **__: Any) -> UUID:
        return self.id
