"""On a CPU, vLLM never overlaps steps. Here its real scheduler does, for a made-up model."""

import time
from contextlib import contextmanager

import numpy as np
import psutil
import torch

EOS = 2


def one_layer():
    from vllm.v1 import kv_cache_interface as cache
    from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager

    sizes = {"block_size": 32, "num_kv_heads": 1, "head_size": 1, "dtype": torch.float32}
    if hasattr(cache, "FullAttentionSpec"):  # before 0.36
        return cache.KVCacheGroupSpec(["layer"], cache.FullAttentionSpec(**sizes))
    layer = FullAttentionManager.layer_config(cache.AttentionSpec(**sizes))
    return cache.KVCacheGroup.from_layers({"layer": layer})


class Engine:
    """The order of `EngineCore.step_with_batch_queue`. It samples the highest allowed token."""

    def __init__(self, folder, blocks=100, **options):
        from vllm import EngineArgs
        from vllm.v1.kv_cache_interface import KVCacheConfig
        from vllm.v1.structured_output import StructuredOutputManager

        from ayaserver.backends.vllm.scheduler import make_scheduler

        options |= {"enable_prefix_caching": False, "enforce_eager": True, "block_size": 32}
        config = EngineArgs(str(folder), dtype="float32", **options).create_engine_config()
        config.scheduler_config.async_scheduling = True
        config.cache_config.num_gpu_blocks = blocks
        self.scheduler = make_scheduler(
            vllm_config=config,
            kv_cache_config=KVCacheConfig(blocks, [], [one_layer()]),
            structured_output_manager=StructuredOutputManager(config),
            block_size=32,
        )
        self.overflowing = set()
        self.tokens, self.endings, self._under_way = {}, {}, None

    def add(self, name, grammar=None, prompt=(1, 9), priority=0, key="", **sampling):
        from vllm import SamplingParams
        from vllm.sampling_params import StructuredOutputsParams
        from vllm.v1.request import Request

        params = SamplingParams(
            max_tokens=30,
            stop_token_ids=[EOS],
            structured_outputs=grammar and StructuredOutputsParams(regex="a"),
            extra_args={"grammar": (grammar, False), "owner": {"key": key}},
            **sampling,
        )
        self.tokens[name] = []
        self.scheduler.add_request(Request(name, list(prompt), params, None, priority=priority))

    def step(self):
        from vllm.v1.outputs import ModelRunnerOutput

        step = self.scheduler.schedule()
        if self._under_way:
            for outputs in self.scheduler.update_from_output(*self._under_way).values():
                for output in outputs.outputs:
                    self.tokens[output.request_id] += output.new_token_ids
                    if output.finished:
                        self.endings[output.request_id] = output.stop_reason
        chosen = dict.fromkeys(step.num_scheduled_tokens, 9)
        if masks := self.scheduler.get_grammar_bitmask(step):
            bits = np.unpackbits(masks.grammar_bitmask.view(np.uint8), axis=1, bitorder="little")
            for name, row in zip(masks.structured_output_request_ids, bits, strict=True):
                chosen[name] = int(np.flatnonzero(row)[-1])
        rows = {name: row for row, name in enumerate(chosen)}
        sampled = [[token] for token in chosen.values()]
        nans = {name: int(name in self.overflowing) for name in rows}
        results = {"req_ids": list(rows), "sampled_token_ids": sampled, "num_nans_in_logits": nans}
        if "req_id_to_index" in ModelRunnerOutput.__annotations__:  # before 0.36
            results["req_id_to_index"] = rows
        self._under_way = step, ModelRunnerOutput(**results)

    def run_until(self, condition):
        deadline = time.monotonic() + 100
        while not condition():
            assert time.monotonic() < deadline
            self.step()
            time.sleep(0.001)

    @contextmanager
    def stalled_workers(self):
        workers = psutil.Process(self.scheduler.grammars.pool._supervisor.pid).children()
        for worker in workers:
            worker.suspend()
        yield
        for worker in workers:
            worker.resume()
