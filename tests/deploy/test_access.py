"""Who can reach a release, and who gets its keys."""

import pytest

from tests.deploy.chart import KEYED, LLM, MODES, SMALL, render, service, template

LABELS = {
    "Standard": "networking.kserve.io/visibility",
    "Knative": "networking.knative.dev/visibility",
}


def is_published(mode, **values):
    item = service(render(mode=mode, **values))
    if mode == LLM:
        return "router" in item["spec"]
    return item["metadata"]["labels"].get(LABELS[mode]) != "cluster-local"


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({}, False),
        ({"public": True}, True),
        ({"server": KEYED}, True),
        ({"server": {"apiKeysSecret": {"name": "teams"}}}, True),
        ({"server": KEYED, "public": False}, False),
        ({"server": KEYED, "labels": {LABELS["Standard"]: "cluster-local"}}, False),
    ],
)
def test_only_a_key_or_public_publishes_a_model(mode, values, expected):
    assert is_published(mode, **values) == expected


def test_a_key_that_is_given_in_place_of_a_secret_is_not_repeated():
    refusal = template(SMALL, "--set=server.apiKeySecret.key=sk-4f1c9a77").stderr
    assert "Put the API key in a Secret" in refusal
    assert "4f1c9a77" not in refusal


def test_the_pod_monitor_sends_only_the_key_that_it_is_given():
    def endpoint(**values):
        objects = render(server=KEYED, monitoring={"podMonitor": {"enabled": True} | values})
        return objects["PodMonitor"]["spec"]["podMetricsEndpoints"][0]

    assert "authorization" not in endpoint()
    secret = {"name": "teams", "key": "scraper"}
    assert endpoint(apiKeySecret=secret)["authorization"] == {
        "type": "Bearer",
        "credentials": secret,
    }
