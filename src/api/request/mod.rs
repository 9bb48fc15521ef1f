//! What every request to the API server needs, from the manager or from a command.

mod client;
mod proxy;
mod route;

use std::time::Duration;

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::{Value, json};

#[doc(hidden)]
pub use self::client::Server;
#[doc(hidden)]
pub use self::route::{Route, may_be_a_tenants, vet_server};

pub const FIELD_MANAGER: &str = "capi-libvirt";
const DEADLINE: Duration = Duration::from_secs(15);

/// Limits a request's time. kube's client does not, so a frozen API server would hold a worker for ever.
pub async fn with_deadline<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T> {
    let answer = tokio::time::timeout(DEADLINE, request).await.context("the API server did not answer in time")?;
    Ok(answer?)
}

/// Returns a value as JSON without what Rust calls `None` or an empty list, which the schemas have no place for.
pub fn pruned(value: impl Serialize) -> Value {
    let mut value = json!(value);
    prune(&mut value);
    value
}

fn prune(value: &mut Value) {
    match value {
        Value::Array(items) => {
            for item in items {
                prune(item);
            }
        }
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null() && !field.as_array().is_some_and(Vec::is_empty));
            for field in fields.values_mut() {
                prune(field);
            }
        }
        _ => {}
    }
}
