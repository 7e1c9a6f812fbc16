"""Checks that neap trains on from PyTorch's checkpoints as PyTorch does.

    python3 scripts/check_resume.py [NEAP]     needs torch; NEAP is build/neap by default

PyTorch trains in float64, saves, and trains further. scripts/check/resume.lua does the second part from the file.
Nearly all the parameters have one shape, so that a state that went to the wrong one shows only in the results.
"""
import pathlib
import subprocess
import sys
import tempfile
import warnings

import torch
from torch import nn, optim
from torch.optim import lr_scheduler

NEAP = sys.argv[1] if len(sys.argv) > 1 else "build/neap"
STEPS = 5


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 4)
        self.mix = nn.Parameter(torch.randn(4, 4) / 2)
        self.shift = nn.Parameter(torch.randn(4))

    def forward(self, x):
        return self.fc(x).tanh() @ self.mix + self.shift


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = Block()
        self.unused = nn.Parameter(torch.randn(4))
        self.second = Block()
        self.mix = nn.Parameter(torch.randn(4, 4) / 2)
        self.tied = self.second.fc.weight

    def forward(self, x):
        return self.second(self.first(x) @ self.mix) @ self.tied


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = nn.MultiheadAttention(4, 2, add_bias_kv=True, kdim=4, vdim=4)
        self.lstm = nn.utils.weight_norm(nn.LSTM(4, 2, 2, bidirectional=True), "weight_hh_l0")
        self.decoder = nn.TransformerDecoderLayer(4, 2, 4, 0.0)
        self.normed = nn.utils.parametrizations.weight_norm(nn.Linear(4, 4))
        self.spectral = nn.utils.spectral_norm(nn.Linear(4, 4))
        self.gain = nn.Parameter(torch.randn(4))

    def forward(self, x):
        x = self.lstm(self.attention(x, x, x)[0] + x)[0]
        return self.spectral(self.normed(self.decoder(x, x))) * self.gain


LISTS = {
    "whole": lambda m: m.parameters(),
    "named": lambda m: sorted(m.named_parameters(), key=lambda pair: pair[0]),
    "split": lambda m: [{"params": [p for p in m.parameters() if p.dim() > 1], "weight_decay": 0.1},
                        {"params": [p for p in m.parameters() if p.dim() == 1], "lr": 0.003}],
    "by_hand": lambda m: [m.first.fc.weight, m.first.mix, m.mix],
    "joined": lambda m: [*m.second.parameters(), *m.first.parameters(), m.mix],
}
OPTIMIZERS = [
    ("SGD", {}), ("SGD", dict(momentum=0.9, dampening=0.1)), ("SGD", dict(momentum=0.9, nesterov=True, foreach=True)),
    ("Adam", dict(amsgrad=True, betas=(0.8, 0.9))), ("Adam", dict(fused=True, maximize=True)), ("AdamW", {}),
    ("AdamW", dict(lr=torch.tensor(0.01, dtype=torch.float64))), ("RMSprop", dict(momentum=0.5, centered=True)),
    ("Adagrad", dict(lr_decay=0.1, initial_accumulator_value=0.1)), ("LBFGS", dict(max_iter=2, history_size=4)),
    ("LBFGS", dict(lr=1, max_iter=2, max_eval=25, line_search_fn="strong_wolfe")),
]
SCHEDULERS = [
    ("StepLR", dict(step_size=3)), ("MultiStepLR", dict(milestones=[1, 7, 7])), ("ExponentialLR", dict(gamma=0.9)),
    ("ConstantLR", dict(total_iters=7)), ("LinearLR", dict(total_iters=8)), ("PolynomialLR", dict(total_iters=12)),
    ("CosineAnnealingLR", dict(T_max=7)), ("CosineAnnealingWarmRestarts", dict(T_0=2, T_mult=2)),
    ("OneCycleLR", dict(max_lr=0.1, total_steps=12)),
    ("OneCycleLR", dict(max_lr=0.1, epochs=3, steps_per_epoch=4, three_phase=True, anneal_strategy="linear")),
    ("ReduceLROnPlateau", dict(patience=2, min_lr=2e-4)), ("LambdaLR", {}), ("MultiplicativeLR", {}),
    ("SequentialLR", dict(milestones=[3])), ("SequentialLR", dict(milestones=[7])),
]


def make_scheduler(name, options, optimizer):
    if name == "SequentialLR":
        options = dict(options, schedulers=[lr_scheduler.LinearLR(optimizer),
                                            lr_scheduler.CosineAnnealingLR(optimizer, 9)])
    if name in ("LambdaLR", "MultiplicativeLR"):
        options = dict(lr_lambda=lambda epoch: 1 / (1 + epoch))
    return getattr(lr_scheduler, name)(optimizer, **options)


def record(path, network, listing, optimizer_case, scheduler_case=None):
    model, x = network().double(), torch.randn(6, 4, dtype=torch.float64)
    optimizer = getattr(optim, optimizer_case[0])(LISTS[listing](model), **{"lr": 0.01, **optimizer_case[1]})
    scheduler = scheduler_case and make_scheduler(*scheduler_case, optimizer)

    def closure():
        model.zero_grad()
        loss = (model(x) - x).square().mean()
        loss.backward()
        return loss

    def train():
        for _ in range(STEPS):
            optimizer.step(closure)
            if scheduler:
                scheduler.step(*[1.0] * (scheduler_case[0] == "ReduceLROnPlateau"))

    train()
    saved = dict(network=network.__name__, listing=listing, x=x, steps=STEPS, model=model.state_dict(),
                 optimizer_name=optimizer_case[0], optimizer=optimizer.state_dict(),
                 scaler=torch.amp.GradScaler("cpu", init_scale=8.0).state_dict())
    if scheduler:
        saved.update(scheduler_name=scheduler_case[0], scheduler_options=scheduler_case[1],
                     scheduler=scheduler.state_dict())
    torch.save(saved, f"{path}.pt")
    train()
    torch.save(model.state_dict(), f"{path}.after.pt")
    return path


def main():
    warnings.simplefilter("ignore", FutureWarning)
    torch.manual_seed(0)
    torch.set_num_threads(1)
    cases = [(Net, listing, case) for listing in LISTS for case in OPTIMIZERS
             if (listing, case[0]) != ("split", "LBFGS")]
    cases += [(Layers, listing, ("RMSprop", dict(eps=1e-3))) for listing in ("whole", "named", "split")]
    cases += [(Net, "split", ("AdamW", {}), case) for case in SCHEDULERS]
    with tempfile.TemporaryDirectory() as folder:
        paths = [record(f"{folder}/{i}", *case) for i, case in enumerate(cases)]
        sys.exit(subprocess.call([NEAP, pathlib.Path(__file__).parent / "check/resume.lua", *paths]))


main()
