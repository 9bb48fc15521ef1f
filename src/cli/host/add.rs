//! `host add`: from a URI to a LibvirtHost that the manager has reached.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ApiResource, ObjectMeta, Patch, PatchParams};
use serde_json::json;
use url::Url;

use super::{UUID_ADVICE, await_condition, credentials, discovery};
use crate::api::request::pruned;
use crate::api::*;
use crate::cli::management::{open, request};
use crate::cli::output::duration;
use crate::cli::{Management, Report, Target};
use crate::hypervisor::Credentials;
use crate::model::Key;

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
    #[command(flatten)]
    offers: discovery::Options,
    /// Print the Secret and the LibvirtHost, and apply nothing
    #[arg(long)]
    dry_run: bool,
    /// How long to wait for the manager
    #[arg(long, default_value = "60s", value_parser = duration)]
    timeout: Duration,
    #[command(flatten)]
    credentials: credentials::Options,
}

pub async fn run(options: &Options, target: &Target) -> Result<Report> {
    let uri = Url::parse(&options.uri).context("the URI must look like qemu+ssh://user@host/system")?;
    let address = uri.host_str().unwrap_or_default();
    let from_uri = if address.parse::<std::net::IpAddr>().is_ok() {
        address
    } else {
        address.split('.').next().unwrap_or_default()
    };
    let name = options.name.clone().unwrap_or_else(|| discovery::sanitize_name(from_uri));
    ensure!(!name.is_empty(), "the URI has no host to take a name from: give --name");
    let credentials = credentials::gather(&uri, &options.credentials)?;
    let host = open(&options.uri, credentials.as_ref()).await?;
    let management = if options.dry_run { None } else { Some(Management::connect(target).await?) };
    let mut is_known = false;
    if let Some(management) = &management {
        is_known = refuse_clashes(management, &name, options, host.facts()?.uuid, credentials.is_some()).await?;
    }
    let spec = LibvirtHostSpec {
        uri: options.uri.clone(),
        credentials_ref: credentials.as_ref().map(|_| SecretRef { name: name.clone() }),
        zone: options.zone.clone(),
        ..discovery::discover(&*host, &options.offers, is_known)?
    };
    let mut object = pruned(LibvirtHost::new(&name, spec));
    object["spec"].as_object_mut().into_iter().for_each(|spec| spec.retain(|_, field| *field != json!({})));
    let secret =
        credentials.map(|credentials| pruned(secret(&Key::new(&target.provider_namespace, &name), credentials)));
    let Some(management) = management else { return Report::of_objects(secret.into_iter().chain([object]).collect()) };

    // A merge leaves alone whatever no flag spoke of.
    let object = if is_known { Patch::Merge(object) } else { Patch::Apply(object) };
    let secret =
        secret.map(|secret| (ApiResource::erase::<Secret>(&()), &*target.provider_namespace, Patch::Apply(secret)));
    let patches: Vec<_> = secret.into_iter().chain([(ApiResource::erase::<LibvirtHost>(&()), "", object)]).collect();
    // First as a trial, so that a refused host leaves no key behind.
    for dry_run in [true, false] {
        for (kind, namespace, patch) in &patches {
            let params = PatchParams {
                dry_run,
                force: matches!(patch, Patch::Apply(_)),
                ..PatchParams::apply("capi-libvirt-host-add")
            };
            request(
                &format!("applying {} {name}", kind.kind),
                management.api(kind, namespace).patch(&name, &params, patch),
            )
            .await?;
        }
    }
    report(&management, &name, options.timeout).await
}

async fn report(management: &Management, name: &str, patience: Duration) -> Result<Report> {
    // What a second `host add` has just mended may still be reported, so only this is taken at its word.
    let is_hopeless = |ready: &Condition| ready.reason == Reason::DuplicateHost.as_str();
    let outcome = await_condition(management, name, READY, patience, is_hopeless).await?;
    let text = match &outcome {
        Ok(warnings) if warnings.is_empty() => format!("LibvirtHost {name} is ready"),
        Ok(warnings) => format!("LibvirtHost {name} is ready, but {warnings}"),
        Err(state) => {
            format!("LibvirtHost {name} is registered and answers from here, but the manager cannot use it: {state}")
        }
    };
    let is_good = outcome.is_ok();
    let json = json!({"host": name, "ready": is_good, "message": outcome.unwrap_or_else(|state| state)});
    Ok(Report { is_good, ..Report::new(text, json) })
}

/// Whether this host is registered under this name already.
async fn refuse_clashes(
    management: &Management,
    name: &str,
    options: &Options,
    uuid: uuid::Uuid,
    has_secret: bool,
) -> Result<bool> {
    let hosts = management.list::<LibvirtHost>().await?;
    for other in &hosts {
        let (other_name, is_same) =
            (other.key().name, other.status.as_ref().and_then(|status| status.host_uuid) == Some(uuid));
        ensure!(
            other_name == name || !is_same,
            "this host is registered already, as LibvirtHost {other_name}. If that is another host with the same UUID, then on this one {UUID_ADVICE}"
        );
        ensure!(
            other_name != name || is_same || other.spec.uri == options.uri,
            "LibvirtHost {name} exists, and is another host: give --name. If it is this host, and its UUID changes when libvirt restarts, {UUID_ADVICE}"
        );
    }
    let is_its_own = hosts.iter().any(|other| {
        other.key().name == name && other.spec.credentials_ref.as_ref().is_some_and(|own| own.name == name)
    });
    let key = Key::new(&management.provider_namespace, name);
    let existing = if has_secret && !is_its_own { management.find::<Secret>(&key).await? } else { None };
    ensure!(existing.is_none(), "Secret {key} exists, and would be overwritten: delete it, or give --name");
    Ok(hosts.iter().any(|other| other.key().name == name))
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
