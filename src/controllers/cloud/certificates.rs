//! Approves a kubelet's request for a serving certificate, if all that it names is its machine's.
//!
//! No request is denied, since a machine's addresses may be reported only after its kubelet has asked.

use std::net::IpAddr;

use anyhow::Result;
use k8s_openapi::api::certificates::v1::{CertificateSigningRequest, CertificateSigningRequestSpec};
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use serde_json::json;
use x509_parser::certification_request::X509CertificationRequest;
use x509_parser::extensions::{GeneralName, ParsedExtension};
use x509_parser::pem::parse_x509_pem;
use x509_parser::prelude::FromDer;

use super::services::address_of;
use super::workload::{Workload, quote};
use crate::api::latest::LibvirtMachine;
use crate::api::{AddressKind, Object};
use crate::cache::{Cache, IndexKey};
use crate::controllers::claims;
use crate::model::Key;

const SIGNER: &str = "kubernetes.io/kubelet-serving";
const NODE_PREFIX: &str = "system:node:";
const NODES_GROUP: &str = "system:nodes";
const USAGES: [&str; 3] = ["server auth", "digital signature", "key encipherment"];
/// A kubelet asks for its host name and its addresses.
const MOST_NAMES: usize = 32;

/// The names that a kubelet asks to have certified.
#[derive(Debug, Default, PartialEq, Eq)]
struct Names {
    node: String,
    dns: Vec<String>,
    ips: Vec<IpAddr>,
}

/// Returns why some requests are left waiting.
pub(super) async fn approve(workload: &Workload<'_>, cluster: &Key) -> Result<Vec<String>> {
    let cache = &workload.services.cache;
    let judge = |request: CertificateSigningRequest| {
        let is_pending =
            request.status.as_ref().is_none_or(|status| status.conditions.iter().flatten().next().is_none());
        let verdict = || names_in(&request.spec).and_then(|names| check(cache, cluster, &names));
        (is_pending && request.spec.signer_name == SIGNER)
            .then(|| (quote(&request.name_any()), request.uid().map(|uid| quote(&uid)), verdict()))
    };
    let api = Api::<CertificateSigningRequest>::all(workload.client.clone());
    let mut faults = Vec::new();
    for (name, uid, verdict) in
        workload.list(ListParams::default().fields(&format!("spec.signerName={SIGNER}")), judge).await?
    {
        if let Err(cause) = verdict {
            faults.push(format!("CertificateSigningRequest {name} is not approved: {cause}"));
            continue;
        }
        let message = "Its names and addresses are those of its LibvirtMachine.";
        let approved =
            json!({"type": "Approved", "status": "True", "reason": "MatchesLibvirtMachine", "message": message});
        // The UID keeps the approval off another request of the same name.
        let patch = json!({"metadata": {"uid": uid}, "status": {"conditions": [approved]}});
        workload.patch(&api, &name, Some("approval"), patch).await?;
    }
    Ok(faults)
}

fn names_in(spec: &CertificateSigningRequestSpec) -> Result<Names, String> {
    let user = spec.username.as_deref().unwrap_or_default();
    let is_in_group = spec.groups.iter().flatten().any(|group| group == NODES_GROUP);
    let node = user.strip_prefix(NODE_PREFIX).filter(|_| is_in_group).ok_or("it was not made by a Node")?;
    if spec.usages.iter().flatten().any(|usage| !USAGES.contains(&usage.as_str())) {
        return Err("it asks for more than a server's usages".to_owned());
    }
    let unreadable = |_| "it cannot be read".to_owned();
    let (_, pem) = parse_x509_pem(&spec.request.0).map_err(|_| "it is not PEM")?;
    let (_, request) = X509CertificationRequest::from_der(&pem.contents).map_err(unreadable)?;
    let subject = &request.certification_request_info.subject;
    let common_names: Vec<_> = subject.iter_common_name().map(|name| name.as_str().ok()).collect();
    let organizations: Vec<_> = subject.iter_organization().map(|name| name.as_str().ok()).collect();
    if common_names != [Some(user)] || organizations != [Some(NODES_GROUP)] {
        return Err("its subject is not the Node that made it".to_owned());
    }

    // A second set of extensions would be read by the signer, and not here.
    if request.certification_request_info.attributes().len() > 1 {
        return Err("it has more than its extensions".to_owned());
    }
    let mut names = Names { node: node.to_owned(), ..Names::default() };
    for extension in request.requested_extensions().into_iter().flatten() {
        match extension {
            ParsedExtension::SubjectAlternativeName(found) if found.general_names.len() <= MOST_NAMES => {
                found.general_names.iter().try_for_each(|name| add_name(&mut names, name))?;
            }
            ParsedExtension::KeyUsage(_) | ParsedExtension::ExtendedKeyUsage(_) => {}
            _ => return Err("it has an extension that a kubelet does not ask for".to_owned()),
        }
    }
    Ok(names)
}

fn add_name(names: &mut Names, name: &GeneralName<'_>) -> Result<(), String> {
    match name {
        GeneralName::DNSName(name) => names.dns.push((*name).to_owned()),
        GeneralName::IPAddress(bytes) => {
            let ip = <[u8; 4]>::try_from(*bytes).map(IpAddr::from).or(<[u8; 16]>::try_from(*bytes).map(IpAddr::from));
            names.ips.push(ip.map_err(|_| "it has a malformed address")?.to_canonical());
        }
        _ => return Err("it has a name that is neither a host's nor an address".to_owned()),
    }
    Ok(())
}

fn check(cache: &Cache, cluster: &Key, names: &Names) -> Result<(), String> {
    let machines = cache.machines_of(cluster);
    let machine =
        machines.iter().find(|machine| reported(machine, AddressKind::Hostname).any(|name| name == names.node));
    let machine = machine.ok_or_else(|| format!("no machine has the host name {}", quote(&names.node)))?;
    if let Some(name) = names.dns.iter().find(|name| **name != names.node) {
        return Err(format!("{} is not the name of {}", quote(name), machine.name_any()));
    }
    match names.ips.iter().find(|ip| !is_own_address(cache, cluster, machine, **ip)) {
        Some(ip) => Err(format!("{ip} is not an address of {}", machine.name_any())),
        None => Ok(()),
    }
}

fn reported(machine: &LibvirtMachine, kind: AddressKind) -> impl Iterator<Item = &str> {
    let addresses = machine.status.iter().flat_map(|status| &status.addresses);
    addresses.filter(move |address| address.kind == kind).map(|address| address.address.as_str())
}

/// An address from DHCP may be known only on the guest's own word, so it counts only if nothing else is known to have it.
fn is_own_address(cache: &Cache, cluster: &Key, machine: &LibvirtMachine, ip: IpAddr) -> bool {
    let own_claims = machine.vm().map(|vm| claims::of_vm(cache, &vm)).unwrap_or_default();
    if own_claims.iter().any(|claim| address_of(cache, claim) == Some(ip)) {
        return true;
    }
    let has_it =
        |machine: &LibvirtMachine| reported(machine, AddressKind::InternalIP).any(|address| address.parse() == Ok(ip));
    let is_endpoint = cache
        .capi_clusters
        .all()
        .iter()
        .any(|cluster| cluster.endpoint().and_then(|endpoint| endpoint.ip()) == Some(ip));
    has_it(machine)
        && !is_endpoint
        && cache.addresses.find(&IndexKey::Address(ip)).is_empty()
        && cache.machines_of(cluster).iter().all(|other| other.key() == machine.key() || !has_it(other))
}
