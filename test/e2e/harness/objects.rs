//! Kubernetes objects as plain JSON, so that scenarios check the API as a user sees it and not our Rust types.

use kube::api::{DeleteParams, GetParams, ListParams, Patch, PatchParams, PostParams};
use kube::core::Request;

use super::*;

#[derive(Clone, Copy, Debug)]
pub enum Scope {
    Cluster,
    Scenario,
    System,
    KubeSystem,
}

/// The API version, the kind and where its objects go.
#[derive(Clone, Copy, Debug)]
pub struct Kind(&'static str, &'static str, Scope);

const OURS: &str = "infrastructure.cluster.x-k8s.io/v1alpha1";
const CORE: &str = "cluster.x-k8s.io/v1beta2";
const IPAM: &str = "ipam.cluster.x-k8s.io/v1beta2";

pub const HOST: Kind = Kind(OURS, "LibvirtHost", Scope::Cluster);
pub const IMAGE: Kind = Kind(OURS, "LibvirtImage", Scope::Cluster);
pub const TYPE: Kind = Kind(OURS, "LibvirtInstanceType", Scope::Cluster);
pub const TOMBSTONE: Kind = Kind(OURS, "LibvirtTombstone", Scope::Cluster);
pub const MIGRATION: Kind = Kind(OURS, "LibvirtMigration", Scope::Cluster);
pub const QUOTA: Kind = Kind(OURS, "LibvirtQuota", Scope::Scenario);
pub const CLUSTER: Kind = Kind(OURS, "LibvirtCluster", Scope::Scenario);
pub const MACHINE: Kind = Kind(OURS, "LibvirtMachine", Scope::Scenario);
pub const VOLUME: Kind = Kind(OURS, "LibvirtVolume", Scope::Scenario);
pub const TEMPLATE: Kind = Kind(OURS, "LibvirtMachineTemplate", Scope::Scenario);
pub const CLUSTER_TEMPLATE: Kind = Kind(OURS, "LibvirtClusterTemplate", Scope::Scenario);
pub const CAPI_CLUSTER: Kind = Kind(CORE, "Cluster", Scope::Scenario);
pub const CAPI_MACHINE: Kind = Kind(CORE, "Machine", Scope::Scenario);
pub const MACHINE_SET: Kind = Kind(CORE, "MachineSet", Scope::Scenario);
pub const DEPLOYMENT: Kind = Kind(CORE, "MachineDeployment", Scope::Scenario);
pub const CONTROL_PLANE: Kind = Kind("controlplane.cluster.x-k8s.io/v1beta2", "KubeadmControlPlane", Scope::Scenario);
pub const HEALTH_CHECK: Kind = Kind(CORE, "MachineHealthCheck", Scope::Scenario);
pub const CLAIM: Kind = Kind(IPAM, "IPAddressClaim", Scope::Scenario);
pub const IP_POOL: Kind = Kind("ipam.cluster.x-k8s.io/v1alpha2", "InClusterIPPool", Scope::Scenario);
pub const NAMESPACE: Kind = Kind("v1", "Namespace", Scope::Cluster);
pub const NODE: Kind = Kind("v1", "Node", Scope::Cluster);
pub const POD: Kind = Kind("v1", "Pod", Scope::KubeSystem);
pub const CONFIG_MAP: Kind = Kind("v1", "ConfigMap", Scope::KubeSystem);
pub const SERVICE: Kind = Kind("v1", "Service", Scope::Scenario);
pub const SIGNING_REQUEST: Kind = Kind("certificates.k8s.io/v1", "CertificateSigningRequest", Scope::Cluster);
pub const EVENT: Kind = Kind("v1", "Event", Scope::Scenario);
pub const WEBHOOK: Kind = Kind("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", Scope::Cluster);
pub const SECRET: Kind = Kind("v1", "Secret", Scope::Scenario);
pub const CREDENTIALS: Kind = Kind("v1", "Secret", Scope::System);
pub const LEASE: Kind = Kind("coordination.k8s.io/v1", "Lease", Scope::System);

pub struct Api {
    runtime: tokio::runtime::Runtime,
    client: kube::Client,
}

impl Api {
    pub fn connect(kubeconfig: &str) -> Self {
        #[allow(deprecated)]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let client = runtime.block_on(async { kube::config::Kubeconfig::read_from(kubeconfig).unwrap().try_into() });
        Self { client: client.unwrap(), runtime }
    }
}

macro_rules! send {
    ($lab:expr, $request:expr) => {
        $lab.api.runtime.block_on($lab.api.client.request::<Value>($request.unwrap())).map_err(|error| match error {
            kube::Error::Api(status) => status.message,
            other => other.to_string(),
        })
    };
}

pub fn name_of(object: &Value) -> String {
    text(&object["metadata"]["name"])
}

pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

pub fn condition(object: &Value, kind: &str) -> Value {
    object["status"]["conditions"]
        .as_array()
        .and_then(|all| all.iter().find(|each| each["type"] == kind))
        .cloned()
        .unwrap_or_default()
}

pub fn ready_message(object: &Value) -> String {
    text(&condition(object, "Ready")["message"])
}

impl Lab {
    fn collection(&self, Kind(version, kind, scope): Kind) -> Request {
        let root = if version == "v1" { "api" } else { "apis" };
        let namespace = match scope {
            Scope::Cluster => String::new(),
            Scope::Scenario => format!("/namespaces/{}", self.namespace),
            Scope::System => format!("/namespaces/{SYSTEM}"),
            Scope::KubeSystem => "/namespaces/kube-system".into(),
        };
        Request::new(format!("/{root}/{version}{namespace}/{}s", kind.to_lowercase()))
    }

    pub fn try_create(&self, kind: Kind, name: &str, fields: Value) -> Result<Value, String> {
        let mut object = merged(json!({"apiVersion": kind.0, "kind": kind.1}), fields);
        object["metadata"]["name"] = json!(name);
        send!(self, self.collection(kind).create(&PostParams::default(), object.to_string().into_bytes()))
    }

    #[track_caller]
    pub fn create(&self, kind: Kind, name: &str, fields: Value) -> Value {
        self.try_create(kind, name, fields).unwrap()
    }

    /// `Null` if there is none.
    pub fn get(&self, kind: Kind, name: &str) -> Value {
        match send!(self, self.collection(kind).get(name, &GetParams::default())) {
            Err(error) if error.contains("not found") => Value::Null,
            other => other.unwrap(),
        }
    }

    pub fn list(&self, kind: Kind) -> Vec<Value> {
        send!(self, self.collection(kind).list(&ListParams::default())).unwrap()["items"].as_array().unwrap().clone()
    }

    pub fn try_patch(&self, kind: Kind, name: &str, patch: Value, dry_run: bool) -> Result<Value, String> {
        send!(
            self,
            self.collection(kind).patch(name, &PatchParams { dry_run, ..PatchParams::default() }, &Patch::Merge(patch))
        )
    }

    #[track_caller]
    pub fn patch(&self, kind: Kind, name: &str, patch: Value) {
        self.try_patch(kind, name, patch, false).unwrap();
    }

    #[track_caller]
    pub fn patch_status(&self, kind: Kind, name: &str, status: Value) {
        let patch = Patch::Merge(json!({"status": status}));
        send!(self, self.collection(kind).patch_subresource("status", name, &PatchParams::default(), &patch)).unwrap();
    }

    pub fn delete(&self, kind: Kind, name: &str) {
        let result = send!(self, self.collection(kind).delete(name, &DeleteParams::default()));
        assert!(result.as_ref().err().is_none_or(|error| error.contains("not found")), "{result:?}");
    }

    #[track_caller]
    pub fn wait_gone(&self, kind: Kind, name: &str) {
        wait_until_eq(|| self.get(kind, name), Value::Null);
    }

    /// The object, once its condition of that type has this reason and its message holds `words`.
    #[track_caller]
    pub fn wait_condition(&self, kind: Kind, name: &str, type_: &str, reason: &str, words: &str) -> Value {
        wait_for(&format!("{} {name} to be {reason} with {words:?}", kind.1), || {
            let object = self.get(kind, name);
            let found = condition(&object, type_);
            let is_current = found["observedGeneration"] == object["metadata"]["generation"];
            if is_current && found["reason"] == reason && text(&found["message"]).contains(words) {
                Ok(object)
            } else {
                Err(found.to_string())
            }
        })
    }

    #[track_caller]
    pub fn wait_reason(&self, kind: Kind, name: &str, reason: &str, words: &str) -> Value {
        self.wait_condition(kind, name, "Ready", reason, words)
    }

    /// The provider's, in order, such as `Normal Placed`.
    pub fn events_of(&self, name: &str) -> Vec<String> {
        let events = self
            .list(EVENT)
            .into_iter()
            .filter(|event| event["source"]["component"] == "capi-libvirt" && event["involvedObject"]["name"] == name);
        events.map(|event| format!("{} {}", text(&event["type"]), text(&event["reason"]))).collect()
    }

    /// An Event is sent apart from the status that it tells of, and may arrive after it.
    #[track_caller]
    pub fn wait_event(&self, name: &str, event: &str) {
        wait_until_eq(|| self.events_of(name).iter().any(|each| each == event), true);
    }

    #[track_caller]
    pub fn wait_ready(&self, kind: Kind, name: &str) -> Value {
        let object = self.wait_reason(kind, name, "Ready", "");
        assert_eq!(condition(&object, "Ready")["status"], "True");
        object
    }

    pub fn count_with_reason(&self, reason: &str) -> usize {
        self.list(MACHINE).iter().filter(|machine| condition(machine, "Ready")["reason"] == reason).count()
    }

    pub fn apply(&self, yaml: &str) {
        pipe("kubectl", &["apply", "--namespace", &self.namespace, "-f", "-"], yaml);
    }

    /// By force, since the scenario may have failed anywhere.
    pub(super) fn remove_all_objects(&self) {
        let owners = [CAPI_CLUSTER, CONTROL_PLANE, DEPLOYMENT, MACHINE_SET, CAPI_MACHINE];
        let owned = [
            MIGRATION,
            VOLUME,
            SERVICE,
            SIGNING_REQUEST,
            MACHINE,
            CLUSTER,
            TEMPLATE,
            QUOTA,
            CLAIM,
            HOST,
            IMAGE,
            TYPE,
            TOMBSTONE,
            NODE,
            CREDENTIALS,
            LEASE,
        ];
        self.delete(CONFIG_MAP, "kubeadm-config");
        for _ in 0..100 {
            let left: Vec<_> = owners
                .iter()
                .chain(&owned)
                .flat_map(|kind| self.list(*kind).into_iter().map(|each| (*kind, name_of(&each))))
                .collect();
            if left.is_empty() {
                return;
            }
            for (kind, name) in left {
                let _ = send!(self, self.collection(kind).delete(&name, &DeleteParams::default()));
                let _ = self.try_patch(kind, &name, json!({"metadata": {"finalizers": null}}), false);
            }
        }
    }
}
