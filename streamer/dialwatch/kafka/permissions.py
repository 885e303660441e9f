"""Getting in: tokens to sign in with, and naming the permissions that are missing.

Kafka's own refusals name neither the resource nor the operation.
"""

from __future__ import annotations

import pkgutil
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from confluent_kafka import KafkaError, KafkaException, TopicCollection
from confluent_kafka.admin import AclOperation, AdminClient

from dialwatch.errors import UserError

LONGEST_LIFE_SECONDS = 10 * 365 * 86400  # an expiry in milliseconds lies far beyond this


class Forbidden(UserError):
    """Each of `missing` is an operation and a resource, such as "read on topic calls"."""

    def __init__(self, missing: Iterable[str]) -> None:
        self.missing = list(missing)
        super().__init__(f"Kafka refuses, for lack of permission: {'; '.join(self.missing)}")


def describes_topics(admin: AdminClient, seconds: float) -> bool:
    """The demo's embedded cluster names no controller, so a question about its topics would only time out."""
    metadata = admin.list_topics(timeout=seconds)
    return metadata.controller_id in metadata.brokers


def lacking(admin: AdminClient, wanted: Mapping[str, set[str]], seconds: float) -> list[str]:
    """Which of the operations that are wanted, by topic, this client may not do.

    Nothing is said to be lacking where the broker cannot tell, as of a topic that has yet to be made.
    """
    try:
        if not wanted or not describes_topics(admin, seconds):
            return []
    except KafkaException:
        return []
    topics = TopicCollection(list(wanted))
    answers = admin.describe_topics(topics, include_authorized_operations=True, request_timeout=seconds)
    missing = []
    for topic, operations in wanted.items():
        try:
            listed = answers[topic].result().authorized_operations
        except KafkaException as error:
            if error.args[0].code() != KafkaError.TOPIC_AUTHORIZATION_FAILED:
                continue
            permitted = set()
        else:
            if not listed or AclOperation.ALL in listed:
                continue
            permitted = {operation.name.lower() for operation in listed}
        missing += [f"{operation} on topic {topic}" for operation in sorted(operations - permitted)]
    return missing


def named(error: KafkaError, operation: str, topic: str | None) -> KafkaError:
    """The error of a read or a write, in our words if a permission on the topic was missing."""
    if error.code() != KafkaError.TOPIC_AUTHORIZATION_FAILED or not topic:
        return error
    return KafkaError(error.code(), f"permission is missing: {operation} on topic {topic}")


@contextmanager
def reading_as(group: str) -> Iterator[None]:
    """Around the life of a group's member, whose right to join cannot be asked for beforehand."""
    try:
        yield
    except KafkaException as error:
        if error.args[0].code() == KafkaError.GROUP_AUTHORIZATION_FAILED:
            raise Forbidden([f"read on group {group}"]) from None
        raise


class NoToken(UserError):
    """The function failed, perhaps only for now."""


class Tokens:
    """librdkafka's `oauth_cb`, over the operator's own function, as Amazon MSK's IAM needs.

    A worker makes many short-lived clients, so they share a token for half its life.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        try:
            self._fetch = pkgutil.resolve_name(name)
        except (ImportError, AttributeError, ValueError) as error:
            raise UserError(f"oauth_callback: cannot import {name}: {error}") from None
        self._lock = threading.Lock()
        self._token = ""
        self._expires = 0.0
        self._renew_at = 0.0

    def __call__(self, _config: object = None) -> tuple[str, float]:
        with self._lock:
            if time.time() >= self._renew_at:
                try:
                    self._renew()
                except NoToken:
                    if time.time() >= self._expires:
                        raise
            return self._token, self._expires

    def _renew(self) -> None:
        try:
            answer = self._fetch()
        except Exception as error:  # its text may hold a secret, so only its kind is told
            raise NoToken(f"oauth_callback {self._name} raised {type(error).__name__}") from None
        now = time.time()
        match answer:
            case (str(token), int(expires) | float(expires)) if token and now < expires < now + LONGEST_LIFE_SECONDS:
                self._token = token
                self._expires = float(expires)
                self._renew_at = (now + expires) / 2
            case _:
                raise UserError(
                    f"oauth_callback {self._name} must return a token and when it expires, in seconds since 1970"
                )
