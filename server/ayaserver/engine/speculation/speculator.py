"""The executor with speculation: it drafts after each step, and runs the steps of trees."""

from weakref import WeakKeyDictionary

from torch import Tensor

from ayaserver.engine.execution.forward import Forward
from ayaserver.engine.execution.launched import Launched
from ayaserver.engine.execution.logits_processor import UNUSED_ROW, Row
from ayaserver.engine.execution.runner import Runner
from ayaserver.engine.scheduling.sequence import Sequence
from ayaserver.engine.scheduling.step import Step, StepOutput, has_drafts
from ayaserver.engine.speculation.budget import AcceptanceStats, Costs, Path, share_tokens
from ayaserver.engine.speculation.drafter import Drafted, Drafter, Tree, Verified
from ayaserver.engine.speculation.inputs import TreeInputs
from ayaserver.layers.decoder import on
from ayaserver.planning.plan import Plan
from ayaserver.planning.speculation import Limits

IDLE_STEPS = 4  # while no draft tokens are offered, only one step in this many drafts


class Speculator:
    def __init__(self, runner: Runner, plan: Plan, limits: Limits) -> None:
        self.limits = limits
        self.costs: Costs | None = None  # without them, each sequence is offered all that it may be
        self.drafts: dict[Sequence, int] = {}
        self._runner = runner
        self._drafter = Drafter(runner.decoder, limits.requests, plan.max_model_len)
        plain = runner.inputs
        inputs = TreeInputs(self._drafter, limits.nodes, plain.table_blocks, plain.device)
        self.model = Forward(runner.decoder, inputs)
        self._stats: WeakKeyDictionary[Sequence, AcceptanceStats] = WeakKeyDictionary()
        self._slot_mapping: Tensor | None = None  # of the step under way, if it has trees
        self._drafted: Drafted | None = None
        self._trees: dict[Sequence, Tree] = {}  # as last read
        self._step = 0

    def forward(self, step: Step) -> Tensor:
        if not has_drafts(step):
            self._slot_mapping = None
            return self._runner.forward(step)
        hidden, self._slot_mapping = self.model.run(step)
        return hidden[: sum(chunk.num_tokens for chunk in step)]

    def sample(self, step: Step, hidden: Tensor) -> Launched:
        trees, self._trees, self.drafts = self._trees, {}, {}
        self._learn(trees)
        self._step += 1
        with on(hidden.device):
            if has_drafts(step):
                launched, verified = self._sample_trees(step, trees, hidden)
            else:
                launched = self._runner.sample(step, hidden)
                verified = [Verified(sequence, row) for sequence, row in launched.rows.items()]
            if launched.choice and 0 < len(verified) <= self.limits.requests:
                shares = self._share(list(launched.rows))
                if shares or has_drafts(step) or not self._step % IDLE_STEPS:
                    size = min(self.limits.nodes, max(self.limits.tokens // len(verified) * 4, 4))
                    choice, slot_mapping = launched.choice, self._slot_mapping
                    self._drafted = self._drafter.draft(verified, choice, slot_mapping, size)
                    for sequence, tokens in zip(launched.rows, shares or (), strict=False):
                        self.drafts[sequence] = min(tokens, size) - 1
            launched.mark(hidden.device)
        return launched

    def read(self, launched: Launched) -> StepOutput:
        drafted, self._drafted = self._drafted, None
        if drafted is None:
            return self._runner.read(launched)
        launched.wait()
        accepted, self._trees = drafted.read()
        return launched.output(accepted)

    def _learn(self, trees: dict[Sequence, Tree]) -> None:
        """The sequences now have the tokens of the step after which these trees were drafted."""
        for sequence, tree in trees.items():
            self._drafter.note_tokens(sequence)
            # It has fewer if it has ended, or starts again.
            if len(sequence.tokens) == tree.follows and (stats := self._stats.get(sequence)):
                stats.follow(sequence.tokens, self._step)
                stats.add(tree.paths, tree.follows)

    def _share(self, sequences: list[Sequence]) -> list[int] | None:
        """Each sequence's tokens in the next step. None for a plain one."""
        most = self.limits.tokens
        if any(sequence.sampling.logprobs is not None for sequence in sequences):
            most = min(most, self.limits.scored_tokens)
        if self.costs is None:
            return [min(self.limits.nodes, most // len(sequences))] * len(sequences)
        for sequence in sequences:
            if sequence not in self._stats:
                self._stats[sequence] = AcceptanceStats(self.limits.nodes)
        return share_tokens([self._stats[sequence] for sequence in sequences], self.costs, most)

    def _sample_trees(
        self, step: Step, trees: dict[Sequence, Tree], hidden: Tensor
    ) -> tuple[Launched, list[Verified]]:
        sampler = self._runner.sampler
        live = (chunk for chunk in step if chunk.sequence.blocks)
        paths = {chunk.sequence: trees[chunk.sequence].paths[: chunk.num_tokens] for chunk in live}
        # A grammar has masks along one line of its tree. The other nodes do not count.
        lines = {sequence: _likeliest(paths[sequence]) for sequence in paths if sequence.grammar}
        places, masks = sampler.masks({each: paths[each][lines[each][-1]] for each in lines})
        rows: list[Row] = []
        verified = []
        for chunk in step:
            sequence, own = chunk.sequence, paths.get(chunk.sequence, [])
            masked = dict.fromkeys(range(len(own)), -1)
            if sequence in lines:
                masked = dict(zip(lines[sequence], places[sequence], strict=False))
            if masked:
                verified.append(Verified(sequence, len(rows), sum(1 << node for node in masked)))
            rows += [
                Row(sequence, masked[node], own[node]) if node in masked else UNUSED_ROW
                for node in range(chunk.num_tokens)
            ]
        choice = sampler.choose(sampler.prepare(rows, hidden), masks)
        roots = {each.sequence: each.first_row for each in verified}
        return Launched(choice, roots, late=lines.keys() - roots), verified


def _likeliest(paths: list[Path]) -> list[int]:
    """The root, its first child, and so on."""
    line = [0]
    for node, path in enumerate(paths):
        if path and path[:-1] == paths[line[-1]]:
            line.append(node)
    return line
