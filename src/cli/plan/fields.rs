//! Finds mistyped fields in objects of our own kinds. The API server would name no alternative, and a parser drops them.

use serde_json::Value;

use super::json::{items, text};
use crate::api::GROUP;
use crate::model::suggestion;

/// Returns a sentence for each field of the object's spec that none of `definitions` has.
pub(super) fn unknown(object: &Value, definitions: &[Value]) -> Vec<String> {
    let is_ours = text(&object["apiVersion"]).starts_with(GROUP);
    let mut sentences = Vec::new();
    for definition in definitions.iter().filter(|each| is_ours && each["spec"]["names"]["kind"] == object["kind"]) {
        let schema = &definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
        compare("spec", &object["spec"], &schema["properties"]["spec"], &mut sentences);
    }
    sentences
}

fn compare(path: &str, value: &Value, schema: &Value, sentences: &mut Vec<String>) {
    for (index, item) in items(value).iter().enumerate() {
        compare(&format!("{path}[{index}]"), item, &schema["items"], sentences);
    }
    let (Some(fields), Some(known)) = (value.as_object(), schema["properties"].as_object()) else { return };
    for (name, field) in fields {
        match known.get(name) {
            Some(schema) => compare(&format!("{path}.{name}"), field, schema, sentences),
            None => sentences
                .push(format!("{path} has no field {name}; {}", suggestion(name, known.keys().map(String::as_str)))),
        }
    }
}
