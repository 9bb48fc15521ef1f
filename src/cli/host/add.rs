//! `host add`: from a URI to a LibvirtHost that the manager has reached.

use std::mem;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ApiResource, ObjectMeta, Patch, PatchParams};
use serde_json::{Value, json};
use url::Url;
use uuid::Uuid;

use super::{credentials, discovery, merge};
use crate::api::latest::{LibvirtHost, LibvirtHostSpec};
use crate::api::request::pruned;
use crate::api::{Condition, ConditionExt, HostNetwork, Object, READY, Reason, SecretRef};
use crate::cli::condition::{Outcome, wait_for};
use crate::cli::management::{Management, Target, connect_to_host, request};
use crate::cli::output::{Report, parse_duration, print_stderr};
use crate::hypervisor::Credentials;
use crate::model::Key;

/// Two boards can report one UUID, and libvirt makes up another at each start for a board that reports none.
pub(crate) const UUID_ADVICE: &str = "set host_uuid_source = \"machine-id\" in its /etc/libvirt/libvirtd.conf, \
    or in virtqemud.conf if it runs that daemon, and restart the daemon";

pub(super) const FIELD_MANAGER: &str = "capi-libvirt-host-add";

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Such as qemu+ssh://capi@host-a.example/system, with an address that the manager's pod can reach
    uri: String,
    /// The name of the LibvirtHost and of its Secret [default: from the URI]
    #[arg(long)]
    name: Option<String>,
    /// Its failure domain
    #[arg(long)]
    zone: Option<String>,
    #[command(flatten)]
    offers: discovery::Options,
    /// Print the Secret and the LibvirtHost, and apply nothing
    #[arg(long)]
    dry_run: bool,
    /// How long to wait for the manager
    #[arg(long, default_value = "60s", value_parser = parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    credentials: credentials::Options,
}

pub(super) async fn run(options: &Options, target: &Target) -> Result<Report> {
    let uri = parse_uri(&options.uri)?;
    let name = options.name.clone().unwrap_or_else(|| name_from(&uri));
    ensure!(!name.is_empty(), "the URI has no host to take a name from: give --name");

    let management = if options.dry_run { None } else { Some(Management::connect(target).await?) };
    let mut hosts = Vec::new();
    if let Some(management) = &management {
        hosts = management.list::<LibvirtHost>().await?;
        management.check_provider_namespace().await?;
    }
    let existing = hosts.iter().find(|other| other.key().name == name).map(|host| &host.spec);
    let is_known = existing.is_some();
    let pinned = match (&management, existing) {
        (Some(management), Some(existing)) => pinned_host_keys(management, existing).await?,
        _ => None,
    };
    let credentials = credentials::gather(&uri, &options.credentials, pinned.as_deref())?;
    let host = connect_to_host(&options.uri, credentials.as_ref()).await?;
    let uuid = host.facts()?.uuid;
    for other in &hosts {
        refuse_clash(other, &name, &options.uri, uuid)?;
    }
    if let (Some(management), Some(_)) = (&management, &credentials) {
        refuse_to_overwrite_secret(management, &name, &hosts).await?;
    }

    let mut spec = LibvirtHostSpec::from(crate::api::LibvirtHostSpec {
        uri: options.uri.clone(),
        credentials_ref: credentials.as_ref().map(|_| SecretRef { name: name.clone() }),
        zone: options.zone.clone(),
        ..discovery::discover(&*host, &options.offers, is_known)?
    });
    if let Some(existing) = existing {
        keep_offers(&mut spec, existing);
    }
    let object = host_manifest(&name, spec);
    let secret = credentials.map(|credentials| secret_manifest(&target.provider_namespace, &name, credentials));
    let Some(management) = management else {
        return Report::of_objects(secret.into_iter().chain([object]).collect());
    };
    // A merge leaves alone whatever no flag spoke of.
    let patch = if is_known { Patch::Merge(object) } else { Patch::Apply(object) };
    apply(&management, &name, secret.map(Patch::Apply), patch).await?;
    report(&management, &name, options.timeout).await
}

fn parse_uri(text: &str) -> Result<Url> {
    if !text.contains("://") {
        let user = if text.contains('@') { "" } else { "USER@" };
        bail!("{text} is an address, and libvirt needs a URI. For SSH, that is qemu+ssh://{user}{text}/system");
    }
    match Url::parse(text) {
        Ok(uri) if uri.scheme() == "ssh" => {
            bail!("libvirt's name for SSH is qemu+ssh, as in qemu+ssh://USER@HOST/system")
        }
        Ok(uri) => Ok(uri),
        Err(cause) => bail!("{text} is no URI ({cause}); it must look like qemu+ssh://USER@HOST/system"),
    }
}

/// Returns the `known_hosts` by which a registered host is trusted now.
async fn pinned_host_keys(management: &Management, existing: &LibvirtHostSpec) -> Result<Option<String>> {
    let Some(reference) = &existing.credentials_ref else { return Ok(None) };
    let secret: Option<Secret> = management.find(&Key::new(&management.provider_namespace, &reference.name)).await?;
    let known_hosts = secret.and_then(|secret| secret.data?.remove("known_hosts"));
    Ok(known_hosts.map(|bytes| String::from_utf8_lossy(&bytes.0).into_owned()))
}

/// A patch replaces a list whole, so a list that a flag speaks of must have the host's other entries too.
fn keep_offers(spec: &mut LibvirtHostSpec, existing: &LibvirtHostSpec) {
    if !spec.storage_pools.is_empty() {
        spec.storage_pools = merge::pools(existing.pools(), mem::take(&mut spec.storage_pools));
        let names: Vec<_> = spec.storage_pools.iter().map(|each| format!("{} ({})", each.name, each.pool)).collect();
        print_stderr(format!("its pools are now: {}", names.join(", ")));
    }
    if !spec.networks.is_empty() {
        spec.networks = merge::networks(existing.networks(), mem::take(&mut spec.networks));
        let describe = |each: &HostNetwork| {
            format!("{} ({})", each.name, each.bridge.as_deref().or(each.network.as_deref()).unwrap_or_default())
        };
        let names: Vec<_> = spec.networks.iter().map(describe).collect();
        print_stderr(format!("its networks are now: {}", names.join(", ")));
    }
}

/// Takes a name from the URI's IP address, or from the first label of its DNS name.
pub(crate) fn name_from(uri: &Url) -> String {
    let address = uri.host_str().unwrap_or_default();
    if address.parse::<IpAddr>().is_ok() {
        return discovery::sanitize_name(address);
    }
    discovery::sanitize_name(address.split('.').next().unwrap_or_default())
}

/// Fails if `other` is the new host under another name, or another host under the new one's name.
fn refuse_clash(other: &LibvirtHost, name: &str, uri: &str, uuid: Uuid) -> Result<()> {
    let other_name = other.key().name;
    let has_same_uuid = other.status.as_ref().is_some_and(|status| status.host_uuid == Some(uuid));
    if other_name != name && has_same_uuid {
        bail!(
            "this host is registered already, as LibvirtHost {other_name}. \
             If that is another host with the same UUID, then on this one {UUID_ADVICE}"
        );
    }
    if other_name == name && !has_same_uuid && other.spec.uri != uri {
        bail!(
            "LibvirtHost {name} exists, and is another host: give --name. \
             If it is this host, and its UUID changes when libvirt restarts, {UUID_ADVICE}"
        );
    }
    Ok(())
}

/// Fails if a Secret has the host's name and is not the host's own.
///
/// It is the host's own if the host uses it, or if an earlier `host add` wrote it and no other host uses it.
async fn refuse_to_overwrite_secret(management: &Management, name: &str, hosts: &[Arc<LibvirtHost>]) -> Result<()> {
    let uses_it =
        |host: &&Arc<LibvirtHost>| host.spec.credentials_ref.as_ref().is_some_and(|secret| secret.name == name);
    let users: Vec<_> = hosts.iter().filter(uses_it).map(|host| host.key().name).collect();
    if users.iter().any(|user| user == name) {
        return Ok(());
    }
    let key = Key::new(&management.provider_namespace, name);
    let Some(secret) = management.find::<Secret>(&key).await? else { return Ok(()) };
    let mut writers = secret.metadata.managed_fields.iter().flatten();
    let is_ours = writers.any(|entry| entry.manager.as_deref() == Some(FIELD_MANAGER));
    ensure!(is_ours && users.is_empty(), "Secret {key} exists, and would be overwritten: delete it, or give --name");
    Ok(())
}

fn host_manifest(name: &str, spec: LibvirtHostSpec) -> Value {
    let mut object = pruned(LibvirtHost::new(name, spec));
    if let Some(spec) = object["spec"].as_object_mut() {
        spec.retain(|_, field| *field != json!({}));
    }
    object
}

fn secret_manifest(namespace: &str, name: &str, credentials: Credentials) -> Value {
    pruned(Secret {
        metadata: ObjectMeta {
            name: Some(name.to_owned()),
            namespace: Some(namespace.to_owned()),
            ..ObjectMeta::default()
        },
        data: Some(credentials.into_iter().map(|(key, value)| (key, ByteString(value.0))).collect()),
        ..Secret::default()
    })
}

/// Writes the Secret and then the LibvirtHost. Both are tried first, so that a refused host leaves no key behind.
async fn apply(management: &Management, name: &str, secret: Option<Patch<Value>>, host: Patch<Value>) -> Result<()> {
    let secrets = management.api(&ApiResource::erase::<Secret>(&()), &management.provider_namespace);
    let hosts = management.api(&ApiResource::erase::<LibvirtHost>(&()), "");
    for dry_run in [true, false] {
        if let Some(secret) = &secret {
            let params = patch_params(secret, dry_run);
            request(&format!("applying Secret {name}"), secrets.patch(name, &params, secret)).await?;
        }
        let params = patch_params(&host, dry_run);
        request(&format!("applying LibvirtHost {name}"), hosts.patch(name, &params, &host)).await?;
    }
    Ok(())
}

fn patch_params(patch: &Patch<Value>, dry_run: bool) -> PatchParams {
    PatchParams { dry_run, force: matches!(patch, Patch::Apply(_)), ..PatchParams::apply(FIELD_MANAGER) }
}

async fn report(management: &Management, name: &str, timeout: Duration) -> Result<Report> {
    // What a second `host add` has just mended may still be reported, so only this is taken at its word.
    let is_hopeless = |ready: &Condition| ready.has_reason(Reason::DuplicateHost);
    let Outcome { is_met, message } = wait_for::<LibvirtHost>(management, name, READY, timeout, is_hopeless).await?;
    let text = if !is_met {
        format!("LibvirtHost {name} is registered and answers from here, but the manager cannot use it: {message}")
    } else if message.is_empty() {
        format!("LibvirtHost {name} is ready")
    } else {
        format!("LibvirtHost {name} is ready, but {message}")
    };
    Ok(Report { text, json: json!({"host": name, "ready": is_met, "message": message}), is_good: is_met })
}
