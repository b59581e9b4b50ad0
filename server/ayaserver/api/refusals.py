"""Refusals that readers and `prepare/` word alike."""

from ayaserver.errors import RequestError


def unsupported(field: str, instead: str) -> RequestError:
    message = f"'{field}' is not supported here. {instead}"
    return RequestError(message, param=field, code="unsupported_parameter")


def invalid(field: str, problem: str, code: str = "invalid_value") -> RequestError:
    return RequestError(f"Invalid '{field}': {problem.rstrip('.')}.", param=field, code=code)


def invalid_schema(field: str, problem: str) -> RequestError:
    return invalid(field, problem, "invalid_schema")
