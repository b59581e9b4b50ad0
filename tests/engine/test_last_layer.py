from ayaserver.contract import Sampling
from tests.support.checkpoints import reference_logprobs
from tests.support.engine import errors_against, generate, make_engine, random_prompt


def test_only_sampled_and_scored_tokens_pass_through_the_last_layer(tiny):
    engine, sizes = make_engine(tiny("llama"), enforce_eager=True), []
    last = engine.runner.decoder.layers[-1]
    last.mlp = lambda x, batch, mlp=last.mlp: sizes.append(len(x)) or mlp(x, batch)
    plain, scored = (Sampling(max_tokens=1, logprobs=2, prompt_logprobs=n) for n in (None, 2))
    jobs = (random_prompt(70), plain), (random_prompt(9, 1), scored), (random_prompt(30, 2), plain)
    for result in generate(engine, *jobs):
        expected = reference_logprobs(tiny("llama"), result.prompt + result.tokens)
        assert errors_against(expected, result).max() < 1e-4
    assert sizes == [1 + 9 + 1]
