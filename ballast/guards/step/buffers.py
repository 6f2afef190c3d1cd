"""A copy of a model's buffers, such as batch norm's statistics, to undo what a pass does to them."""

from torch import nn
from torch.nn.parameter import is_lazy


class SavedBuffers:
    """The buffers of a model, and their `values` when this was made."""

    def __init__(self, model: nn.Module) -> None:
        self._model = model
        self._buffers = {name: buffer for name, buffer in model.named_buffers() if not is_lazy(buffer)}
        self.values = {name: buffer.clone() for name, buffer in self._buffers.items()}

    def restore(self) -> None:
        for name, buffer in self._buffers.items():
            # A module may have put another tensor, even of another size, in the buffer's place.
            owner, _, own = name.rpartition(".")
            setattr(self._model.get_submodule(owner), own, buffer)
            before = self.values[name]
            buffer.data = before.clone() if buffer.shape != before.shape else buffer.data.copy_(before)
