//! Evidence in, findings out: why a connection or a task is stalled.
