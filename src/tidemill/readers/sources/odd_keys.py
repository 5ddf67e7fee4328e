"""Keys on S3 that are no paths, such as `in//a.csv`. obstore can neither name nor list them, so botocore does."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from tidemill.errors import PassingError
from tidemill.readers.sources.remote import Description, changed
from tidemill.store.bucket import RETRIES, SILENCE_SECONDS, BucketError, cloud_settings


def is_s3(url: str) -> bool:
    return url.startswith(("s3://", "s3a://"))


def is_odd(url: str) -> bool:
    return is_s3(url) and bool(re.search(r"//|/\.\.?(/|$)|[\x00-\x1f\x7f]", url.partition("://")[2]))


def describe(url: str) -> Description:
    with _s3(url) as (client, bucket, key):
        found = client.head_object(Bucket=bucket, Key=key)
    return Description(found["ContentLength"], found["LastModified"].timestamp(), found.get("ETag", "*"))


def read(url: str, fingerprint: str, start: int, stop: int) -> bytes:
    def attempt() -> bytes:
        with _s3(url) as (client, bucket, key):
            found = client.get_object(
                Bucket=bucket, Key=key, Range=f"bytes={start}-{stop - 1}", IfMatch=fingerprint
            )
            return bytes(found["Body"].read())

    try:
        return attempt()
    except PassingError:
        # botocore repeats a request, but not one whose answer breaks off.
        return attempt()


def listed(folder: str) -> dict[str, Description]:
    """By their keys below the folder."""
    with _s3(folder) as (client, bucket, key):
        prefix = key and f"{key}/"
        pages = client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
        return {
            each["Key"][len(prefix) :]: Description(
                each["Size"], each["LastModified"].timestamp(), each.get("ETag", "*")
            )
            for page in pages
            for each in page.get("Contents", ())
        }


@contextmanager
def _s3(url: str) -> Iterator[tuple[Any, str, str]]:
    from botocore.exceptions import BotoCoreError, ClientError

    bucket, _, key = url.partition("://")[2].partition("/")
    try:
        yield _client(tuple(cloud_settings(url).items())), bucket, key
    except ClientError as error:
        status = error.response["ResponseMetadata"]["HTTPStatusCode"]
        if status == 404:
            raise FileNotFoundError(url) from None
        if status == 412:
            raise changed(url) from None
        raise (BucketError if status in (401, 403) else PassingError)(
            f"Could not read {url}: {error}"
        ) from error
    except BotoCoreError as error:
        raise PassingError(f"Could not read {url}: {error}") from error


@lru_cache(maxsize=2)
def _client(settings: tuple[tuple[str, str], ...]) -> Any:
    """botocore finds the credentials and the region by itself, but not the settings that are obstore's own."""
    from botocore import UNSIGNED, config, session

    given = dict(settings)
    options = config.Config(
        read_timeout=SILENCE_SECONDS,
        retries={"mode": "standard", "max_attempts": RETRIES},
        signature_version=UNSIGNED if given.get("skip_signature", "").lower() in ("true", "1") else None,
    )
    return session.get_session().create_client(
        "s3", given.get("region"), endpoint_url=given.get("endpoint"), config=options
    )
