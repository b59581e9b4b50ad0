"""The engine's start: hardware, plan, kernels, weights, tuning, graphs and a last check."""

from collections.abc import Callable
from functools import partial

import torch

from ayaserver.contract import Capacity
from ayaserver.engine.core import Engine
from ayaserver.engine.execution.runner import Runner
from ayaserver.engine.scheduling.kv_manager import KvManager
from ayaserver.engine.scheduling.scheduler import Scheduler
from ayaserver.engine.scheduling.token_budget import TokenBudget
from ayaserver.engine.speculation.speculator import Speculator
from ayaserver.engine.starting.device_kernels import DeviceKernels, is_gpu
from ayaserver.engine.starting.selfcheck import capture_graphs, check_generation
from ayaserver.engine.starting.speculation import start_speculation
from ayaserver.engine.starting.step_sizes import timed_budget
from ayaserver.engine.starting.trials import Trials
from ayaserver.errors import StartupError
from ayaserver.hardware import detect, kfd
from ayaserver.layers.decoder import Decoder, on
from ayaserver.loading.adapters import load_adapters
from ayaserver.loading.load import fill_with_noise, load_weights
from ayaserver.logs import stage
from ayaserver.models.adapters import LoraPool
from ayaserver.planning.device_map import is_auto
from ayaserver.planning.plan import Plan
from ayaserver.planning.remedies import plan_with_remedies
from ayaserver.planning.report import log_plan, require_fit
from ayaserver.policy import cpu_logits_budget
from ayaserver.protocol.messages import SELF_CHECK, Start, Trial
from ayaserver.sizes import KV_BLOCK_TOKENS, SPARE_KV_BLOCKS


def start_engine(
    start: Start,
    announce: Callable[[Trial | None], None],
    on_failure: Callable[[Trial], None] = lambda trial: None,
) -> tuple[Engine, Capacity]:
    with stage("plan"):
        found = detect.detect()
        if not found.gpus and is_auto(start.settings.device_map):
            _refuse_hidden_cards()
        plan = plan_with_remedies(start.settings, start.checkpoint, found, lambda _: "torch")
        require_fit(plan)
        log_plan(plan)
    # torch counts the node's cores, and a pod that uses more than its limit is throttled.
    torch.set_num_threads(min(torch.get_num_threads(), found.host.cpus))
    try:
        engine = build_engine(start, plan, Trials(start.disabled, announce, on_failure))
    except torch.OutOfMemoryError as error:
        raise StartupError(
            "The GPU ran out of memory although the plan fitted. Another process may have taken "
            "some since. Lower --gpu_memory_utilization or --max_num_batched_tokens. "
            f"torch said: {error}"
        ) from error
    blocks = engine.scheduler.kv.pool.size
    return engine, Capacity(
        max_model_len=plan.max_model_len,
        kv_block_tokens=KV_BLOCK_TOKENS,
        kv_blocks=blocks,
        reads_predictions=engine.speculator is not None,
    )


def _refuse_hidden_cards() -> None:
    if torch.version.hip and kfd.read_cards():
        raise StartupError(
            "The kernel driver lists an AMD card, but torch sees none. Check HIP_VISIBLE_DEVICES "
            "and ROCR_VISIBLE_DEVICES, and run `ayaserver doctor`. To serve on the CPU, pass "
            "--device_map cpu."
        )


@torch.inference_mode()
def build_engine(start: Start, plan: Plan, trials: Trials) -> Engine:
    settings, model = start.settings, start.checkpoint.architecture
    assert model, "the backend refuses a checkpoint without one"
    devices = {name: torch.device(name) for name in plan.device_map.values()}
    saved, lora_pool = start.checkpoint.formats, LoraPool.of(start.checkpoint.adapters)
    by_device = {
        name: DeviceKernels(name, model, plan, trials, saved, lora_pool.rank) for name in devices
    }

    def each_device(work: Callable[[DeviceKernels], None]) -> None:
        for name, kernels in by_device.items():
            with on(devices[name]):
                work(kernels)
        torch.cuda.empty_cache()

    with stage("kernels"):  # before the weights, so that a crash here wastes no load
        each_device(DeviceKernels.check_kernels)
    with stage("weights"):
        kernels = {name: device.kernels for name, device in by_device.items()}
        decoder = Decoder(model, plan, kernels, saved, lora_pool)
        if settings.load_format == "dummy":
            fill_with_noise(decoder)
        else:
            load_weights(decoder, start.checkpoint)
        load_adapters(decoder, start.checkpoint.adapters)
    if any(map(is_gpu, devices.values())):
        with stage("tuning"):
            each_device(partial(DeviceKernels.tune_matmuls, decoder=decoder))

    blocks = plan.kv_cache_tokens // KV_BLOCK_TOKENS
    decoder.allocate_cache(blocks + SPARE_KV_BLOCKS)
    runner = Runner(decoder, plan)
    first = next(iter(devices))
    if len(devices) == 1 and by_device[first].can_be_captured and not settings.enforce_eager:
        with stage("graphs"), on(devices[first]):
            capture_graphs(runner, plan, trials, by_device[first])

    on_gpus, budget = all(map(is_gpu, devices.values())), TokenBudget(plan.max_num_batched_tokens)

    def new_engine(speculator: Speculator | None, reuse_prefixes: bool = False) -> Engine:
        limits = plan.max_num_seqs, budget, plan.max_model_len
        scheduler = Scheduler(KvManager(blocks, KV_BLOCK_TOKENS, reuse_prefixes), *limits)
        if decoder.head.device.type == "cpu":
            scheduler.logits_budget = cpu_logits_budget(model.vocab_size)
        return Engine(runner, scheduler, on_gpus, speculator)

    with stage("self-check"), trials.timed(SELF_CHECK):
        check_generation(new_engine(None), plan)
    if on_gpus and not settings.max_num_batched_tokens:
        with stage("step sizes"):
            budget = timed_budget(runner, plan, trials)
    with stage("speculation"):
        speculator = start_speculation(settings.speculation, runner, plan, new_engine, trials)
    return new_engine(speculator, settings.enable_prefix_caching)
