//! What every host's `status` must come to, once no fault is left.

use serde_json::Value;

use super::{Kind, Violation};

/// What is still wrong, going by each host's name and status. That of an agent which does not answer
/// is null.
pub fn unhealed(statuses: &[(&str, Value)], generation: u64) -> Option<Violation> {
    let holder = |status: &Value| status["roles"][0]["incarnation"].as_str().map(String::from);
    let first = holder(&statuses.first()?.1);
    for (host, status) in statuses {
        let (kind, text) = match holder(status) {
            None => (Kind::Vacancy, format!("{host} knows no holder of the role")),
            its if its != first => (
                Kind::Vacancy,
                format!("{host} has another holder than the rest"),
            ),
            _ if status["generation"] != generation => (
                Kind::Change,
                format!(
                    "{host} is not at generation {generation}: {}",
                    status["warnings"]
                ),
            ),
            _ => continue,
        };
        return Some(Violation { kind, text });
    }
    None
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_vacant_role_a_disputed_one_and_a_stuck_change_are_each_found() {
        let status =
            |holder: Value, at| json!({"generation": at, "roles": [{"incarnation": holder}]});
        let with_b = |b| unhealed(&[("a", status(json!("1"), 2)), ("b", b)], 2).map(|it| it.kind);
        assert_eq!(with_b(status(json!("1"), 2)), None);
        assert_eq!(with_b(status(Value::Null, 2)), Some(Kind::Vacancy));
        assert_eq!(with_b(Value::Null), Some(Kind::Vacancy));
        assert_eq!(with_b(status(json!("2"), 2)), Some(Kind::Vacancy));
        assert_eq!(with_b(status(json!("1"), 1)), Some(Kind::Change));
    }
}
