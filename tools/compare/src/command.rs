//! The arguments and the output of `safetimer compare` and `safetimer trend`.

pub mod compare;
mod input;
mod output;
pub mod trend;

const FORMATS: &str = "\
It reads tables (CSV, TSV, Markdown, JSON records, .xlsx), and the output of asv, cargo bench,
criterion, fio, github-action-benchmark, Go, Google Benchmark, hyperfine, iperf3, JMH, memtier,
pgbench, pytest-benchmark, sysbench, wrk and YCSB.

It exits with 1 for a regression, for new failures, or for a change that may be either way. It exits
with 2 for bad input or if nothing could be judged, and otherwise with 0.";

fn exit_code(regressed: bool, judged: bool) -> u8 {
    match (regressed, judged) {
        (true, _) => 1,
        (false, true) => 0,
        (false, false) => 2,
    }
}
