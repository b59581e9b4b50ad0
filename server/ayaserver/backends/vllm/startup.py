"""Our plan and checks first, since vLLM goes ready even with a broken checkpoint. Then vLLM."""

import asyncio
import contextlib
import gc
from argparse import Namespace
from importlib import metadata
from pathlib import Path

import psutil

from ayaserver import formats
from ayaserver.backends.choose import plan_for_backend
from ayaserver.backends.vllm import arguments, environment
from ayaserver.backends.vllm.worker_node import work_for_first_node
from ayaserver.checkpoint.checkpoint import Checkpoint
from ayaserver.contract import Capacity
from ayaserver.errors import StartupError
from ayaserver.hardware.cards import Hardware
from ayaserver.hardware.detect import detect_in_subprocess
from ayaserver.logs import log, stage
from ayaserver.planning.plan import Plan
from ayaserver.planning.report import log_plan, require_fit
from ayaserver.protocol.link import Link
from ayaserver.protocol.messages import SELF_CHECK, Trying
from ayaserver.settings import Settings
from ayaserver.sizes import SPARE_KV_BLOCKS


def run(settings: Settings, checkpoint: Checkpoint, front: Link) -> None:
    """Start vLLM and serve the front. This ends only by raising."""
    with stage("hardware"):
        hardware = detect_in_subprocess()  # a context here would cost memory on every card
    plan = _plan(settings, checkpoint, hardware)
    words = arguments.command_line(settings, checkpoint, plan)
    environment.prepare(settings, hardware.gpus)
    with stage("vLLM's arguments") as fields:
        options = arguments.parse(words)
        # The operator's own arguments may hold secrets, so only their names are logged.
        ours = [word for word in words if word not in settings.vllm_args]
        fields["version"] = metadata.version("vllm")
        fields["arguments"] = " ".join([*ours, *arguments.passed_flags(settings)])
    if formats.find(plan.quantization).is_bitsandbytes:
        _check_bitsandbytes(plan, hardware)
    if settings.load_format != "dummy":
        with stage("scan"):
            from ayaserver.loading.scan import scan_checkpoint

            scan_checkpoint(checkpoint, plan.dtype)
    if options.node_rank > 0:
        work_for_first_node(words, options, front)
    # Not asyncio.run: its clean-up would wait for an engine that has failed.
    asyncio.new_event_loop().run_until_complete(_serve(options, checkpoint, plan, front))


def _plan(settings: Settings, checkpoint: Checkpoint, hardware: Hardware) -> Plan:
    plan = plan_for_backend(settings, checkpoint, hardware)
    log_plan(plan)
    if not plan.fits and "--cpu-offload-gb" in arguments.passed_flags(settings):
        log.warning("The plan does not count --cpu-offload-gb, so vLLM decides whether this fits.")
    else:
        require_fit(plan)
    return plan


def _check_bitsandbytes(plan: Plan, hardware: Hardware) -> None:
    from ayaserver.loading.bitsandbytes import probe

    if plan.dtype == "float32" and formats.find(plan.quantization).needs_16_bits:
        raise StartupError(f"vLLM's {plan.quantization} needs --dtype bfloat16 or float16.")
    with stage("bitsandbytes"):
        if problem := probe("cuda:0" if hardware.gpus else "cpu"):
            raise StartupError(
                f"vLLM runs {plan.quantization} on bitsandbytes, which does not work here: "
                f"{problem.rstrip('.')}. Use --backend torch, which has its own kernels."
            )


async def _serve(options: Namespace, checkpoint: Checkpoint, plan: Plan, front: Link) -> None:
    from vllm import AsyncEngineArgs
    from vllm.v1.engine.async_llm import AsyncLLM

    from ayaserver.backends.vllm.generation import Generator
    from ayaserver.backends.vllm.relay import Relay
    from ayaserver.backends.vllm.scheduler import around
    from ayaserver.backends.vllm.stats import StatsCollector

    collector = StatsCollector(
        [device.name for device in plan.devices if device.name.startswith("cuda")]
    )
    with stage("load"):
        options.scheduler_cls = around(options.scheduler_cls)
        engine_args = AsyncEngineArgs.from_cli_args(options)
        engine = AsyncLLM.from_engine_args(engine_args, stat_loggers=[collector.make_logger])
    _unlink_shared_memory()
    generator = Generator(engine, checkpoint)
    await generator.load_adapters()
    with stage("self-check"):
        front.send(Trying(SELF_CHECK))
        await generator.self_check()
    cache = engine.vllm_config.cache_config
    capacity = Capacity(
        max_model_len=engine.model_config.max_model_len,
        kv_block_tokens=cache.block_size,
        # Not its count of blocks: with sliding windows, each holds only some of the layers.
        kv_blocks=cache.kv_cache_size_tokens // cache.block_size - SPARE_KV_BLOCKS,
    )
    gc.freeze()  # a full collection over vLLM's objects would stall every stream
    front.send(capacity)
    await Relay(engine, generator, collector, front).run()


def _unlink_shared_memory() -> None:
    """Every worker has its queues open by now. Without names, they go when the processes do."""
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error, OSError):
            for region in child.memory_maps():
                if region.path.startswith(("/dev/shm/psm_", "/dev/shm/sem.mp-")):
                    Path(region.path).unlink(missing_ok=True)
