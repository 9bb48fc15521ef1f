//! LibvirtQuery: a tenant's question that only the manager can answer.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::schema;

/// What is asked. The commands write it, and the manager deletes it after two minutes without a change.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "infrastructure.cluster.x-k8s.io", version = "v1alpha1", kind = "LibvirtQuery", namespaced)]
#[kube(status = "LibvirtQueryStatus", derive = "PartialEq", plural = "libvirtqueries")]
#[kube(doc = "A question that a command puts to the manager, for someone who may not read the hosts.")]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct LibvirtQuerySpec {
    /// `Hosts` asks for the hosts that the namespace may use, and `Console` for the end of a machine's console.
    pub topic: QueryTopic,
    /// For `Console`, the LibvirtMachine.
    #[schemars(transform = schema::object_name)]
    pub machine: Option<String>,
    /// Each change of this asks again. A console then goes on where the last answer ended.
    #[schemars(range(min = 0, max = 2_000_000_000))]
    pub round: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum QueryTopic {
    #[default]
    Hosts,
    Console,
}

impl LibvirtQuerySpec {
    pub fn of_hosts() -> Self {
        Self::default()
    }

    pub fn of_console(machine: &str) -> Self {
        Self { topic: QueryTopic::Console, machine: Some(machine.to_owned()), round: None }
    }
}

/// The manager's reply.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct LibvirtQueryStatus {
    /// The console's text without its secrets, or a JSON list of LibvirtHosts without what a tenant may not know.
    pub answer: Option<String>,
    /// Why there is no answer.
    pub error: Option<String>,
    /// The generation that this status answers.
    pub observed_generation: Option<i64>,
}
