"""The sentences that report each kind of finding (a conclusion about a run). `analysis/findings/` computes them."""
