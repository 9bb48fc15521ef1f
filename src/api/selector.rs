//! Choosing hosts and namespaces by label.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::schema;

pub type Labels = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LabelSelector {
    /// Labels that must all be present, with these values.
    #[serde(default)]
    #[schemars(extend("maxProperties" = 32, "additionalProperties" = {"type": "string", "maxLength": 63}))]
    pub match_labels: Labels,
    /// Requirements that must all hold.
    #[serde(default)]
    #[schemars(transform = schema::list(32))]
    pub match_expressions: Vec<Requirement>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = schema::rule("(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)", "values are required for In and NotIn, and forbidden for Exists and DoesNotExist"))]
pub struct Requirement {
    /// The label's name.
    #[schemars(length(min = 1, max = 317))]
    pub key: String,
    /// How the label relates to `values`.
    pub operator: Operator,
    /// The values for `In` and `NotIn`.
    #[serde(default)]
    #[schemars(transform = schema::list(256))]
    #[schemars(inner(length(max = 63)))]
    pub values: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Operator {
    #[default]
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl Requirement {
    fn holds_for(&self, labels: &Labels) -> bool {
        let value = labels.get(&self.key);
        let is_listed = value.is_some_and(|value| self.values.contains(value));
        match self.operator {
            Operator::In => is_listed,
            Operator::NotIn => !is_listed,
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
        }
    }
}

impl LabelSelector {
    /// An empty selector matches everything.
    pub fn matches(&self, labels: &Labels) -> bool {
        self.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.match_expressions.iter().all(|requirement| requirement.holds_for(labels))
    }
}

/// Returns whether a selector matches the labels. An omitted one matches everything.
pub fn selects(selector: &Option<LabelSelector>, labels: &Labels) -> bool {
    selector.as_ref().is_none_or(|selector| selector.matches(labels))
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AllowedNamespaces {
    /// Namespaces allowed by name.
    #[serde(default)]
    #[schemars(transform = schema::list_of(1024, schema::alias))]
    pub names: Vec<String>,
    /// Namespaces allowed by label. An empty selector allows all.
    pub selector: Option<LabelSelector>,
}

/// A namespace, as `allowedNamespaces` sees it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Tenant {
    pub namespace: String,
    /// This is `None` until the Namespace has been seen, since a `NotIn` selector must not match by ignorance.
    pub labels: Option<Labels>,
}

impl Tenant {
    /// Returns whether the namespace is allowed, by its name or by its labels. An omitted list allows all.
    pub fn is_in(&self, allowed: &Option<AllowedNamespaces>) -> bool {
        let Some(allowed) = allowed else { return true };
        if allowed.names.contains(&self.namespace) {
            return true;
        }
        match (&allowed.selector, &self.labels) {
            (Some(selector), Some(labels)) => selector.matches(labels),
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn allows(allowed: Value) -> bool {
        let tenant = Tenant { namespace: "team-a".into(), labels: Some([("tier".into(), "gold".into())].into()) };
        tenant.is_in(&from_value(allowed).unwrap())
    }

    #[test]
    fn omitted_allows_all_and_empty_allows_none() {
        assert!(allows(Value::Null));
        assert!(!allows(json!({})));
        assert!(allows(json!({"selector": {}})));
    }

    #[test]
    fn either_the_name_or_the_selector_is_enough() {
        assert!(allows(json!({"names": ["team-a"], "selector": {"matchLabels": {"tier": "iron"}}})));
        assert!(allows(json!({"names": ["team-b"], "selector": {"matchLabels": {"tier": "gold"}}})));
        assert!(!allows(json!({"names": ["team-b"], "selector": {"matchLabels": {"tier": "iron"}}})));
    }

    #[test]
    fn operators_work_as_in_kubernetes() {
        let holds = |key, operator, values: &[&str]| {
            allows(json!({"selector": {"matchExpressions": [{"key": key, "operator": operator, "values": values}]}}))
        };
        assert!(holds("tier", "In", &["gold"]) && !holds("tier", "NotIn", &["gold"]));
        assert!(holds("other", "NotIn", &["gold"]) && !holds("other", "In", &["gold"]));
        assert!(holds("tier", "Exists", &[]) && !holds("tier", "DoesNotExist", &[]));
    }
}
