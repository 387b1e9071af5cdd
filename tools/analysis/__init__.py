"""From a run's evidence to its case study."""
