//! What keeps a Node that has registered from serving its Machine.

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;

const UNINITIALIZED: &str = "node.cloudprovider.kubernetes.io/uninitialized";
const LONGEST_QUOTE: usize = 120;

const RKE2_WITHOUT_CONTROLLER: &str =
    "add cloudController to the RKE2ControlPlane's spec.serverConfig.disableComponents.kubernetesComponents";
const RKE2_WITHOUT_PROVIDER: &str = "remove the RKE2ControlPlane's spec.serverConfig.cloudProviderName, \
    and add cloudController to its spec.serverConfig.disableComponents.kubernetesComponents";
const K3S: &str = "set serverConfig.disableCloudController to true and serverConfig.cloudProviderName to \"\" \
    in the KThreesControlPlane and in each KThreesConfigTemplate";
const KUBELET_WITHOUT_ID: &str = "remove the kubelet's own provider-id, and any cloud controller manager";
const KUBELET_WITHOUT_PROVIDER: &str = "remove cloud-provider=external from the kubelet's arguments";

pub(super) fn provider_id(node: &Node) -> Option<&str> {
    node.spec.as_ref()?.provider_id.as_deref().filter(|id| !id.is_empty())
}

/// Names the Node, its trouble and the setting that mends it. `wanted` is its machine's provider ID.
pub(super) fn of(node: &Node, wanted: &str) -> Option<String> {
    let name = quote(&node.name_any());
    let info = node.status.as_ref().and_then(|status| status.node_info.as_ref());
    let version = info.map_or("", |info| &info.kubelet_version);
    let given = provider_id(node).unwrap_or(wanted);
    let is = |distribution: &str| {
        version.contains(&format!("+{distribution}")) || given.starts_with(&format!("{distribution}://"))
    };
    let (for_id, for_taint) = if is("rke2") {
        (RKE2_WITHOUT_CONTROLLER, RKE2_WITHOUT_PROVIDER)
    } else if is("k3s") {
        (K3S, K3S)
    } else {
        (KUBELET_WITHOUT_ID, KUBELET_WITHOUT_PROVIDER)
    };
    if given != wanted {
        return Some(format!(
            "Node {name} has the provider ID {}, not {wanted}, so its Machine cannot find it; \
             {for_id}, and then replace the Machine",
            quote(given)
        ));
    }
    let mut taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
    if taints.any(|taint| taint.key == UNINITIALIZED) {
        return Some(format!(
            "Node {name} has the taint {UNINITIALIZED}, which keeps Pods off it, and this provider has no cloud \
             controller to remove it; {for_taint}, and then remove the taint or replace the Machine"
        ));
    }
    None
}

/// The text is the tenant's.
fn quote(text: &str) -> String {
    text.chars().filter(|character| !character.is_control()).take(LONGEST_QUOTE).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn trouble(spec: Value, version: &str) -> Option<String> {
        let node =
            json!({"metadata": {"name": "n"}, "spec": spec, "status": {"nodeInfo": {"kubeletVersion": version}}});
        of(&from_value(node).unwrap(), "libvirt://1")
    }

    #[test]
    fn each_distribution_is_told_its_own_setting() {
        let tainted = json!({"taints": [{"key": UNINITIALIZED, "effect": "NoSchedule"}]});
        for (spec, version, fault, advice) in [
            (json!({"providerID": "rke2://n"}), "", "rke2://n", RKE2_WITHOUT_CONTROLLER),
            (json!({"providerID": "k3s://n"}), "", "k3s://n", K3S),
            (json!({"providerID": "libvirt://2"}), "v1.34.1", "libvirt://2", KUBELET_WITHOUT_ID),
            (tainted.clone(), "v1.34.1+rke2r1", UNINITIALIZED, RKE2_WITHOUT_PROVIDER),
            (tainted.clone(), "v1.34.1+k3s1", UNINITIALIZED, K3S),
            (tainted, "v1.34.1", UNINITIALIZED, KUBELET_WITHOUT_PROVIDER),
        ] {
            let message = trouble(spec, version).unwrap();
            assert!(message.starts_with("Node n ") && message.contains(fault) && message.contains(advice), "{message}");
        }
    }

    #[test]
    fn a_node_with_the_right_id_or_none_has_no_trouble() {
        let other_taint = json!([{"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}]);
        assert_eq!(trouble(json!({"providerID": "libvirt://1", "taints": other_taint}), ""), None);
        assert_eq!(trouble(json!({"providerID": ""}), "v1.34.1+k3s1"), None);
    }
}
