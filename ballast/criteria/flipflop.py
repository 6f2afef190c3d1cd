"""The flip-flop CRF of Oxford Nanopore's basecallers, computed by k2 from finite-state acceptors.

Each of n tokens has two states: its *flip*, numbered 0 to n - 1, and its *flop*, n to 2n - 1. A frame scores
every transition: from any state to any flip, and from either state of a token to its flop. A path may start
in any state, and says a token whenever it changes state. A repeat alternates between flip and flop, so there
is no blank. Column `2n * row + state` scores leaving `state`: for the flip `row`, or in row n for its flop.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ballast.criteria.base import Criterion
from ballast.criteria.frames import Target, check_labels
from ballast.criteria.lattices import Lattices, Total
from ballast.errors import InputError
from ballast.system.devices import to_device
from ballast.system.installed import k2_fix_command, k2_is_installed

_FIRST_TOKEN = 2  # <blk> and <unk> have no states
Arc = tuple[int, int, int]  # from node, to node, column


class FlipFlop(Criterion):
    """The flip-flop CRF criterion.

    The loss is the log of the sum over all paths, less that over the paths that spell the target.
    """

    backend = "k2"
    title = "k2's flip-flop loss"

    def __init__(self, device: torch.device, arcs_per_call: int = 25_000_000) -> None:
        super().__init__(device)
        if not k2_is_installed():
            raise InputError(
                f"the flip-flop loss needs k2; set criterion.class=ctc, or run: {k2_fix_command()}"
            )
        self._lattices = Lattices(device, arcs_per_call)

    @staticmethod
    def output_size(vocab_size: int) -> int:
        tokens = vocab_size - _FIRST_TOKEN
        return 2 * tokens * (tokens + 1)

    @staticmethod
    def min_frames(target: Target) -> int:
        return max(1, len(target))

    def __call__(self, logits: Tensor, lengths: Tensor, targets: Sequence[Target]) -> Tensor:
        """Returns the loss of each utterance. No path emits <unk>, so a target with it has infinite loss."""
        tokens, frames = _count_tokens(logits), lengths.tolist()
        check_labels(targets, _FIRST_TOKEN + tokens)
        free = self._acceptor(*_all_paths(tokens))

        def losses_of(rows: list[int], total: Total) -> Tensor:
            spelt = [self._acceptor(*_paths_that_say(targets[row], tokens)) for row in rows]
            return total(self._together([free] * len(rows))) - total(self._together(spelt))

        arcs = {
            row: frames[row] * (2 * len(target) + 2 * logits.size(-1))
            for row, target in enumerate(targets)
            if frames[row] >= self.min_frames(target) and min(target, default=_FIRST_TOKEN) >= _FIRST_TOKEN
        }
        return self._lattices.losses(_real_scores(logits, lengths), frames, arcs, losses_of)

    @staticmethod
    def best_path(logits: Tensor, lengths: Tensor) -> list[list[int]]:
        labels = _labels_of(_viterbi(_real_scores(logits.detach(), lengths), lengths), _count_tokens(logits))
        return [row[row > 0].tolist() for row in labels.cpu()]

    @staticmethod
    def emissions(logits: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        scores, tokens = _real_scores(logits.detach(), lengths), _count_tokens(logits)
        columns = _viterbi(scores, lengths)
        states = _destinations(tokens).to(scores.device)[columns]  # (B, T)
        return _labels_of(columns, tokens), _state_posteriors(scores).gather(2, states[:, :, None])[:, :, 0]

    def _acceptor(self, arcs: list[Arc], starts: int, ends: Sequence[int]) -> Any:
        """Builds the k2 acceptor of a graph with the first `starts` nodes initial and `ends` final.

        k2 allows only one initial node, so a new one is added with the arcs of them all.
        """
        final = max(ends) + 2
        rows = [(0, to + 1, column, 0) for node, to, column in arcs if node < starts]
        rows += [(node + 1, to + 1, column, 0) for node, to, column in arcs]
        rows += [(node + 1, final, -1, 0) for node in ends]
        rows.sort(key=lambda row: row[0])
        return self._lattices.k2.Fsa(torch.tensor(rows, dtype=torch.int32))

    def _together(self, acceptors: list[Any]) -> Any:
        return self._lattices.k2.create_fsa_vec(acceptors).to(self.device)


def _count_tokens(logits: Tensor) -> int:
    tokens = math.isqrt(logits.size(-1) // 2)
    if 2 * tokens * (tokens + 1) != logits.size(-1):
        raise ValueError(f"a frame should have 2n(n + 1) scores for n tokens, not {logits.size(-1)}")
    return tokens


def _real_scores(logits: Tensor, lengths: Tensor) -> Tensor:
    """Returns the log-softmax of the logits, with uniform scores in the padding so that it favours no path.

    A constant added to a frame cancels out of the loss, so the softmax only keeps the sums small.
    """
    is_padding = (
        torch.arange(logits.size(1), device=logits.device) >= to_device(lengths, logits.device)[:, None]
    )
    return logits.float().masked_fill(is_padding[:, :, None], 0).log_softmax(dim=-1)


def _column(source: int, destination: int, tokens: int) -> int:
    return 2 * tokens * min(destination, tokens) + source


def _destinations(tokens: int) -> Tensor:
    """Returns the state that each column leads to, (V,)."""
    flips = torch.arange(tokens)
    return torch.cat([flips.repeat_interleave(2 * tokens), tokens + flips.repeat(2)])


def _all_paths(tokens: int) -> tuple[list[Arc], int, Sequence[int]]:
    """Returns the graph of all paths, as its arcs, its number of initial nodes and its final nodes.

    Each node is a state.
    """
    states = 2 * tokens
    arcs = [(column % states, to, column) for column, to in enumerate(_destinations(tokens).tolist())]
    return arcs, states, range(states)


def _paths_that_say(target: Target, tokens: int) -> tuple[list[Arc], int, Sequence[int]]:
    """Returns the graph of the paths that spell `target`, in the same form as `_all_paths`.

    Each node is a state at one position in the target.

    The state that a path starts in decides whether the first token is a flip or a flop, so that token and its
    repeats have two nodes each. All later ones have one.
    """
    nodes = {state: state for state in range(2 * tokens)}  # of the present position, by state
    arcs = [(state, state, _column(state, state, tokens)) for state in nodes]
    count = len(nodes)
    for label in target:
        flip, following = label - _FIRST_TOKEN, {}
        for state, node in nodes.items():
            entered = flip + tokens if state == flip else flip
            if entered not in following:
                following[entered] = count
                arcs.append((count, count, _column(entered, entered, tokens)))
                count += 1
            arcs.append((node, following[entered], _column(state, entered, tokens)))
        nodes = following
    return arcs, 2 * tokens, list(nodes.values())


def _viterbi(scores: Tensor, lengths: Tensor) -> Tensor:
    """Returns the column that the best path takes in each frame, (B, T), for scores (B, T, V).

    In the padding the column is 0, a self-loop, which emits nothing.
    """
    tokens, (batch, frames, _) = _count_tokens(scores), scores.shape
    states = 2 * tokens
    # Runs backwards in time: padding then leaves all states equal, and the path can be read off in order.
    ahead, choices = scores.new_zeros(batch, states), []
    destinations = _destinations(tokens).to(scores.device)
    for frame in reversed(scores.unbind(1)):
        ahead, rows = (frame + ahead[:, destinations]).view(batch, tokens + 1, states).max(dim=1)
        ahead = ahead - ahead.amax(dim=1, keepdim=True)
        choices.append(rows)
    state, columns = ahead.argmax(dim=1), scores.new_zeros(batch, frames, dtype=torch.long)
    for time, rows in enumerate(reversed(choices)):
        columns[:, time] = states * rows.gather(1, state[:, None])[:, 0] + state
        state = destinations[columns[:, time]]
    return columns * (torch.arange(frames, device=scores.device) < lengths.to(scores.device)[:, None])


def _labels_of(columns: Tensor, tokens: int) -> Tensor:
    entered = _destinations(tokens).to(columns.device)[columns]
    return (entered % tokens + _FIRST_TOKEN) * (entered != columns % (2 * tokens))


def _state_posteriors(scores: Tensor) -> Tensor:
    """Returns the posterior of each state after each frame, (B, T, 2n), for scores (B, T, V)."""
    tokens, batch = _count_tokens(scores), len(scores)
    states, destinations = 2 * tokens, _destinations(tokens).to(scores.device)
    rows = scores.view(batch, -1, tokens + 1, states).unbind(1)
    behind, ahead = [scores.new_zeros(batch, states)], [scores.new_zeros(batch, states)]
    for frame in rows:
        arriving = frame + behind[-1][:, None]
        flips, flops = arriving[:, :-1].logsumexp(2), arriving[:, -1].view(batch, 2, tokens).logsumexp(1)
        behind.append(torch.cat([flips, flops], dim=1).log_softmax(1))
    for frame in rows[:0:-1]:
        ahead.append((frame + ahead[-1][:, destinations].view_as(frame)).logsumexp(1).log_softmax(1))
    return (torch.stack(behind[1:], dim=1) + torch.stack(ahead[::-1], dim=1)).softmax(dim=2)
