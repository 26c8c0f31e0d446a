"""The sentences for each kind of finding. `analysis/findings/` decides the findings."""
