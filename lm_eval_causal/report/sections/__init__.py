"""The sections of the HTML report. Each module builds its sections from one task's leaderboard."""
