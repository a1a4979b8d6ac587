"""The irradiance paper's LSTM against a stock Trainer and DataLoader with Adam's default rate.

The loss to reach is the higher of the two sides' best validation losses, so both reach it.

usage: python benchmarks/methods/lstm.py IRRADIANCE_SITE.yaml        (ONEDNN_MAX_CPU_ISA=AVX2 rules bfloat16 out)
"""

import sys

import torch
from harness import study_history, study_model, timed
from stock import StockLstm, tensors

history = study_history("lstm-irradiance", sys.argv[1])
for seed in range(5):
    model = study_model(history, "lstm-64", seed)
    ours, _ = timed(model.fit, history.train, history.stop)
    curve = model.curves["stop_loss"]
    torch.manual_seed(seed)
    stock = StockLstm(model, 0.001).fit(tensors(model, history.train), tensors(model, history.stop), 200).stop_losses
    goal = max(min(curve), min(loss for _, loss in stock))
    theirs = next(seconds for seconds, loss in stock if loss <= goal)
    reached = ours * next(epoch + 1 for epoch, loss in enumerate(curve) if loss <= goal) / len(curve)
    print(
        f"seed {seed}: best loss {min(curve):.5f} against {min(loss for _, loss in stock):.5f}. "
        f"To the same loss {reached:.1f} s against {theirs:.1f} s: {theirs / reached:.1f} times faster. "
        f"Whole fit {ours:.1f} s against {stock[-1][0]:.1f} s: {stock[-1][0] / ours:.1f} times"
    )
