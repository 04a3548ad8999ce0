//! Samples in, verdicts out: did a change slow a workload, and when did a series shift?
