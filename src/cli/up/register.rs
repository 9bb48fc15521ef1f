//! The objects with which the new management cluster can make clusters, and the settings that name them.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, Result, ensure};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, PostParams};
use serde_json::{Value, json};
use url::Url;

use super::login::Login;
use super::program::quoted;
use super::release::CLUSTERCTL_CONFIG;
use super::state::{Folder, KUBECONFIG, State};
use super::vms::IMAGE_NAME;
use crate::api::request::pruned;
use crate::api::{DEFAULT, GROUP, PROVIDER_NAMESPACE};
use crate::cli::host::{name_from, reserve};
use crate::cli::management::{Management, is_not_found, request};
use crate::model::HostFacts;

const INSTANCE_TYPES: &str = include_str!("../../../config/instance-types.yaml");
const ADDRESS_POOL: &str = "addresses";
pub(super) const SETTINGS: &str = "settings";

pub(super) fn host_name(state: &State) -> String {
    let name = Url::parse(&state.uri).map(|uri| name_from(&uri)).unwrap_or_default();
    if name.is_empty() { "local".to_owned() } else { name }
}

/// Returns the host's Secret, the LibvirtHost, the image, the address pool and the instance types.
pub(super) fn objects(login: &Login, facts: &HostFacts, state: &State, private_key: &str) -> Result<Vec<Value>> {
    let (name, network) = (host_name(state), &state.network);
    let (uri, known_hosts) = managers_way_in(login, state)?;
    let image = state.image.as_ref().context("the golden image is missing")?;
    let api_version = format!("{GROUP}/v1alpha1");
    let mut objects = vec![
        json!({
            "apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "namespace": PROVIDER_NAMESPACE},
            "stringData": {"ssh-privatekey": private_key, "known_hosts": known_hosts},
        }),
        pruned(json!({
            "apiVersion": api_version, "kind": "LibvirtHost", "metadata": {"name": name},
            "spec": {
                "uri": uri,
                "credentialsRef": {"name": name},
                "virtualization": state.emulated.then_some("Emulated"),
                "reserved": {"memory": reserve::recommended(facts.memory, facts.huge_pages)},
                "storagePools": [{"name": DEFAULT, "pool": state.pool}],
                "networks": [{
                    "name": DEFAULT,
                    "bridge": network.bridge,
                    "network": network.bridge.is_none().then_some(&state.name),
                    "nameservers": [network.nameserver],
                }],
            },
        })),
        json!({
            "apiVersion": api_version, "kind": "LibvirtImage", "metadata": {"name": IMAGE_NAME},
            "spec": {
                "source": {"volume": {"name": image.volume}},
                "volumeChecksum": image.checksum,
                "kubernetesVersion": state.kubernetes_version,
            },
        }),
        json!({
            "apiVersion": "ipam.cluster.x-k8s.io/v1alpha2", "kind": "InClusterIPPool",
            "metadata": {"name": ADDRESS_POOL, "namespace": DEFAULT},
            "spec": {"addresses": [network.pool_range()], "prefix": network.prefix, "gateway": network.gateway},
        }),
    ];
    objects.extend(serde_saphyr::from_multiple::<Value>(INSTANCE_TYPES)?);
    Ok(objects)
}

/// Returns the host's URI and its `known_hosts`, for a Pod. The keys are read through the user's login, which is trusted.
fn managers_way_in(login: &Login, state: &State) -> Result<(String, String)> {
    let (address, port) = login.sshd()?;
    let address: IpAddr = match (address, &state.network.bridge) {
        (Some(address), _) => address,
        (None, None) => state.network.gateway.into(),
        (None, Some(bridge)) => {
            let own = login.run("ip -4 -o address show dev \"$1\" | awk -F '[ /]+' '{print $4; exit}'", &[bridge])?;
            own.trim().parse().with_context(|| format!("the host has no IPv4 address on {bridge}"))?
        }
    };
    let mut uri = Url::parse(&format!("qemu+ssh://{}/system", SocketAddr::from((address, port))))?;
    ensure!(uri.set_username(login.run("id -un", &[])?.trim()).is_ok(), "the account's name does not fit in a URI");
    let known_as = if port == 22 { address.to_string() } else { format!("[{address}]:{port}") };
    let keys = login.run("cut -d' ' -f1,2 /etc/ssh/ssh_host_*_key.pub", &[]).context("reading the host's SSH keys")?;
    Ok((uri.into(), keys.lines().map(|key| format!("{known_as} {key}\n")).collect()))
}

/// Creates the objects that are missing. A later run so leaves the user's edits alone.
pub(super) async fn create_missing(management: &Management, objects: &[Value]) -> Result<()> {
    for object in objects {
        let object: DynamicObject = serde_json::from_value(object.clone())?;
        let kind = GroupVersionKind::try_from(object.types.as_ref().context("an object has no kind")?)?;
        let api =
            management.api(&ApiResource::from_gvk(&kind), object.metadata.namespace.as_deref().unwrap_or_default());
        let name = object.metadata.name.as_deref().unwrap_or_default();
        let what = format!("creating {} {name}", kind.kind);
        match request(&what, api.get_metadata(name)).await {
            Err(error) if is_not_found(&error) => {
                drop(request(&what, api.create(&PostParams::default(), &object)).await?)
            }
            other => drop(other?),
        }
    }
    Ok(())
}

/// Returns a file for a shell to source. It leaves the user's own kubeconfig and clusterctl.yaml as they are.
pub(super) fn settings(state: &State, folder: &Folder) -> String {
    let path = |name: &str| quoted(&folder.file(name).display().to_string());
    let network = &state.network;
    let lines = [
        format!("export KUBECONFIG={}", path(KUBECONFIG)),
        format!("export LIBVIRT_IMAGE={IMAGE_NAME} KUBERNETES_VERSION={}", state.kubernetes_version),
        "# For a first cluster. With --flavor ipam, further ones take their addresses from the pool.".to_owned(),
        format!("export CONTROL_PLANE_ENDPOINT_HOST={}", network.first_endpoint()),
        format!("export ENDPOINT_IP_POOL={ADDRESS_POOL} NODE_IP_POOL={ADDRESS_POOL} NAMESERVER={}", network.nameserver),
        format!("clusterctl() {{ command clusterctl --config {} \"$@\"; }}", path(CLUSTERCTL_CONFIG)),
    ];
    let mut settings = lines.join("\n") + "\n";
    if network.bridge.is_some() {
        settings += &format!("# The bridge may have no DHCP.\nexport LIBVIRT_IP_POOL={ADDRESS_POOL}\n");
    }
    if let Some((_, port)) = state.tunnel_ports {
        settings += &format!("export CAPI_LIBVIRT_PROXY=socks5://127.0.0.1:{port}\n");
    }
    settings
}
