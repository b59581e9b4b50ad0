from ayaserver.planning.speculation import state_bytes
from tests.support.engine import make_engine
from tests.support.planning import plan_for


def test_the_plan_counts_what_speculation_keeps(tiny):
    flags = {"max_num_seqs": 16, "max_model_len": 512}
    on, off = (plan_for(tiny(), speculation=setting, **flags) for setting in ("16", "off"))
    planned = on.devices[0].activations_bytes - off.devices[0].activations_bytes
    kept = make_engine(tiny(), speculation="16", **flags).speculator._drafter.state
    assert planned == state_bytes(16, 512) == kept.texts.nbytes + kept.recycled.nbytes
