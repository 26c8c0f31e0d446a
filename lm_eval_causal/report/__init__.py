"""Builds leaderboards, figures and the HTML report from stored runs, without needing torch."""
