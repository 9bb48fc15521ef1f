//! `host add`: from a URI to a LibvirtHost that the manager has reached.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ApiResource, ObjectMeta, Patch, PatchParams};
use serde_json::{Value, json};
use url::Url;

use super::{await_condition, credentials};
use crate::api::request::pruned;
use crate::api::*;
use crate::cli::management::{open, request};
use crate::cli::output::{aside, duration};
use crate::cli::{Management, Report, Target};
use crate::hypervisor::{Credentials, Hypervisor};
use crate::model::{Key, Virtualization, shorten};

#[derive(clap::Args)]
pub struct Options {
    /// Such as qemu+ssh://capi@host-a.example/system, with an address that the manager's pod can reach
    uri: String,
    /// The name of the LibvirtHost and of its Secret [default: from the URI]
    #[arg(long)]
    name: Option<String>,
    /// Its failure domain
    #[arg(long)]
    zone: Option<String>,
    /// A pool to offer; may be repeated, and the first is `default` [default: every active dir pool]
    #[arg(long)]
    pool: Vec<String>,
    /// A Linux bridge to offer; may be repeated, and the first is `default`
    #[arg(long)]
    bridge: Vec<String>,
    /// A libvirt network to offer; may be repeated [default: every active one, unless --bridge is given]
    #[arg(long)]
    network: Vec<String>,
    /// Run guests without KVM
    #[arg(long)]
    emulated: bool,
    /// Print the Secret and the LibvirtHost, and apply nothing
    #[arg(long)]
    dry_run: bool,
    /// How long to wait for the manager
    #[arg(long, default_value = "60s", value_parser = duration)]
    timeout: Duration,
    #[command(flatten)]
    credentials: credentials::Options,
}

/// A name that Kubernetes and our schema take.
fn tamed(name: &str) -> String {
    let plain: String = name.to_lowercase().chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).collect();
    shorten(plain.trim_matches('-'), 63)
}

pub async fn run(options: &Options, target: &Target) -> Result<Report> {
    let uri = Url::parse(&options.uri).context("the URI must look like qemu+ssh://user@host/system")?;
    let address = uri.host_str().unwrap_or_default();
    let from_uri = if address.parse::<std::net::IpAddr>().is_ok() {
        address
    } else {
        address.split('.').next().unwrap_or_default()
    };
    let name = options.name.clone().unwrap_or_else(|| tamed(from_uri));
    ensure!(!name.is_empty(), "the URI has no host to take a name from: give --name");
    let credentials = credentials::gather(&uri, &options.credentials)?;
    let host = open(&options.uri, credentials.as_ref()).await?;
    let spec = LibvirtHostSpec {
        uri: options.uri.clone(),
        credentials_ref: credentials.as_ref().map(|_| SecretRef { name: name.clone() }),
        zone: options.zone.clone(),
        ..discover(&*host, options)?
    };
    let mut object = pruned(LibvirtHost::new(&name, spec));
    object["spec"].as_object_mut().into_iter().for_each(|spec| spec.retain(|_, field| *field != json!({})));
    let secret = credentials.map(|credentials| secret(&Key::new(&target.provider_namespace, &name), credentials));
    if options.dry_run {
        return Report::of_objects(secret.iter().map(pruned).chain([object]).collect());
    }

    let management = Management::connect(target).await?;
    refuse_clashes(&management, &name, options, host.facts()?.uuid, secret.is_some()).await?;
    let secret = secret.map(|secret| (ApiResource::erase::<Secret>(&()), &*target.provider_namespace, pruned(secret)));
    let objects: Vec<_> = secret.into_iter().chain([(ApiResource::erase::<LibvirtHost>(&()), "", object)]).collect();
    // First as a trial, so that a refused host leaves no key behind.
    for dry_run in [true, false] {
        for (kind, namespace, object) in &objects {
            let params = PatchParams { dry_run, ..PatchParams::apply("capi-libvirt-host-add").force() };
            request(
                &format!("applying {} {name}", kind.kind),
                management.api(kind, namespace).patch(&name, &params, &Patch::<&Value>::Apply(object)),
            )
            .await?;
        }
    }
    // What a second `host add` has just mended may still be reported, so only this is taken at its word.
    let is_hopeless = |ready: &Condition| ready.reason == Reason::DuplicateHost.as_str();
    let outcome = await_condition(&management, &name, READY, options.timeout, is_hopeless).await?;
    let text = match &outcome {
        Ok(warnings) if warnings.is_empty() => format!("LibvirtHost {name} is ready"),
        Ok(warnings) => format!("LibvirtHost {name} is ready, but {warnings}"),
        Err(state) => {
            format!("LibvirtHost {name} is registered and answers from here, but the manager cannot use it: {state}")
        }
    };
    let is_good = outcome.is_ok();
    Ok(Report {
        is_good,
        ..Report::new(text, json!({"host": name, "ready": is_good, "message": outcome.unwrap_or_else(|state| state)}))
    })
}

async fn refuse_clashes(
    management: &Management,
    name: &str,
    options: &Options,
    uuid: uuid::Uuid,
    has_secret: bool,
) -> Result<()> {
    let hosts = management.list::<LibvirtHost>().await?;
    for other in &hosts {
        let (other_name, is_same) =
            (other.key().name, other.status.as_ref().and_then(|status| status.host_uuid) == Some(uuid));
        ensure!(other_name == name || !is_same, "this host is registered already, as LibvirtHost {other_name}");
        ensure!(
            other_name != name || is_same || other.spec.uri == options.uri,
            "LibvirtHost {name} exists, and is another host: give --name"
        );
    }
    let is_its_own = hosts.iter().any(|other| {
        other.key().name == name && other.spec.credentials_ref.as_ref().is_some_and(|own| own.name == name)
    });
    let key = Key::new(&management.provider_namespace, name);
    let existing = if has_secret && !is_its_own { management.find::<Secret>(&key).await? } else { None };
    ensure!(existing.is_none(), "Secret {key} exists, and would be overwritten: delete it, or give --name");
    Ok(())
}

fn secret(key: &Key, credentials: Credentials) -> Secret {
    Secret {
        metadata: ObjectMeta {
            name: Some(key.name.clone()),
            namespace: Some(key.namespace.clone()),
            ..ObjectMeta::default()
        },
        data: Some(credentials.into_iter().map(|(key, value)| (key, ByteString(value.0))).collect()),
        ..Secret::default()
    }
}

/// `wanted`, all of which must be usable, or else all that are, with libvirt's own `default` first.
fn choose(kind: &str, wanted: &[String], mut usable: Vec<String>) -> Result<Vec<String>> {
    if let Some(missing) = wanted.iter().find(|name| !usable.contains(name)) {
        bail!("the host has no usable {kind} {missing}; it has: {}", usable.join(", "));
    }
    usable.sort_by_key(|name| (name != DEFAULT, name.clone()));
    Ok(if wanted.is_empty() { usable } else { wanted.to_vec() })
}

/// The first is `default`, which templates use; the others keep their names.
fn aliases<'a>(names: impl Iterator<Item = &'a String>) -> Vec<String> {
    let mut uses: BTreeMap<String, usize> = BTreeMap::new();
    let alias = |(index, name): (usize, &String)| {
        let plain = Some(tamed(name)).filter(|plain| index > 0 && !plain.is_empty()).unwrap_or(DEFAULT.into());
        match uses.entry(plain.clone()).and_modify(|count| *count += 1).or_insert(1) {
            1 => plain,
            count => format!("{}-{count}", shorten(&plain, 59)),
        }
    };
    names.enumerate().map(alias).collect()
}

fn discover(host: &dyn Hypervisor, options: &Options) -> Result<LibvirtHostSpec> {
    let facts = host.facts()?;
    let has_kvm = facts.guests.iter().any(|(offered, _)| *offered == Virtualization::Kvm);
    ensure!(has_kvm || options.emulated, "libvirt offers no KVM on this host: enable it, or give --emulated");
    let is_usable =
        |name: &String| host.pool(name).ok().flatten().is_some_and(|pool| pool.active && pool.kind == "dir");
    let pools = choose("pool", &options.pool, host.pool_names()?.into_iter().filter(is_usable).collect())?;
    ensure!(
        !pools.is_empty(),
        "the host has no active pool of type dir: make one with `virsh pool-define-as`, and start it"
    );
    let active = host
        .networks()
        .unwrap_or_default()
        .into_iter()
        .filter(|(_, network)| network.active)
        .map(|(name, _)| name)
        .collect();
    let networks = if options.bridge.is_empty() || !options.network.is_empty() {
        choose("network", &options.network, active)?
    } else {
        Vec::new()
    };
    ensure!(
        options.bridge.len() + networks.len() > 0,
        "the host has no active libvirt network: give --bridge, or run `virsh net-start default` there"
    );

    let attachments = options
        .bridge
        .iter()
        .map(|name| (Some(name.clone()), None))
        .chain(networks.iter().map(|name| (None, Some(name.clone()))));
    let spec = LibvirtHostSpec {
        virtualization: options.emulated.then_some(Virtualization::Emulated),
        storage_pools: aliases(pools.iter())
            .into_iter()
            .zip(&pools)
            .map(|(name, pool)| HostPool { name, pool: pool.clone(), ..HostPool::default() })
            .collect(),
        networks: aliases(options.bridge.iter().chain(&networks))
            .into_iter()
            .zip(attachments)
            .map(|(name, (bridge, network))| HostNetwork { name, bridge, network, ..HostNetwork::default() })
            .collect(),
        ..LibvirtHostSpec::default()
    };
    let networks: Vec<_> = options.bridge.iter().chain(&networks).map(String::as_str).collect();
    aside(format!(
        "found libvirt {}, {} CPUs and {}; pools: {}; networks: {}",
        facts.version_text(),
        facts.cpu,
        facts.memory.rounded(),
        pools.join(", "),
        networks.join(", ")
    ));
    Ok(spec)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn libvirts_names_become_distinct_aliases() {
        let names = ["br0", "Fast_SSD", "fast ssd", "default", "数据"].map(str::to_owned);
        assert_eq!(aliases(names.iter()), ["default", "fast-ssd", "fast-ssd-2", "default-2", "default-3"]);
    }
}
