"""`opd import`: a run that was measured elsewhere becomes a run folder."""
