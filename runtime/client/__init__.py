"""The client, and the errors that arise on its side."""

from .changes import Change
from .client import Client
from .errors import (
    ConnectError,
    HttpError,
    InvalidResponseError,
    LimitError,
    NegotiationError,
    OutcomeUnknownError,
    RequestTimeoutError,
    TaskCancelledError,
)
from .subscriptions import Subscription
from .tasks import Task, TaskStatus

__all__ = [
    "Change",
    "Client",
    "ConnectError",
    "HttpError",
    "InvalidResponseError",
    "LimitError",
    "NegotiationError",
    "OutcomeUnknownError",
    "RequestTimeoutError",
    "Subscription",
    "Task",
    "TaskCancelledError",
    "TaskStatus",
]
