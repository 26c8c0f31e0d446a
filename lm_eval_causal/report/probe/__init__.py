"""The leaderboard, findings and figures for runs of the linear probe on a model's hidden states."""
