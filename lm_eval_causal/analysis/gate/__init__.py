"""The regression gate: decides from paired per-document values whether a NEW run is worse than a BASE run."""
