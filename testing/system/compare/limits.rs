//! Small files that would grow into very large ones.

use super::*;

fn list(n: usize, item: impl Fn(usize) -> String) -> String {
    Vec::from_iter((0..n).map(item)).join(",")
}

#[test]
fn a_long_text_cannot_be_multiplied() {
    let long = "x".repeat(100_000);
    let keys = list(5000, |it| format!(r#""k{it}":1"#));
    let values = list(2000, |it| format!("{}.5", it % 7));
    for (content, reason) in [
        (format!(r#"{{"{long}":{{{keys}}}}}"#), "limit of 500 bytes"),
        (format!("{long},b\n1,2\n3,4\n"), "limit of 500 bytes"),
        (
            format!(r#"{{"name":"{long}","ms":[{values}]}}"#),
            "repeat a long text",
        ),
        (
            format!(
                "name,{}\n{long},{values}\n",
                list(2000, |it| format!("m{it}_ms"))
            ),
            "limit of 64 MiB",
        ),
        (
            format!("Benchmark{long} 1 2 ns/op\n"),
            "limit of 16384 bytes",
        ),
        (
            format!(
                r#"{{"commit_hash":"c","params":{{}},"results":{{"t":{{"result":null,"params":[{}]}}}}}}"#,
                list(60, |_| "[1,2]".into())
            ),
            "200000 cases",
        ),
    ] {
        Desk::new().write("a", content).refuses("trend a", reason);
    }
}

#[test]
fn a_workbook_that_unpacks_to_too_much_is_refused() {
    let mut book = include_bytes!("samples/sheets.xlsx").to_vec();
    // In the archive's directory, the unpacked size of a part stands 24 bytes into its entry.
    let entry = book.windows(4).rposition(|it| it == b"PK\x01\x02").unwrap();
    book[entry + 24..entry + 28].copy_from_slice(&(1u32 << 30).to_le_bytes());
    Desk::new()
        .write("a", book)
        .refuses("trend a", "limit of 128 MiB");
}
