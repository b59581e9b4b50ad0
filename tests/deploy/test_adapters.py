import pytest

from ayaserver import settings
from tests.deploy.chart import MODES, container, predictor, render, template


def adapters(**uris):
    return [{"name": name, "storageUri": uri} for name, uri in uris.items()]


def served(objects):
    return dict(settings.parse(container(objects)["args"], {})[1].lora_modules)


@pytest.mark.parametrize("mode", MODES)
def test_adapters_and_the_model_share_one_volume_of_a_claim(mode):
    given = adapters(a="pvc://models/lora/a", b="pvc://other", c="hf://org/c")
    objects = render(mode=mode, model={"storageUri": "pvc://models/aya"}, adapters=given)
    claims = {
        volume["name"]: volume["persistentVolumeClaim"]["claimName"]
        for volume in predictor(objects)["volumes"]
        if "persistentVolumeClaim" in volume
    }
    assert sorted(claims.values()) == ["models", "other"]
    mounted = {
        mount["mountPath"]: (claims[mount["name"]], mount.get("subPath"), mount["readOnly"])
        for mount in container(objects)["volumeMounts"]
        if mount["name"] in claims
    }
    paths = served(objects)
    assert paths["c"] == "org/c"
    assert mounted == {
        paths["a"]: ("models", "lora/a", True),
        paths["b"]: ("other", None, True),
        "/mnt/models": ("models", "aya", True),
    }


@pytest.mark.parametrize("revision", ["v1.0", "refs/pr/1"])
def test_an_adapter_is_pinned_to_a_revision(revision):
    assert served(render(adapters=adapters(a=f"hf://org/a:{revision}"))) == {
        "a": f"org/a@{revision}"
    }


def test_a_folder_inside_the_models_comes_with_it():
    objects = render(model={"storageUri": "s3://b/aya/"}, adapters=adapters(a="s3://b/aya/lora/a"))
    assert served(objects) == {"a": "/mnt/models/lora/a"}


def test_what_could_not_work_is_refused():
    given = adapters(taken="pvc://c/a", b="s3://elsewhere/b", c="pvc://c/../d")
    said = template(
        model={"name": "taken"}, adapters=given, extraArgs=["--lora-modules", "x=/x"]
    ).stderr
    for words in ('"taken" in adapters', "s3://elsewhere/b", "pvc://c/../d", "adapters is set too"):
        assert words in said
