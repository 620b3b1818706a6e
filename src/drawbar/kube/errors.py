"""Everything that the client raises. Each error's text is one line, fit to show to a user."""

import msgspec


class KubeError(Exception):
    """Any failure to get something done on a cluster."""

    # True when the answer to an attempt at this write was lost, so it may have taken effect.
    # An AlreadyExists with this set is most likely about the caller's own object.
    maybe_applied = False


class ConfigError(KubeError):
    """No cluster is configured, or its configuration or credentials cannot be used."""


class BadName(KubeError, ValueError):
    """A name or namespace that no object can have. Nothing was sent."""


class WriteRefused(KubeError):
    """For the `before_write` hook to raise."""


class TooLarge(KubeError):
    """The answer has more bytes than the request allowed."""


class Unreachable(KubeError):
    """No usable answer came: no connection, a broken one, or a time-out."""


class NotKubernetes(Unreachable):
    """Something else answered, such as a proxy with its log-in page."""

    def __init__(self, what: str, server: str = "the cluster") -> None:
        super().__init__(
            f"the answer from {server} is not one that a Kubernetes API server gives: {what}; "
            "check the server's address, and log in to any proxy or network in between"
        )
        self.what = what


class CannotConnect(Unreachable):
    """No connection could be made, so the attempt sent nothing."""


class BadCertificate(CannotConnect):
    """The server's certificate is not one that the configuration trusts."""


class Cause(msgspec.Struct, frozen=True):
    reason: str = ""
    message: str = ""
    field: str = ""


class ApiError(KubeError):
    """The API server's own refusal."""

    def __init__(
        self,
        code: int,
        reason: str,
        message: str,
        causes: tuple[Cause, ...] = (),
        retry_after: float | None = None,
    ) -> None:
        super().__init__(" ".join(message.split()))
        self.code = code
        self.reason = reason
        self.message = message
        self.causes = causes
        self.retry_after = retry_after


class BadRequest(ApiError):
    """400: also what an admission webhook's denial and logs of an unstarted container give."""


class Unauthorized(ApiError):
    """401, even with refreshed credentials."""


class Forbidden(ApiError):
    """403: RBAC, a quota or an admission rule."""


class NamespaceTerminating(Forbidden):
    """Nothing can be created, because the namespace is being deleted."""


class NotFound(ApiError):
    """404: the object, its namespace or its whole kind is not there."""


class Conflict(ApiError):
    """409: the resource version or UID that the write relied on is out of date."""


class AlreadyExists(ApiError):
    """409: the name is taken."""


class Gone(ApiError):
    """410: a resource version or continue token has expired."""


class Invalid(ApiError):
    """422: `causes` names the fields."""


class TooManyRequests(ApiError):
    """429, still, after waiting as asked several times."""


class ServerError(ApiError):
    """5xx, from the API server or from something in front of it."""


class _Details(msgspec.Struct, rename="camel"):
    causes: tuple[Cause, ...] | None = None
    retry_after_seconds: float | None = None


class _Status(msgspec.Struct):
    code: int = 0
    reason: str = ""
    message: str = ""
    details: _Details | None = None


_BY_CODE: dict[int, type[ApiError]] = {
    400: BadRequest,
    401: Unauthorized,
    403: Forbidden,
    404: NotFound,
    409: Conflict,
    410: Gone,
    422: Invalid,
    429: TooManyRequests,
}


def api_error(code: int | None, body: bytes, retry_after: str = "") -> ApiError:
    """The error for a response, or for a watch's ERROR event, whose code is in its body."""
    try:
        status = msgspec.json.decode(body, type=_Status)
    except (ValueError, msgspec.DecodeError):
        status = _Status()  # load balancers answer in HTML, and unknown paths in plain text
    code = code or status.code or 500
    details = status.details or _Details()
    causes = details.causes or ()
    kind = _BY_CODE.get(code, ServerError if code >= 500 else ApiError)
    if status.reason == "AlreadyExists":
        kind = AlreadyExists
    elif any(cause.reason == "NamespaceTerminating" for cause in causes):
        kind = NamespaceTerminating
    message = status.message or f"HTTP {code}: {body[:200].decode(errors='replace').strip()}"
    wait = float(retry_after) if retry_after.isdecimal() else details.retry_after_seconds
    return kind(code, status.reason, message.rstrip(": "), causes, wait)
