"""The optimizer of the small networks, which converges in far fewer steps than Adam."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT


class Muon(torch.optim.Optimizer):
    """Momentum, orthogonalized for each weight matrix, at the step size of Adam. Vectors get a normalized step.

    `torch.optim.Muon` takes no convolution kernels, and works in bfloat16, which most CPUs emulate.
    """

    def __init__(self, parameters: ParamsT, lr: float, weight_decay: float = 0.02) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            weights = [weight for weight in group["params"] if weight.grad is not None]
            for weight in weights:
                if not self.state[weight]:
                    self.state[weight].update(momentum=torch.zeros_like(weight), power=weight.grad.square().mean())
            if not weights:
                continue
            gradients, momenta = [w.grad for w in weights], [self.state[w]["momentum"] for w in weights]
            torch._foreach_lerp_(momenta, gradients, 0.07)
            directions = dict(zip(weights, torch._foreach_lerp(gradients, momenta, 0.93), strict=True))
            if matrices := [weight for weight in weights if weight.ndim > 1]:
                updates = _orthogonalize_matrices([directions[weight].flatten(1) for weight in matrices])
                torch._foreach_mul_(matrices, 1 - group["lr"] * group["weight_decay"])
                for weight, update in zip(matrices, updates, strict=True):  # the root mean square of an Adam update
                    weight.sub_(update.reshape(weight.shape), alpha=group["lr"] * 0.2 * max(update.shape) ** 0.5)
            if vectors := [weight for weight in weights if weight.ndim <= 1]:
                powers = [self.state[weight]["power"] for weight in vectors]
                squares = torch._foreach_pow(torch._foreach_norm([weight.grad for weight in vectors]), 2)
                torch._foreach_lerp_(powers, torch._foreach_div(squares, [w.numel() for w in vectors]), 0.02)
                deviations = torch._foreach_add(torch._foreach_sqrt(powers), 1e-12)
                torch._foreach_addcdiv_(vectors, [directions[w] for w in vectors], deviations, -group["lr"])


def _orthogonalize_matrices(matrices: list[Tensor]) -> list[Tensor]:
    """Batch the matrices of one shape. A GPU is limited by kernel launches, so there zero padding makes one batch."""
    wide = [matrix.T if len(matrix) > matrix.shape[1] else matrix for matrix in matrices]
    groups = defaultdict(list)
    for index, matrix in enumerate(wide):
        groups[None if matrix.is_cuda else matrix.shape].append(index)
    for indexes in groups.values():
        shapes = [wide[index].shape for index in indexes]
        batch = wide[0].new_zeros(len(indexes), *map(max, zip(*shapes, strict=True)))
        views = [batch[position, :rows, :columns] for position, (rows, columns) in enumerate(shapes)]
        torch._foreach_copy_(views, [wide[index] for index in indexes])
        batch.copy_(_orthogonalize_batch(batch))
        for index, view in zip(indexes, views, strict=True):
            wide[index] = view
    return [
        result.T if len(matrix) > matrix.shape[1] else result for matrix, result in zip(matrices, wide, strict=True)
    ]


def _orthogonalize_batch(batch: Tensor) -> Tensor:
    """Five Newton-Schulz iterations."""
    batch = batch / (torch.linalg.matrix_norm(batch, keepdim=True) + 1e-12)
    for _ in range(5):
        gram = batch @ batch.mT
        batch = torch.baddbmm(batch, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), batch, beta=3.4445)
    return batch
