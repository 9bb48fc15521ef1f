//! Checks that the provider is installed, may do its work, and is doing it.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures::future::try_join_all;
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec};
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::api::rbac::v1::PolicyRule;
use kube::Api;
use kube::api::PostParams;

use super::problem::{Component, Problem};
use crate::api::{GROUP, LEASE_NAME, capi, crd};
use crate::cli::management::{Management, is_not_found, request};
use crate::cli::manifests::{self, MANAGER_NAME};
use crate::model::Key;

/// A leader renews every 2 s, and may have to try twice.
const RENEWAL_WITHIN: Duration = Duration::from_secs(8);
const HANDOVER_WITHIN: Duration = Duration::from_secs(1);
const REVIEWS_AT_ONCE: usize = 8;
const MOST_RIGHTS_NAMED: usize = 5;
const INSTALL: &str = "clusterctl init --infrastructure libvirt";
const REINSTALL: &str =
    "clusterctl delete --infrastructure libvirt && clusterctl init --infrastructure libvirt  # no VM is disturbed";

/// Checks that the cluster serves Cluster API's kinds and ours.
pub(super) async fn kinds(management: &Management) -> Result<Vec<Problem>> {
    let (served_core, served_ours) = tokio::try_join!(
        served_kinds(management, format!("{}/v1beta2", capi::GROUP)),
        served_kinds(management, format!("{GROUP}/v1alpha1")),
    )?;
    let mut problems = Vec::new();
    if served_core.is_empty() {
        let message = "the cluster has no CRDs of Cluster API v1beta2 (1.11 or later); is this the management cluster?";
        problems.push(Problem::fault("install", "CRDsMissing", message, INSTALL));
    }
    let definitions = crd::all();
    let ours = definitions.iter().filter_map(|definition| definition["spec"]["names"]["kind"].as_str());
    let missing: Vec<_> = ours.filter(|kind| served_ours.iter().all(|served| served != kind)).collect();
    if !missing.is_empty() {
        let message = format!("the cluster lacks the CRDs of {}", missing.join(", "));
        let fix = if missing.len() == definitions.len() { INSTALL } else { REINSTALL };
        problems.push(Problem::fault("install", "CRDsMissing", message, fix));
    }
    Ok(problems)
}

async fn served_kinds(management: &Management, api_version: String) -> Result<Vec<String>> {
    match request("reaching the cluster", management.client.list_api_group_resources(&api_version)).await {
        Ok(list) => Ok(list.resources.into_iter().map(|resource| resource.kind).collect()),
        Err(error) if is_not_found(&error) => Ok(Vec::new()),
        Err(error) => Err(error),
    }
}

/// Checks that a manager leads. It watches for a renewal of the Lease, so that no two clocks have to agree.
pub(super) async fn leader(management: &Management) -> Result<Vec<Problem>> {
    let began = Instant::now();
    let first = read_lease(management).await?;
    let holder = first.as_ref().and_then(|lease| lease.holder_identity.as_deref()).filter(|holder| !holder.is_empty());
    let patience = if holder.is_some() { RENEWAL_WITHIN } else { HANDOVER_WITHIN };
    while began.elapsed() < patience {
        tokio::time::sleep(Duration::from_millis(200)).await;
        let lease = read_lease(management).await?;
        if lease != first && lease.is_some_and(|lease| lease.holder_identity.is_some()) {
            return Ok(Vec::new());
        }
    }

    let namespace = &management.provider_namespace;
    let state = match holder {
        Some(holder) => format!("{holder} no longer renews it"),
        None => "no manager holds it".to_owned(),
    };
    let message = format!("{state}, so there is no leader, and every status may be out of date");
    let fix = format!(
        "kubectl -n {namespace} describe pods; kubectl -n {namespace} logs deployment/{MANAGER_NAME}\n\
         A manager outside a pod needs --leader-elect."
    );
    let problem = Problem::fault(format!("Lease {namespace}/{LEASE_NAME}"), "NoLeader", message, fix);
    Ok(vec![problem.breaking(Component::Manager)])
}

async fn read_lease(management: &Management) -> Result<Option<LeaseSpec>> {
    let lease: Option<Lease> = management.find(&Key::new(&management.provider_namespace, LEASE_NAME)).await?;
    Ok(lease.and_then(|lease| lease.spec))
}

/// Asks the API server about every right in the manager's own roles.
pub(super) async fn rights(management: &Management) -> Result<Vec<Problem>> {
    let namespace = &management.provider_namespace;
    let mut lacking = Vec::new();
    for batch in needed_rights(namespace)?.chunks(REVIEWS_AT_ONCE) {
        let answers = match try_join_all(batch.iter().map(|right| manager_has(management, right))).await {
            Ok(answers) => answers,
            Err(error) => {
                let fix = "run doctor as an administrator";
                return Ok(vec![Problem::fault("RBAC", "NotChecked", format!("{error:#}"), fix).warning()]);
            }
        };
        for (right, is_allowed) in batch.iter().zip(answers) {
            if !is_allowed {
                lacking.push(describe(right));
            }
        }
    }
    if lacking.is_empty() {
        return Ok(Vec::new());
    }
    let unnamed = lacking.len().saturating_sub(MOST_RIGHTS_NAMED);
    lacking.truncate(MOST_RIGHTS_NAMED);
    let mut message = format!("it may not {}", lacking.join(", "));
    if unnamed > 0 {
        message += &format!(", and lacks {unnamed} more rights");
    }
    let subject = format!("ServiceAccount {namespace}/{MANAGER_NAME}");
    Ok(vec![Problem::fault(subject, "RBACIncomplete", message, REINSTALL).breaking(Component::Manager)])
}

/// Returns each verb on each resource that the manager's roles in the install grant.
fn needed_rights(namespace: &str) -> Result<Vec<ResourceAttributes>> {
    let mut rights = Vec::new();
    for role in manifests::objects()? {
        let is_the_managers = role["metadata"]["name"].as_str().is_some_and(|name| name.ends_with("-manager"));
        if !is_the_managers || !role["rules"].is_array() {
            continue;
        }
        let namespace = if role["kind"] == "Role" { Some(namespace) } else { None };
        let rules: Vec<PolicyRule> = serde_json::from_value(role["rules"].clone())?;
        for rule in &rules {
            rights.extend(rights_in(rule, namespace));
        }
    }
    Ok(rights)
}

fn rights_in(rule: &PolicyRule, namespace: Option<&str>) -> Vec<ResourceAttributes> {
    let mut rights = Vec::new();
    for path in rule.resources.iter().flatten() {
        for verb in &rule.verbs {
            let mut parts = path.split('/').map(str::to_owned);
            rights.push(ResourceAttributes {
                namespace: namespace.map(str::to_owned),
                group: rule.api_groups.iter().flatten().next().cloned(),
                resource: parts.next(),
                subresource: parts.next(),
                name: rule.resource_names.iter().flatten().next().cloned(),
                verb: Some(verb.clone()),
                ..ResourceAttributes::default()
            });
        }
    }
    rights
}

async fn manager_has(management: &Management, right: &ResourceAttributes) -> Result<bool> {
    let namespace = &management.provider_namespace;
    let spec = SubjectAccessReviewSpec {
        user: Some(format!("system:serviceaccount:{namespace}:{MANAGER_NAME}")),
        groups: Some(vec![
            "system:authenticated".to_owned(),
            "system:serviceaccounts".to_owned(),
            format!("system:serviceaccounts:{namespace}"),
        ]),
        resource_attributes: Some(right.clone()),
        ..SubjectAccessReviewSpec::default()
    };
    let question = SubjectAccessReview { spec, ..SubjectAccessReview::default() };
    let reviews = Api::<SubjectAccessReview>::all(management.client.clone());
    let answer = request("checking the manager's rights", reviews.create(&PostParams::default(), &question)).await?;
    Ok(answer.status.is_some_and(|status| status.allowed))
}

/// Writes a right as `patch libvirtmachines/status`.
fn describe(right: &ResourceAttributes) -> String {
    let path: Vec<_> = right.resource.iter().chain(&right.subresource).map(String::as_str).collect();
    format!("{} {}", right.verb.as_deref().unwrap_or_default(), path.join("/"))
}
