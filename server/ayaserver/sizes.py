"""The engine's fixed sizes. The kernels are built on them, and the plan counts their memory."""

KV_BLOCK_TOKENS = 64
SPARE_KV_BLOCKS = 1  # padding tokens write there
MATMUL_TOKENS = 128  # a longer step may expand a packed matrix, for torch's matmul
SCORING_TOKENS = 128  # prompts are scored this many tokens at a time: Aya's logits take 1 MB each
RECYCLED_CONTEXTS = 2**18  # entries in speculation's table of earlier predictions


def blocks_for(tokens: int) -> int:
    return -(-tokens // KV_BLOCK_TOKENS)


def whole_blocks(tokens: int) -> int:
    """Round a number of tokens up to whole KV blocks."""
    return blocks_for(tokens) * KV_BLOCK_TOKENS


def aligned_words(count: int) -> int:
    """Room for one more int32 than `count`. Triton compiles anew for what is not on 16 bytes."""
    return count // 4 * 4 + 4


def expanded_blocks(context_blocks: int) -> int:
    """The most blocks of an 8-bit cache that one layer expands for a step's prefills."""
    return max(context_blocks, 512)


def graph_sizes(max_running: int) -> list[int]:
    sizes = [1, 2, 4, 8, *range(16, max(max_running, 64) + 16, 16)]
    return sizes[::-1]  # the largest first, so that the others reuse its memory


def piecewise_sizes(layer_weights: int, step_tokens: int) -> range:
    """Of the graphs for steps with a prefill. A larger model's layer outlasts its launches."""
    most = min(step_tokens, 1024) if layer_weights < 400_000_000 else 0
    return range(2 * MATMUL_TOKENS, most + 1, MATMUL_TOKENS)


def prefill_budget(most: int, usual: int, decodes: int) -> int:
    """Decodes count too, so that matmuls get a round size, but cannot crowd prompts out."""
    return min(max(usual - decodes, usual // 2), most - decodes)


def text_tokens(max_model_len: int) -> int:
    """A sequence's text on the device: a prediction as long as the context, and the context."""
    return 2 * max_model_len + 16
