use safetimer_diagnose::{Case, Fault, Report};

use crate::{add, diagnose, diagnose_all, only, shows, sockets};

const RESET: &str = "WARN pool: java.net.SocketException: Connection reset";

/// One line a second, of which every `every`th is `error`.
fn log(lines: u32, every: u32, error: &str) -> String {
    let line = |n: u32| {
        let text = if n.is_multiple_of(every) {
            error
        } else {
            "INFO served a request"
        };
        format!(
            "2024-03-01 {:02}:{:02}:{:02},120 {text}\n",
            n / 3600,
            n / 60 % 60,
            n % 60
        )
    };
    (1..=lines).map(line).collect()
}

fn compare(baseline: &str, log: &str) -> Report {
    let mut case = Case::default();
    case.read_baseline("baseline", baseline.as_bytes()).unwrap();
    add(&mut case, "log", log.as_bytes()).unwrap();
    case.finish()
}

#[test]
fn errors_are_found_in_logs_of_many_shapes() {
    let lines = [
        "Caused by: com.example.StoreException: Your socket connection to the server was not read from or written to within the timeout period.",
        "19/06/25 10:00:01 ERROR Executor: java.net.SocketTimeoutException: Read timed out",
        r#"{"level":"error","ts":1700000000.5,"msg":"dial tcp 10.0.0.9:5432: i/o timeout"}"#,
        "2024/03/01 10:00:01 [error] 7#7: *9 upstream timed out (110: Connection timed out) while connecting to upstream",
        "Mar  1 10:00:01 web1 node[31]: Error: read ECONNRESET",
        "requests.exceptions.ReadTimeout: HTTPSConnectionPool(host='example.com', port=443)",
        "time=2024-03-01T10:00:01Z level=warn err=\"context deadline exceeded\"",
        "E0301 10:00:01.5 rpc.go:9] timeout waiting for the reply",
        "\x1b[31mERROR\x1b[0m BrokenPipeError: [Errno 32] Broken pipe",
        "10:00:01 WARN request timeout: 30000 ms exceeded",
    ];
    for line in lines {
        assert_eq!(diagnose(line).findings.len(), 1, "{line}");
    }
}

#[test]
fn settings_and_counts_are_not_errors() {
    let lines = [
        "INFO Setting socket timeout to 30s",
        "INFO config: read timeout=30s, connectTimeout: 5000, connection timeout: 10 s",
        "WARN spark.network.timeout is deprecated",
        "INFO stats: 0 timed out, timeouts=0, ECONNRESET=0, errors=0",
        "INFO closed an idle session that timed out",
        "INFO GET /api/watch?timeout=5 200",
        "INFO {\"timed_out\":false,\"timeout\":30} from the prepipeline",
        "INFO Session established, negotiated timeout = 4000",
        "INFO ok\n\tat io.netty.handler.timeout.ReadTimeoutHandler.channelRead(ReadTimeoutHandler.java:9)",
        "INFO 10:00:01 proxied 200 512 10.0.0.1:80 10.0.0.2:5555",
    ];
    for line in lines {
        let report = diagnose(line);
        assert!(
            report.findings.is_empty() && report.connections == 0,
            "{line}"
        );
    }
}

#[test]
fn only_new_or_far_more_frequent_errors_count() {
    let baseline = log(1000, 200, RESET);
    assert!(
        compare(&baseline, &log(10_000, 150, RESET))
            .findings
            .is_empty()
    );
    assert!(compare(&baseline, &log(20, 10, RESET)).findings.is_empty());
    shows(
        only(&compare(&baseline, &log(1000, 10, RESET))),
        &["100 times in", "times the rate"],
    );
    let new = compare(
        &baseline,
        &(baseline.clone() + "ERROR write: broken pipe\n"),
    );
    assert_eq!(
        (&*only(&new).subject, only(&new).kind),
        ("broken pipe", Some("new"))
    );
}

#[test]
fn a_log_of_errors_alone_is_compared_by_time() {
    let errors =
        |log: String| String::from_iter(log.split_inclusive('\n').filter(|it| it.contains("WARN")));
    let baseline = errors(log(6000, 200, RESET));
    assert!(
        compare(&baseline, &errors(log(60_000, 200, RESET)))
            .findings
            .is_empty()
    );
    assert_eq!(
        compare(&baseline, &errors(log(30, 1, RESET)))
            .findings
            .len(),
        1
    );
}

#[test]
fn an_error_is_joined_to_the_socket_that_it_names() {
    let report = diagnose_all(&[
        b"ERROR write to 198.51.100.9:443: i/o timeout",
        sockets::REPORTED.as_bytes(),
    ]);
    assert_eq!(report.findings[1].fault, Fault::ThisHost);
}
