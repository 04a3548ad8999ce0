//! Whole tables of sockets and of counters, from any system.

use crate::{assert_clean, causes, diagnose, only, refusal, sample, shows};

fn rows(many: u32, row: &str) -> String {
    (0..many)
        .map(|it| row.replace('#', &(40_000 + it).to_string()) + "\n")
        .collect()
}

#[test]
fn a_close_wait_leak_is_one_finding_from_any_tool() {
    let tools = [
        (
            "CLOSE-WAIT 1 0 192.0.2.1:8443 192.0.2.2:# users:((\"orders\",pid=812,fd=9))",
            Some("orders (pid 812)"),
        ),
        (
            "tcp 1 0 192.0.2.1:8443 192.0.2.2:# CLOSE_WAIT 812/orders",
            Some("orders (pid 812)"),
        ),
        ("tcp4 0 0 192.0.2.1.8443 192.0.2.2.# CLOSE_WAIT", None),
        (
            "  TCP    192.0.2.1:8443    192.0.2.2:#    CLOSE_WAIT    812",
            Some("pid 812"),
        ),
        (
            "192.0.2.1    8443    192.0.2.2    #    CloseWait    Internet",
            None,
        ),
        (
            "orders 812 app 9u IPv4 5551 0t0 TCP 192.0.2.1:8443->192.0.2.2:# (CLOSE_WAIT)",
            Some("orders (pid 812)"),
        ),
    ];
    for (row, process) in tools {
        let report = diagnose(rows(180, row));
        let finding = only(&report);
        assert_eq!(causes(&report), ["close-wait-leak"], "{row}");
        assert_eq!(
            (&*finding.subject, finding.process.as_deref()),
            ("192.0.2.1:8443 -> 192.0.2.2:*", process)
        );
        shows(finding, &["180 sockets"]);
        assert_clean(&diagnose(rows(10, row)));
    }
    let client = "CLOSE-WAIT 32 0 192.0.2.1:# 192.0.2.2:443 rto:204 lastsnd:AGE lastrcv:AGE";
    let old = diagnose(rows(50, &client.replace("AGE", "600000")));
    assert_eq!(only(&old).subject, "192.0.2.1:* -> 192.0.2.2:443");
    assert_clean(&diagnose(rows(50, &client.replace("AGE", "40"))));
}

#[test]
fn many_connects_to_one_peer_are_failing_unless_more_get_through() {
    let pending = rows(12, "tcp 0 1 192.0.2.1:# 192.0.2.2:443 SYN_SENT");
    assert_eq!(only(&diagnose(&pending)).kind, Some("pending"));
    assert_clean(&diagnose(
        pending + &rows(300, "tcp 0 0 192.0.2.3:# 192.0.2.2:443 ESTABLISHED"),
    ));
}

#[test]
fn rows_of_other_protocols_are_passed_over() {
    let netstat = "Proto Recv-Q Send-Q Local Address Foreign Address (state)\n";
    let ss = "Netid State Recv-Q Send-Q Local Address:Port Peer Address:Port\n";
    let tables = [
        format!(
            "{netstat}icm6 7420 0 *.* *.*\nudp46 900000 0 *.5353 *.*\ndiv4 99 0 *.8668 *.*\nnew4 99 0 *.1 *.*"
        ),
        format!(
            "{netstat}sctp 900000 0 192.0.2.1:9 192.0.2.2:9 ESTABLISHED\nraw 99 0 0.0.0.0:1 0.0.0.0:* 7"
        ),
        format!("{ss}smc ESTAB 900000 0 192.0.2.1:9 192.0.2.2:9\nsctp LISTEN 9 1 *:9 *:*"),
    ];
    for table in tables {
        let report = diagnose(&table);
        assert_clean(&report);
        assert_eq!(
            (&*report.sources[0].holds, report.warnings.len()),
            ("no TCP sockets", 0),
            "{table}"
        );
    }
    let windows =
        diagnose("  TCP  [::1]:80  [::1]:50000  ESTABLISHED\n  UDP  0.0.0.0:123  *:*  4\n");
    assert_eq!(windows.sources[0].holds, "1 connection");
}

#[test]
fn rows_that_cannot_be_read_are_no_clean_bill() {
    let cut = diagnose(
        "State Recv-Q Send-Q Local Address:Port\n".to_owned()
            + &rows(3, "ESTAB 0 99999 192.0.2.1:#"),
    );
    assert!(!cut.conclusive && cut.warnings[0].contains("3 rows"));
    let refusals = [
        (
            rows(3, "  TCP    192.0.2.1:#    192.0.2.2:443    HERGESTELLT"),
            "language",
        ),
        (
            rows(
                3,
                "192.0.2.1.22 192.0.2.2.# 64240 9999 128872 0 ESTABLISHED",
            ),
            "layout",
        ),
        (
            rows(
                3,
                "1 09:00:00.1 192.0.2.1 → 192.0.2.2 TCP 66 # → 80 [ACK] Seq=1 Ack=1 Win=9 Len=0",
            ),
            "tshark",
        ),
        (
            "top - 09:00:00 up 3 days\n".to_owned() + &rows(9, "# root 20 0 java"),
            "it is not the output of",
        ),
        ("{\"sockets\": 3}\n".into(), "it is not the output of"),
    ];
    for (text, reason) in refusals {
        assert!(refusal(&text).contains(reason), "{text}");
    }
    assert!(!diagnose("#kernel\nUdpInDatagrams 9 0.0\n").conclusive);
}

#[test]
fn counters_show_that_most_connects_fail() {
    let forms = [
        "TcpActiveOpens 1000 0.0\nTcpPassiveOpens 90000 0.0\nTcpAttemptFails # 0.0",
        "Tcp: ActiveOpens PassiveOpens AttemptFails\nTcp: 1000 90000 #",
        "Tcp:\n    1000 active connections openings\n    # failed connection attempts",
        "tcp:\n\t1000 connection requests\n\t# embryonic connections dropped",
        "  Active Opens = 600\n  Failed Connection Attempts = #\n  Active Opens = 400\n  Failed Connection Attempts = 0",
    ];
    for form in forms {
        shows(
            only(&diagnose(form.replace('#', "900"))),
            &["90% of 1,000 connects"],
        );
        assert_clean(&diagnose(form.replace('#', "200")));
    }
    // A scan of a busy server resets handshakes that the server did not begin.
    assert_clean(&diagnose(forms[0].replace('#', "5000")));
    shows(
        only(&diagnose(sample("refused-netstat-s.txt"))),
        &["refused at once"],
    );
}

#[test]
fn loss_is_heavy_only_while_it_matters() {
    let socket = |info: &str| {
        diagnose(format!(
            "ESTAB 0 0 192.0.2.1:40404 192.0.2.2:80 rto:204 mss:1448 {info}"
        ))
    };
    for count in ["data_segs_out:4000", "segs_out:4000", "bytes_acked:4344000"] {
        shows(
            only(&socket(&format!("lastsnd:40 retrans:0/1000 {count}"))),
            &["(25%)"],
        );
    }
    assert_clean(&socket("lastsnd:900000 retrans:0/1000 data_segs_out:4000"));
    assert_clean(&socket(
        "lastsnd:40 retrans:0/1000 dsack_dups:990 data_segs_out:4000",
    ));
    assert_clean(&socket("lastsnd:40 retrans:0/6 data_segs_out:20"));
}
