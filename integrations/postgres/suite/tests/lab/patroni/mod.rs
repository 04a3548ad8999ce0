//! `make bench-postgres`: the recipe beside Patroni and plain synchronous replication. It prints
//! Markdown, and fails for a lost commit or a broken setup, never for a slow result.

mod etcd;
mod outage;
mod pair;
mod pgbench;
mod rival;
mod statistics;
mod throughput;
mod trial;
mod writer;

fn print_head(columns: &[&str]) {
    println!("\n| {} |", columns.join(" | "));
    println!("|{}", " --- |".repeat(columns.len()));
}
