//! What is particular to the `sent` rule. Trouble at its watchers is in `watcher`.

mod bridges;
mod partitions;
mod tracepoints;
