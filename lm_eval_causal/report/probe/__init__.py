"""The probe's leaderboard, findings and figures."""
