"""`rmo view`: a local page on a run's verdicts, answers and reasons."""
