//! Ways to read the objects of kinds for which we have no types.

use anyhow::{Result, anyhow};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::model::Key;

/// Returns a string's text, and none for any other value.
pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Returns an array's items, and none for any other value.
pub(super) fn items(value: &Value) -> &[Value] {
    value.as_array().map(Vec::as_slice).unwrap_or_default()
}

/// Returns the value at the first of `pointers` that the object has, and null if it has none of them.
pub(super) fn first_of<'a>(object: &'a Value, pointers: &[&str]) -> &'a Value {
    pointers.iter().find_map(|pointer| object.pointer(pointer)).unwrap_or(&Value::Null)
}

pub(super) fn key_of(object: &Value) -> Key {
    Key::new(text(&object["metadata"]["namespace"]), text(&object["metadata"]["name"]))
}

/// Parses `value`, which is a part of `object`. An error names that object and the field.
pub(super) fn parse<T: DeserializeOwned>(value: &Value, object: &Value) -> Result<T> {
    serde_path_to_error::deserialize(value)
        .map_err(|error| anyhow!("{} {}: {error}", text(&object["kind"]), key_of(object)))
}

/// Returns whether all that `wanted` says is so in `live`, which also has the API server's defaults.
pub(super) fn is_within(wanted: &Value, live: &Value) -> bool {
    match (wanted, live) {
        (Value::Null, _) => true,
        (Value::Object(fields), _) => fields.iter().all(|(name, field)| is_within(field, &live[name])),
        (Value::Array(items), Value::Array(others)) => {
            items.len() == others.len() && items.iter().zip(others).all(|(item, other)| is_within(item, other))
        }
        (Value::Array(items), Value::Null) => items.is_empty(),
        _ => wanted == live,
    }
}
