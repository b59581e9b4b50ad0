"""From settings, a checkpoint and hardware to one plan. Nothing here touches a device."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from ayaserver import formats
from ayaserver.checkpoint.checkpoint import Checkpoint
from ayaserver.errors import StartupError
from ayaserver.formats.kv import KV_CODES, has_saved_scales
from ayaserver.formats.saved import saved_method
from ayaserver.hardware.cards import Hardware
from ayaserver.models.adapters import LoraPool
from ayaserver.planning import arrangements
from ayaserver.planning.budget import add_kv_cache, empty_devices
from ayaserver.planning.device_map import is_auto, read_device_map, resolve
from ayaserver.planning.memory import Footprint, kv_head_bytes
from ayaserver.planning.plan import DeviceBudget, Plan
from ayaserver.planning.precision import choose_dtype, choose_quantization, float16_loss
from ayaserver.planning.rough import plan_roughly
from ayaserver.planning.speculation import state_bytes
from ayaserver.settings import Settings
from ayaserver.sizes import KV_BLOCK_TOKENS, blocks_for, expanded_blocks, whole_blocks
from ayaserver.units import ITEMSIZE, readable

AUTO_CONTEXTS = 8  # --device_map auto adds cards until this many full contexts fit
GPU_STEP_TOKENS, CPU_STEP_TOKENS = (8192, 2048, 512), (512,)
MIN_KV_TO_ACTIVATIONS = 4  # below this ratio, a smaller step is worth the cache that it frees

_Arrange = Callable[[Footprint, Settings, int], arrangements.Arrangement]


def plan_memory(
    settings: Settings, checkpoint: Checkpoint, hardware: Hardware, backend: str
) -> Plan:
    """The plan for one backend, without remedies. Only contradictory settings raise."""
    if backend == "vllm" and not is_auto(settings.device_map):
        raise StartupError(
            "The vLLM backend takes no --device_map. Leave it out: vLLM splits a model by "
            "--tensor_parallel_size and --pipeline_parallel_size."
        )
    devices = list(empty_devices(hardware, settings.gpu_memory_utilization).values())
    cards = devices[:-1] or devices
    model = checkpoint.architecture

    if backend == "vllm" or model is None:
        ranks = _ranks(settings, cards)
        plan = _outline(settings, checkpoint, hardware, ranks, backend)
        format = formats.find(plan.quantization)
        is_sized = format is formats.DENSE or format.bytes_per_weight or checkpoint.formats
        if model is None or not is_sized:
            return plan_roughly(plan, settings, checkpoint, ranks)
        note = "vLLM measures its own needs as it starts, so these figures are estimates."
        plan = replace(plan, notes=(*plan.notes, note))
        return _fill(plan, partial(arrangements.parallel, ranks), settings, checkpoint)

    if not is_auto(settings.device_map):
        device_map = resolve(read_device_map(settings.device_map), model, len(hardware.gpus))
        used = [device for device in devices if device.name in device_map.values()]
        plan = _outline(settings, checkpoint, hardware, used, backend)
        on_cpu = list(device_map.values()).count("cpu")
        if on_cpu and hardware.gpus:
            warning = (
                f"--device_map puts {on_cpu} of {len(device_map)} modules on the CPU. Every token "
                "waits for them, at a small fraction of a card's speed, and no graphs are used."
            )
            plan = replace(plan, warnings=(*plan.warnings, warning))
        return _fill(plan, partial(arrangements.mapped, device_map, used), settings, checkpoint)

    roomiest = sorted(cards, key=lambda card: -card.budget_bytes)
    plans = []
    for number in range(1, len(cards) + 1):
        chosen = sorted(roomiest[:number], key=cards.index)
        plan = _outline(settings, checkpoint, hardware, chosen, backend)
        contexts = min(AUTO_CONTEXTS, settings.max_num_seqs)
        enough = settings.kv_cache_tokens or contexts * plan.max_model_len
        aim = enough if number < len(cards) else 0  # shorter steps cost less than another card
        plan = _fill(plan, partial(arrangements.balanced, chosen), settings, checkpoint, aim)
        if plan.kv_cache_tokens >= enough:
            return plan
        plans.append(plan)
    # This is all of the cards, unless one is so full that it would hold the others back.
    return max(reversed(plans), key=lambda plan: (plan.kv_cache_tokens, -plan.missing_bytes))


def _ranks(settings: Settings, cards: Sequence[DeviceBudget]) -> list[DeviceBudget]:
    """A device for each of vLLM's workers. Other nodes are taken to be like this one."""
    workers = settings.tensor_parallel_size * settings.pipeline_parallel_size
    if cards[0].name == "cpu":
        return [cards[0]] * workers
    words = " ".join(settings.vllm_args).replace("=", " ").split()
    if workers > len(cards) and not {"--nnodes", "ray"} & set(words):
        raise StartupError(
            f"--tensor_parallel_size times --pipeline_parallel_size needs {workers} GPUs, and "
            f"this node has {len(cards)}. Lower them, request more GPUs, or add nodes with "
            "--nnodes."
        )
    remote = [
        replace(cards[rank % len(cards)], name=f"remote:{rank}")
        for rank in range(len(cards), workers)
    ]
    return [*cards[:workers], *remote]


def _outline(
    settings: Settings,
    checkpoint: Checkpoint,
    hardware: Hardware,
    devices: Sequence[DeviceBudget],
    backend: str,
) -> Plan:
    """Everything in a plan that does not depend on memory."""
    names = {device.name for device in devices}
    gpus = [gpu for index, gpu in enumerate(hardware.gpus) if f"cuda:{index}" in names]
    dtype, dtype_note = choose_dtype(settings.dtype, checkpoint, gpus, hardware.host)
    length, length_note = _context_length(settings, checkpoint.max_positions)
    warnings = []
    if dtype == "float16" and (loss := float16_loss(checkpoint, gpus)):
        warnings.append(f"{loss}. Serve it with --dtype bfloat16.")
    if length > checkpoint.max_positions:
        warnings.append(
            f"As you allow, the context is {length} tokens, though config.json states "
            f"{checkpoint.max_positions}. Answers beyond that are sound only if the model was "
            "trained for them."
        )
    cpu_note = None if hardware.gpus else "No GPU was found, so the model runs on the CPU."
    steps = CPU_STEP_TOKENS if "cpu" in names else GPU_STEP_TOKENS
    # compressed-tensors' FP8 is known by both names.
    names_method = settings.quantization == saved_method(checkpoint.config)
    asked = checkpoint.quantization if names_method else settings.quantization
    return Plan(
        backend=backend,
        dtype=dtype,
        quantization=choose_quantization(asked, checkpoint.quantization),
        kv_cache_dtype=settings.kv_cache_dtype,
        max_model_len=length,
        max_num_seqs=settings.max_num_seqs,
        max_num_batched_tokens=settings.max_num_batched_tokens
        or max(steps[0], settings.max_num_seqs),
        weights_bytes=0,
        kv_cache_tokens=0,
        devices=(),
        device_map={},
        notes=tuple(note for note in (checkpoint.note, cpu_note, dtype_note, length_note) if note),
        warnings=tuple(warnings),
    )


def _context_length(settings: Settings, max_positions: int) -> tuple[int, str | None]:
    length = settings.max_model_len or max_positions
    if length > max_positions and not settings.allow_long_max_model_len:
        raise StartupError(
            f"--max_model_len {length} is more than the model's context of {max_positions} "
            "tokens. Lower it, or leave it out. If the model was trained for more than its "
            "config.json states, pass --allow_long_max_model_len."
        )
    cache = whole_blocks(settings.kv_cache_tokens or length)
    if cache >= length:
        return length, None
    if settings.max_model_len:
        raise StartupError(
            f"--kv_cache_tokens {settings.kv_cache_tokens} cannot hold one context of "
            f"--max_model_len {length}. Raise the first, or lower the second."
        )
    return cache, f"The context is cut from {length} to {cache} tokens to fit --kv_cache_tokens."


def _fill(
    plan: Plan, arrange: _Arrange, settings: Settings, checkpoint: Checkpoint, aim: int = 0
) -> Plan:
    """Add the memory, with the longest step that leaves a fair KV cache, and `aim` tokens."""
    assert checkpoint.architecture
    itemsize = ITEMSIZE[plan.dtype]
    sizes = Footprint(
        checkpoint.architecture,
        itemsize,
        plan.quantization,
        kv_head_bytes(plan, checkpoint.architecture.head_dim),
        checkpoint.formats,
        lora_pool=LoraPool.of(checkpoint.adapters),
    )
    if plan.backend == "torch" and settings.speculation != "off":
        sizes = replace(sizes, speculation_bytes=state_bytes(plan.max_num_seqs, plan.max_model_len))
    if plan.backend == "torch" and plan.kv_cache_dtype in KV_CODES:
        blocks = expanded_blocks(blocks_for(plan.max_model_len))
        sizes = replace(sizes, expanded_kv_tokens=blocks * KV_BLOCK_TOKENS)
    least = whole_blocks(settings.kv_cache_tokens or plan.max_model_len)
    most = least if settings.kv_cache_tokens else least * plan.max_num_seqs

    steps = [plan.max_num_batched_tokens]
    if not settings.max_num_batched_tokens:  # every running request needs a token in each step
        steps += [step for step in GPU_STEP_TOKENS if plan.max_num_seqs <= step < steps[0]]
    for step in steps:
        arranged = arrange(sizes, settings, step)
        tokens, devices = add_kv_cache(arranged.devices, least, most)
        fits = all(device.spare_bytes >= 0 for device in devices)
        cache = sum(device.kv_cache_bytes for device in devices)
        working = len(devices) * (sizes.activations(step) - sizes.activations(0))
        if fits and tokens >= aim and (tokens == most or cache >= MIN_KV_TO_ACTIVATIONS * working):
            break
    notes = plan.notes
    if plan.backend == "torch":
        notes += tuple(sorted({format.note for format in checkpoint.formats.values()} - {""}))
        if has_saved_scales(checkpoint.config):
            notes += (
                "The checkpoint's fixed scales for the KV cache are not used. --kv_cache_dtype "
                "int8 or fp8 gives an 8-bit cache with a scale for each token and head.",
            )
    if sizes.adapters:
        notes += (
            f"The weights include {readable(sizes.adapters)} for LoRA adapters: "
            f"{len(sizes.lora_pool.names)}, each with room for rank {sizes.lora_pool.rank}.",
        )
    if fits and step != steps[0]:
        notes += (f"Memory is tight, so a step takes {step} tokens instead of {steps[0]}.",)
    warnings = plan.warnings
    on_cpu = any(device.name == "cpu" and device.layers for device in devices)
    if on_cpu and plan.backend == "torch" and plan.quantization != formats.DENSE.name:
        warnings += (
            f"On a CPU, {plan.quantization} weights are expanded again for every token. That "
            "saves memory, but is several times slower than unquantized weights.",
        )
    return replace(
        plan,
        warnings=warnings,
        max_num_batched_tokens=step,
        weights_bytes=sizes.weights,
        kv_cache_tokens=tokens if fits else 0,
        devices=devices,
        device_map=arranged.device_map,
        decode_tokens_per_second=arranged.seconds_per_token and 1 / arranged.seconds_per_token,
        notes=notes,
    )
