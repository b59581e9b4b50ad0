"""Trees of draft tokens, as the kernels see them, and the weights by which they grow.

A tree's root is the last token of its text. Nodes are numbered best first, so the first few of
them are a tree too. Chances are integers, so that every device grows the same tree.

The kernels take `sequences`, of int64 and [sequences, 6]: the request slot; the root's index in
the step; a bit for each node that counts; where the sequence starts in its slot's text; its length
before the step; and the salt of its recycled contexts.
"""

from typing import NamedTuple

from torch import Tensor

NODES = 32  # at most, so that a set of them is one int32
FIELDS = 5
SUCCESSORS = 8  # kept for each recycled context
TOKEN_BITS, SHARE_BITS = 21, 11
WHOLE = 2**SHARE_BITS - 1  # a chance of 1
MIXER = 0x2545F4914F6CDD1D
PEAKS = 512

# The weights were fitted to SmolLM2-360M's answers. Their exact values matter little.
LONGEST_MATCH = 6
LOOKED_UP = 4  # the tokens that followed the longest matches; each match votes by its length cubed
TRUST = (0, 512, 1024, 1270, 1536, 1660, 1800)  # in lookup, by the length of the longest match
# Of the chance that lookup leaves: for what followed the last two tokens, for what followed the
# last one, and for that when the two are unknown.
BY_TWO, BY_ONE, BY_ONE_ALONE = 920, 307, 820
KEPT = 1433  # of a context's old shares, when a new prediction comes


class DraftState(NamedTuple):
    texts: Tensor  # [request slots, tokens]: any prediction, -1, and then the sequence
    # [contexts, SUCCESSORS]: the context's tag, a share and a token in each word. A word is written
    # at once, so no race gives one context another's successor.
    recycled: Tensor
    # [FIELDS, request slots + 1, NODES]: token, parent, a bit for itself and each ancestor,
    # position, and the position whose slot in the cache it borrows.
    trees: Tensor


def peaks_of(logits: Tensor) -> tuple[Tensor, Tensor]:
    """Nearly all likely tokens, without a sort: the best of those with each remainder by PEAKS.

    Returns their probabilities, and their quotients.
    """
    lanes = min(PEAKS, logits.shape[1])
    best, quotients = logits[:, : logits.shape[1] // lanes * lanes].unflatten(1, (-1, lanes)).max(1)
    return best.softmax(1), quotients
