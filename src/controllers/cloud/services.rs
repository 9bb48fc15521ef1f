//! Addresses for Services of type LoadBalancer. The IPAddressClaims are the only record of whose each is.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use anyhow::Result;
use k8s_openapi::api::core::v1::Service;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use serde_json::json;

use super::workload::{Workload, quote};
use crate::api::capi::IpAddressClaim;
use crate::api::latest::LibvirtCluster;
use crate::api::{Object, PoolRef};
use crate::cache::{Cache, IndexKey};
use crate::controllers::claims::WantedAddress;
use crate::controllers::services::Services;
use crate::model::{Key, digest, shorten};

/// kube-vip announces the addresses in this annotation.
const ADDRESSES_ANNOTATION: &str = "kube-vip.io/loadbalancerIPs";
const LONGEST_FIELD: usize = 256;

/// As much of a Service as matters here.
struct Balancer {
    key: Key,
    uid: Option<String>,
    created: i64,
    /// It is of the type LoadBalancer, and does not ask for another implementation.
    wants_address: bool,
    /// For each of its IP families in order, whether that is IPv6.
    families: Vec<bool>,
    announced: Option<String>,
    ingress: Vec<String>,
    requested: Option<String>,
}

impl Balancer {
    fn of(service: Service) -> Option<Self> {
        let key = service.key();
        let spec = service.spec.as_ref()?;
        let wants_address = spec.type_.as_deref() == Some("LoadBalancer") && spec.load_balancer_class.is_none();
        let announced = service.annotations().get(ADDRESSES_ANNOTATION).map(|text| quote(text));
        let ingress =
            service.status.iter().flat_map(|status| &status.load_balancer).flat_map(|each| &each.ingress).flatten();
        let is_plausible = [&key.namespace, &key.name].iter().all(|name| name.len() <= LONGEST_FIELD);
        (is_plausible && (wants_address || announced.is_some())).then(|| Self {
            uid: service.uid().map(|uid| quote(&uid)),
            created: service.creation_timestamp().map_or(0, |time| time.0.as_second()),
            families: spec.ip_families.iter().flatten().take(2).map(|family| family == "IPv6").collect(),
            ingress: ingress.take(3).map(|each| quote(each.ip.as_deref().unwrap_or_default())).collect(),
            requested: spec.load_balancer_ip.as_deref().filter(|ip| !ip.is_empty()).map(quote),
            key,
            wants_address,
            announced,
        })
    }
}

/// Gives the value of [`crate::api::CLAIMED_FOR_LABEL`] on the claims of a cluster's Services.
fn label_for(object: &LibvirtCluster) -> String {
    format!("services-{}", digest(&object.name_any(), 32))
}

pub(super) fn claims_of(cache: &Cache, object: &LibvirtCluster) -> Vec<Arc<IpAddressClaim>> {
    cache.claims.find(&IndexKey::ClaimedFor(object.key().sibling(&label_for(object))))
}

/// A claim is named for its Service and its pool, so a Service that is made again keeps nothing of another's.
fn claim_key(object: &LibvirtCluster, service: &Key, pool: &PoolRef) -> Key {
    let hash = digest(&format!("{}/{service}/{}/{}", object.name_any(), pool.kind, pool.name), 20);
    object.key().sibling(&format!("{}-service-{hash}", shorten(&object.name_any(), 200)))
}

/// Gives the addresses of all of a cluster's Services back to their pools.
pub(in crate::controllers) async fn release_all(services: &Services, object: &LibvirtCluster) -> Result<()> {
    for claim in claims_of(&services.cache, object) {
        services.api.delete(&*claim).await?;
    }
    Ok(())
}

/// Gives each Service its own addresses and no others, frees those of the rest, and returns what is amiss.
pub(super) async fn assign(workload: &Workload<'_>, object: &LibvirtCluster, cluster: &str) -> Result<Vec<String>> {
    let services = workload.services;
    let settings = object.spec.load_balancer.as_ref();
    let pools = settings.map_or(&[][..], |settings| &settings.addresses_from_pools);
    let most = settings.map_or(0, |settings| settings.most_services());
    let claims = claims_of(&services.cache, object);
    let held: BTreeSet<_> = claims.iter().filter_map(|claim| address_of(&services.cache, claim)).collect();

    let mut balancers = workload.list(ListParams::default(), Balancer::of).await?;
    let has_claim = |balancer: &Balancer| {
        pools.iter().any(|pool| services.cache.claims.get(&claim_key(object, &balancer.key, pool)).is_some())
    };
    balancers.sort_by_cached_key(|balancer| (!balancer.wants_address, !has_claim(balancer), balancer.created));
    let mut faults = Vec::new();
    let mut needed = BTreeSet::new();
    for (index, balancer) in balancers.iter().enumerate() {
        let mut addresses = Vec::new();
        let is_served = balancer.wants_address && settings.is_some();
        let mut fault = |cause: String| faults.push(format!("Service {}: {cause}", quote(&balancer.key.to_string())));
        if is_served && index >= most {
            fault(format!("it gets no address, since loadBalancer.maxServices is {most}"));
        } else if is_served {
            for pool in pools {
                let wanted = WantedAddress { key: claim_key(object, &balancer.key, pool), pool };
                wanted.claim(services, object, cluster, &label_for(object)).await?;
                match wanted.address(&services.cache) {
                    Ok(address) => addresses.push(address.ip),
                    Err(cause) => fault(cause),
                }
                needed.insert(wanted.key);
            }
            let has_all = addresses.len() == pools.len();
            addresses = of_families(&addresses, &balancer.families);
            if has_all && addresses.is_empty() {
                fault("no pool has an address of its IP family".to_owned());
            }
            if let Some(ip) =
                balancer.requested.as_ref().filter(|ip| addresses.iter().all(|own| own.to_string() != **ip))
            {
                fault(format!("spec.loadBalancerIP {ip} is ignored, since addresses come from the pool"));
            }
        }
        // Another's Service is touched only to take back an address of ours.
        let announces_ours = balancer
            .announced
            .iter()
            .flat_map(|text| text.split(','))
            .any(|ip| ip.parse().is_ok_and(|ip| held.contains(&ip)));
        if is_served || announces_ours {
            write(workload, balancer, &addresses).await?;
        }
    }
    // An address is freed only now, when no Service announces it.
    for claim in claims.iter().filter(|claim| !needed.contains(&claim.key()) && !claim.is_deleting()) {
        services.api.delete(&**claim).await?;
    }
    Ok(faults)
}

pub(super) fn address_of(cache: &Cache, claim: &IpAddressClaim) -> Option<IpAddr> {
    cache.addresses.get(&claim.key().sibling(&claim.status.address_ref.name))?.spec.address.parse().ok()
}

fn of_families(addresses: &[IpAddr], families: &[bool]) -> Vec<IpAddr> {
    if families.is_empty() {
        return addresses.to_vec();
    }
    families.iter().filter_map(|is_ipv6| addresses.iter().find(|ip| ip.is_ipv6() == *is_ipv6)).copied().collect()
}

async fn write(workload: &Workload<'_>, balancer: &Balancer, addresses: &[IpAddr]) -> Result<()> {
    let api = Api::<Service>::namespaced(workload.client.clone(), &balancer.key.namespace);
    let addresses: Vec<_> = addresses.iter().map(IpAddr::to_string).collect();
    let announced = Some(addresses.join(",")).filter(|text| !text.is_empty());
    if announced != balancer.announced {
        let metadata = json!({"uid": balancer.uid, "annotations": {ADDRESSES_ANNOTATION: announced}});
        workload.patch(&api, &balancer.key.name, None, json!({"metadata": metadata})).await?;
    }
    if addresses != balancer.ingress && balancer.wants_address {
        let ingress: Vec<_> = addresses.iter().map(|ip| json!({"ip": ip})).collect();
        let patch = json!({"metadata": {"uid": balancer.uid}, "status": {"loadBalancer": {"ingress": ingress}}});
        workload.patch(&api, &balancer.key.name, Some("status"), patch).await?;
    }
    Ok(())
}
