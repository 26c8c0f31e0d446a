"""Leaderboards, figures and the HTML report. It reads stored runs, and needs no torch."""
