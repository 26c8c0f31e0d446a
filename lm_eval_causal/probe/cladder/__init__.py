"""The yes-or-no probe of the CLadder study: its stories, its classifier, and its interventions."""
