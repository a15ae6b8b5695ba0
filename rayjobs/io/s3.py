"""The S3 side of `storage`: one client, retries that outlast an outage, and errors in plain words."""

import errno
import io
import os
import random
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from threading import Lock
from typing import IO, Any, BinaryIO

import boto3
from botocore import UNSIGNED, exceptions
from botocore.config import Config

from rayjobs.errors import StorageError
from rayjobs.io.offline import forbid_metadata_probes
from rayjobs.io.storage import S3_SCHEME, Entry, known_to_work

OUTAGE_PATIENCE_S = 120.0
RANGE_BYTES = 2 << 20

_PASSING_CODES = {"SlowDown", "RequestTimeout", "Throttling", "ThrottlingException", "RequestLimitExceeded", "429"}
_CREDENTIAL_CODES = {"InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "InvalidToken", "InvalidTokenId"}
_BROKEN_CONNECTION = (exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.IncompleteReadError)

_client_lock = Lock()


def _settings() -> tuple[tuple[str, str], ...]:
    forbid_metadata_probes()
    return tuple(sorted((name, os.environ[name]) for name in os.environ if name.startswith("AWS_")))


@cache
def _connect(settings: tuple[tuple[str, str], ...]) -> Any:
    """A client for the AWS variables in `settings`. Without credentials it reads public buckets."""
    session = boto3.Session()
    config = Config(
        retries={"mode": "standard", "total_max_attempts": 1},  # `_call` retries, reading the body included.
        max_pool_connections=64,
        connect_timeout=5,
        read_timeout=30,
        signature_version=None if session.get_credentials() else UNSIGNED,
    )
    return session.client("s3", config=config)


def _client() -> Any:
    with _client_lock:
        try:
            return _connect(_settings())
        except (exceptions.BotoCoreError, ValueError) as error:
            raise StorageError(f"the AWS settings are not usable: {error}") from error


def _call[Answer](location: str, request: Callable[[Any, str, str], Answer]) -> Answer:
    """Run `request(client, bucket, key)`, waiting out throttling and outages."""
    bucket, _, key = location.removeprefix(S3_SCHEME).partition("/")
    client = _client()
    start = time.monotonic()
    pause_s = 0.1
    while True:
        try:
            answer = request(client, bucket, key)
        except exceptions.ClientError as error:
            known_to_work.set()
            code = error.response["Error"].get("Code", "")
            if error.response["ResponseMetadata"]["HTTPStatusCode"] not in (429, 500, 502, 503, 504) and (
                code not in _PASSING_CODES
            ):
                raise _refusal(location, bucket, code, error) from error
            cause = f"S3 keeps answering {code}"
        except _BROKEN_CONNECTION:
            cause = f"cannot reach S3 at {client.meta.endpoint_url.rpartition('@')[2]}"
        except exceptions.BotoCoreError as error:
            raise StorageError(f"{location}: {' '.join(str(error).split())}") from error
        else:
            known_to_work.set()
            return answer
        if time.monotonic() - start > (OUTAGE_PATIENCE_S if known_to_work.is_set() else 2):
            raise StorageError(f"{location}: {cause}")
        time.sleep(pause_s * random.uniform(0.5, 1))
        pause_s = min(2 * pause_s, 5)


def _refusal(location: str, bucket: str, code: str, error: exceptions.ClientError) -> Exception:
    if code in ("NoSuchKey", "404"):
        return FileNotFoundError(errno.ENOENT, "No such object", location)
    if code in ("AccessDenied", "403"):
        anonymous = _client().meta.config.signature_version is UNSIGNED
        cause = "Access denied, and no AWS credentials were found" if anonymous else "Access denied"
        return PermissionError(errno.EACCES, cause, location)
    if code == "InvalidObjectState":
        return OSError(errno.ENODATA, "The object is archived: restore it first", location)
    if code in ("PreconditionFailed", "InvalidRange"):
        return OSError(errno.ESTALE, "The object was replaced while it was being read", location)
    if code == "NoSuchBucket":
        return StorageError(f"{location}: there is no bucket named {bucket}")
    if code in _CREDENTIAL_CODES:
        return StorageError(f"{location}: S3 rejected the AWS credentials ({code})")
    return StorageError(f"{location}: S3 answered {code}: {error.response['Error'].get('Message', '')}")


def read_bytes(location: str) -> bytes:
    return _call(location, lambda client, bucket, key: client.get_object(Bucket=bucket, Key=key)["Body"].read())


def write_file(location: str, content: IO[bytes]) -> None:
    def put(client: Any, bucket: str, key: str) -> None:
        content.seek(0)  # An earlier try may have read it.
        client.put_object(Bucket=bucket, Key=key, Body=content)

    _call(location, put)


def delete(location: str) -> None:
    _call(location, lambda client, bucket, key: client.delete_object(Bucket=bucket, Key=key))


def stat(location: str) -> Entry | None:
    def head(client: Any, bucket: str, key: str) -> Entry | None:
        if not key:
            return None
        found = client.head_object(Bucket=bucket, Key=key)
        return Entry(location, found["ContentLength"], found["ETag"].strip('"'))

    try:
        return _call(location, head)
    except FileNotFoundError:
        return None
    except PermissionError:
        # An answer to HEAD has no body, so wrong keys look like a forbidden object. A listing tells them apart.
        for prefix in (location, location + "/"):  # A policy may allow listing only inside a folder.
            with suppress(PermissionError):
                return next((entry for entry in _page(prefix, MaxKeys=1)[0] if entry.location == location), None)
        raise


def _page(prefix: str, **paging: Any) -> tuple[list[Entry], str | None]:
    page = _call(prefix, lambda client, bucket, key: client.list_objects_v2(Bucket=bucket, Prefix=key, **paging))
    entries = [
        Entry(f"{S3_SCHEME}{page['Name']}/{found['Key']}", found["Size"], found["ETag"].strip('"'))
        for found in page.get("Contents", [])
        if not found["Key"].endswith("/")  # Consoles store an empty object to stand for a folder.
    ]
    return entries, page.get("NextContinuationToken")


def list_prefix(prefix: str) -> Iterator[Entry]:
    """Stream the objects whose URIs start with `prefix`, a page at a time."""
    entries, token = _page(prefix)
    yield from entries
    while token:
        entries, token = _page(prefix, ContinuationToken=token)
        yield from entries


class _RangeReader(io.RawIOBase):
    def __init__(self, entry: Entry) -> None:
        self._entry = entry
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._entry.size)[whence]
        return self._position

    def readall(self) -> bytes:
        return self._fetch(self._entry.size)

    def readinto(self, buffer: Any) -> int:
        data = self._fetch(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def _fetch(self, length: int) -> bytes:
        end = min(self._position + length, self._entry.size)
        if end <= self._position:
            return b""
        wanted = {"Range": f"bytes={self._position}-{end - 1}", "IfMatch": f'"{self._entry.version}"'}
        data = _call(
            self._entry.location,
            lambda client, bucket, key: client.get_object(Bucket=bucket, Key=key, **wanted)["Body"].read(),
        )
        self._position += len(data)
        return data


def open_file(location: str) -> BinaryIO:
    entry = stat(location)
    if entry is None:
        raise FileNotFoundError(errno.ENOENT, "No such object", location)
    return io.BufferedReader(_RangeReader(entry), RANGE_BYTES)


def arrow_filesystem() -> Any:
    """Arrow's client for the same endpoint. It finds credentials by itself, so none travel when it is pickled."""
    from pyarrow.fs import AwsStandardS3RetryStrategy, S3FileSystem

    meta = _client().meta
    return S3FileSystem(
        region="us-east-1" if meta.region_name == "aws-global" else meta.region_name,
        endpoint_override=None if meta.endpoint_url.endswith(".amazonaws.com") else meta.endpoint_url,
        retry_strategy=AwsStandardS3RetryStrategy(max_attempts=10),
    )
