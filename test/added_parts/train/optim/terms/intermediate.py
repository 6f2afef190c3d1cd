"""A loss term on a named output: the criterion again, on an earlier layer's logits."""

from ballast.train.optim.terms.base import Term


class Intermediate(Term):
    def __call__(self, forward):
        return forward.criterion_loss(self.criterion, forward.extras["intermediate"])
