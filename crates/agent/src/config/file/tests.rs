use super::*;
use crate::config::{Plan, init};

const GOOD: &str = "rule = \"sent\"\ntimeout = \"100ms\"\nwatchers = [\"c\", \"a\"]\n\
                    [hosts]\na = \"192.0.2.1\"\nb = \"192.0.2.2\"\nc = \"192.0.2.3\"\n";

fn load(bytes: &[u8]) -> Result<Config> {
    let dir = tempfile::tempdir()?;
    let path = dir.path().join("safetimer.toml");
    std::fs::write(&path, bytes)?;
    let key_file = PathBuf::new();
    Config::load(&path).map(|config| Config { key_file, ..config })
}

fn plan(hosts: &[&str], rule: Option<Rule>) -> Plan {
    let address = |place| format!("2001:db8::{place}");
    let hosts = (hosts.iter().zip(1..)).map(|(name, place)| parse_host(name, &[&address(place)]));
    Plan {
        hosts: hosts.collect::<Result<_>>().unwrap(),
        rule,
        timeout: Duration::from_millis(20),
    }
}

#[test]
fn watchers_come_first_in_their_own_order() {
    let config = load(GOOD.as_bytes()).unwrap();
    let names: Vec<_> = config.hosts.iter().map(|(name, _)| name.as_str()).collect();
    assert_eq!((names, config.watchers), (vec!["c", "a", "b"], 2));
    assert_eq!(config.timing.drift, Duration::from_millis(20));
}

#[test]
fn a_file_from_another_editor_reads_the_same() {
    let utf16 = GOOD.encode_utf16().flat_map(u16::to_le_bytes);
    for bytes in [
        GOOD.replace('\n', "\r\n").into_bytes(),
        GOOD.replace('\n', "\r").into_bytes(),
        GOOD.replace(' ', "\u{a0}").into_bytes(),
        format!("\u{feff}{GOOD}").into_bytes(),
        [0xff, 0xfe].into_iter().chain(utf16).collect(),
        [b"# caf\xe9\n", GOOD.as_bytes()].concat(),
        (GOOD.replace("sent", "Sent").replace("100ms", "0.1 S")).into_bytes(),
    ] {
        assert_eq!(load(&bytes).unwrap(), load(GOOD.as_bytes()).unwrap());
    }
}

#[test]
fn each_mistake_is_named() {
    for (from, to, message) in [
        ("timeout", "timeuot", "did you mean `timeout`?"),
        ("timeout", "Timeout", "did you mean `timeout`?"),
        ("timeout", "colour", "the settings are"),
        ("\"100ms\"", "100", "needs quotes and a unit"),
        ("100ms", "100", "not a time with a unit"),
        ("100ms", "1ms", "timeout must be between"),
        ("sent", "quorum", "at least three watchers"),
        ("rule", "version = \"1\"\nrule", "no quotes"),
        ("sent", "send", "not \"send\""),
        ("rule", "drift = \"95ms\"\nrule", "too thin"),
        ("rule", "drift = \"0s\"\nrule", "greater than zero"),
        ("rule", "max_lost = 0\nrule", "max_lost must be"),
        ("rule", "version = 2\nrule", "upgrade"),
        ("b =", "port = 9\nb =", "move it above"),
        ("\"c\",", "\"d\",", "\"d\" is not in [hosts]"),
        ("\"c\",", "\"a\",", "twice"),
        ("192.0.2.2", "192.0.2.1", "same address"),
        ("192.0.2.2", "2001:db8::2", "could not hear each other"),
        ("192.0.2.2", "db.example", "not an IPv4 or IPv6 address"),
        ("192.0.2.2", "224.0.0.1", "unicast"),
        ("\"192.0.2.2\"", "[]", "give it 1 to 4"),
        ("\"192.0.2.2\"", "[7]", "in quotes"),
        (
            "\"192.0.2.2\"",
            "['192.0.2.2', '10.0.0.2']",
            "needs the `quorum` rule",
        ),
    ] {
        let error = load(GOOD.replace(from, to).as_bytes()).unwrap_err();
        assert!(format!("{error:#}").contains(message), "{to}: {error:#}");
    }
    let error = load(&vec![b'#'; 2 << 20]).unwrap_err();
    assert!(error.to_string().contains("limit of 1 MiB"));
}

#[test]
fn init_writes_what_the_agent_reads_and_overwrites_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let plan = plan(&["db.one", "db-2"], Some(Rule::Sent));
    let (_, config) = init(&plan, dir.path()).unwrap();
    assert_eq!(config.hosts, plan.hosts);
    let expected = Timing::with_defaults(Rule::Sent, plan.timeout);
    assert_eq!(config.timing, expected);

    let key = config.read_key().unwrap();
    std::fs::remove_file(dir.path().join("safetimer.toml")).unwrap();
    let error = init(&plan, dir.path()).unwrap_err();
    assert!(error.to_string().contains("overwrites nothing"));
    assert_eq!(config.read_key().unwrap(), key);
}

#[test]
fn a_host_has_several_addresses_but_none_twice() {
    let dir = tempfile::tempdir().unwrap();
    let mut plan = plan(&["a", "b", "c"], None);
    plan.hosts[1] = parse_host("b", &["2001:db8::2", "2001:db8::2"]).unwrap();
    let error = init(&plan, dir.path()).unwrap_err();
    assert!(error.to_string().contains("b lists 2001:db8::2 twice"));
    plan.hosts[1] = parse_host("b", &["2001:db8::2", "2001:db8:1::2"]).unwrap();
    assert_eq!(init(&plan, dir.path()).unwrap().1.hosts, plan.hosts);
}

#[test]
fn init_never_picks_the_sent_rule_itself() {
    let dir = tempfile::tempdir().unwrap();
    let error = init(&plan(&["a", "b"], None), dir.path()).unwrap_err();
    assert!(error.to_string().contains("--rule sent"));
    let (_, config) = init(&plan(&["a", "b", "c", "d"], None), dir.path()).unwrap();
    assert_eq!((config.timing.rule, config.watchers), (Rule::Quorum, 3));
}
