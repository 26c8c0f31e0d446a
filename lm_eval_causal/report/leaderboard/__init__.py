"""The leaderboard's tables: rankings, models by tasks, items and correlations, with their tests and warnings."""
