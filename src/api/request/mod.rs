//! What every request to the API server needs, from the manager or from a command.

mod client;
mod proxy;
mod route;

use std::time::Duration;

use anyhow::{Context, Result};
pub use client::Server;
pub use route::{Route, may_be_a_tenants, vet_server};
use serde::Serialize;
use serde_json::{Value, json};

pub const FIELD_MANAGER: &str = "capi-libvirt";
const DEADLINE: Duration = Duration::from_secs(15);

/// kube's client has no deadline of its own, and a frozen API server would hold a worker for ever.
pub async fn with_deadline<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T> {
    Ok(tokio::time::timeout(DEADLINE, request).await.context("the API server did not answer in time")??)
}

/// JSON without what Rust calls `None` or an empty list, which the schemas have no place for.
pub fn pruned(value: impl Serialize) -> Value {
    fn prune(value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(prune),
            Value::Object(fields) => {
                fields.retain(|_, field| !field.is_null() && field.as_array().is_none_or(|items| !items.is_empty()));
                fields.values_mut().for_each(prune);
            }
            _ => {}
        }
    }
    let mut value = json!(value);
    prune(&mut value);
    value
}
