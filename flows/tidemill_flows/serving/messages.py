"""The JSON of `/predict`: reading a request, writing its answer, and describing both for OpenAPI."""

from typing import Any

from fastapi import HTTPException, Request
from pydantic_core import from_json, to_json

from tidemill.errors import InputError
from tidemill.versions.model import Model

MOST_ROWS = 10_000
"""A short row can stand for many inputs, so the size of a body doesn't bound the work."""
_SMALL_TABLE = 1_000_000
_SHAPE = 'Send {"rows": [{"COLUMN": VALUE, ...}, ...]}.'
_VALUES = {
    "number": {"type": ["number", "null"]},
    "date": {"type": ["string", "null"], "examples": ["2026-01-31T12:00:00Z"]},
    "category": {"type": ["string", "number", "boolean", "null"]},
}


async def read_body(request: Request, most_bytes: int) -> bytearray:
    """A body that is too large is refused before it is read, or if it doesn't say its length, once that shows."""
    body, length = bytearray(), int(request.headers.get("content-length", 0))
    while length <= most_bytes:
        message = await request.receive()
        body += message.get("body", b"")
        length = len(body)
        if length <= most_bytes and not message.get("more_body"):
            return body
    raise HTTPException(413, f"The body is over {most_bytes:,} bytes. Send fewer rows, or raise --max-body.")


def answer(model: Model, body: bytearray) -> tuple[bytes, int]:
    """The JSON, and the number of rows."""
    rows = _rows(body)
    if len(rows) > 1 and isinstance(rows[0], dict) and not model.schema.columns.sparse:
        _check_names(rows, len(body))
    content: dict[str, Any] = {"version": model.version, "predictions": []}
    if model.schema.classes:
        content |= {"probabilities": [], "classes": model.classes.tolist()}
    try:
        for name, values in model.answer(rows).items() if rows else ():
            content["predictions" if name == "prediction" else name] = values.tolist()
    except InputError as error:
        raise HTTPException(422, str(error)) from None
    return to_json(content, inf_nan_mode="null"), len(rows)


def _rows(body: bytearray) -> list[Any]:
    try:
        content = from_json(body)
    except ValueError as error:
        raise HTTPException(400, f"The body is not JSON: {error}. {_SHAPE}") from None
    if not isinstance(content, dict) or not isinstance(rows := content.get("rows"), list):
        raise HTTPException(422, f"The body has no list of rows. {_SHAPE}")
    if len(rows) > MOST_ROWS:
        raise HTTPException(413, f"The body has {len(rows):,} rows. Send at most {MOST_ROWS:,} at a time.")
    for place, row in enumerate(rows):
        if not isinstance(row, dict | list) or type(row) is not type(rows[0]):
            raise HTTPException(422, f"Row {place}: all rows must be objects, or else all lists. {_SHAPE}")
    return rows


def _check_names(rows: list[dict[str, Any]], size: int) -> None:
    """Records become a table with a column for each name, which must not be far larger than the body."""
    if len(rows) * (names := len(set().union(*rows))) > max(size, _SMALL_TABLE):
        raise HTTPException(
            422, f"The rows have {names:,} different names between them. Give each the same columns."
        )


def described(model: Model | None) -> dict[str, Any]:
    """The members of OpenAPI's operation, with the columns that this version takes."""
    row: dict[str, Any] = {"type": ["object", "array"]}
    if model and (columns := model.schema.columns).named and not (columns.shape or columns.sparse):
        used = columns.of_kind("number", "date", "category")
        row = _object({columns.names[each]: _VALUES[columns.kinds[each]] for each in used})
    results = {"version": {"type": "integer"}, "predictions": _array({})}
    if model and model.schema.classes:
        results["probabilities"] = _array(_array({"type": "number"}))
        results["classes"] = _array({"enum": model.classes.tolist()})
    refusal = _content(_object({"detail": {"type": "string"}}))
    reasons = {
        "400": "The body is not JSON",
        "401": "The token is missing or wrong",
        "413": "The body is too large",
        "422": "A row is bad",
        "503": "No version is live yet",
    }
    return {
        "requestBody": {
            "required": True,
            **_content(_object({"rows": _array(row) | {"maxItems": MOST_ROWS}})),
        },
        "responses": {
            "200": {"description": "One version's answer for each row", **_content(_object(results))},
            **{status: {"description": reason, **refusal} for status, reason in reasons.items()},
        },
    }


def _object(members: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": members, "required": list(members)}


def _array(items: dict[str, Any]) -> dict[str, Any]:
    return {"type": "array", "items": items}


def _content(schema: dict[str, Any]) -> dict[str, Any]:
    return {"content": {"application/json": {"schema": schema}}}
