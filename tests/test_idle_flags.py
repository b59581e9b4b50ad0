import pytest

from ayaserver.commands.serve import idle_flags
from ayaserver.settings import Settings

HOSTS = {"allowed_hosts": ("aya.example.org",)}


@pytest.mark.parametrize(
    ("flags", "loopback_only", "named"),
    [
        ({}, False, []),
        (HOSTS, True, []),
        (HOSTS, False, ["allowed_hosts"]),
        (HOSTS | {"api_keys_file": "keys"}, True, ["allowed_hosts"]),
        ({"enable_ssl_refresh": True}, True, ["enable_ssl_refresh"]),
        ({"enable_ssl_refresh": True, "ssl_certfile": "tls.crt"}, True, []),
        ({"grpc_port": 9000}, True, ["grpc_port"]),
        ({"grpc_port": 9000, "enable_grpc": True}, True, []),
    ],
)
def test_a_flag_that_needs_another_is_named(flags, loopback_only, named):
    assert [name for name, _ in idle_flags(Settings(**flags), loopback_only)] == named
