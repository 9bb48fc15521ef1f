//! Whether the provider is installed, may do its work, and is doing it.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures::future::try_join_all;
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::rbac::v1::PolicyRule;
use kube::Api;
use kube::api::PostParams;
use serde_json::Value;

use super::Problem;
use crate::api::{GROUP, LEASE_NAME, capi, crd};
use crate::cli::management::{is_not_found, request};
use crate::cli::version::MANAGER_NAME;
use crate::cli::{Management, manifests};
use crate::model::Key;

/// A leader renews every 2 s, and may have to try twice.
const RENEWAL_WITHIN: Duration = Duration::from_secs(8);
const HANDOVER_WITHIN: Duration = Duration::from_secs(1);
const REINSTALL: &str =
    "clusterctl delete --infrastructure libvirt && clusterctl init --infrastructure libvirt  # no VM is disturbed";

pub async fn kinds(management: &Management) -> Result<Vec<Problem>> {
    let served = async |version: String| match request(
        "reaching the cluster",
        management.client.list_api_group_resources(&version),
    )
    .await
    {
        Err(error) if is_not_found(&error) => Ok(Vec::new()),
        other => other.map(|list| list.resources.into_iter().map(|resource| resource.kind).collect()),
    };
    let (core, ours) =
        tokio::try_join!(served(format!("{}/v1beta2", capi::GROUP)), served(format!("{GROUP}/v1alpha1")))?;
    let all: Vec<_> =
        crd::all().iter().filter_map(|crd| crd["spec"]["names"]["kind"].as_str().map(str::to_owned)).collect();
    let missing: Vec<_> = all.iter().filter(|kind| !ours.contains(kind)).map(String::as_str).collect();
    let install = "clusterctl init --infrastructure libvirt";
    let problems = [
        core.is_empty().then(|| {
            Problem::fault(
                "install",
                "CRDsMissing",
                "the cluster has no CRDs of Cluster API v1beta2 (1.11 or later); is this the management cluster?",
                install,
            )
        }),
        (!missing.is_empty()).then(|| {
            let fix = if missing.len() == all.len() { install } else { REINSTALL };
            Problem::fault(
                "install",
                "CRDsMissing",
                format!("the cluster lacks the CRDs of {}", missing.join(", ")),
                fix,
            )
        }),
    ];
    Ok(problems.into_iter().flatten().collect())
}

/// By watching for a renewal, so that no two clocks have to agree.
pub async fn leader(management: &Management) -> Result<Vec<Problem>> {
    let (namespace, began) = (&management.provider_namespace, Instant::now());
    let read = async || {
        anyhow::Ok(management.find::<Lease>(&Key::new(namespace, LEASE_NAME)).await?.and_then(|lease| lease.spec))
    };
    let first = read().await?;
    let holder = first.as_ref().and_then(|lease| lease.holder_identity.clone()).filter(|holder| !holder.is_empty());
    while began.elapsed() < if holder.is_some() { RENEWAL_WITHIN } else { HANDOVER_WITHIN } {
        tokio::time::sleep(Duration::from_millis(200)).await;
        if read().await?.is_some_and(|lease| lease.holder_identity.is_some() && Some(&lease) != first.as_ref()) {
            return Ok(Vec::new());
        }
    }
    let state = holder.map_or("no manager holds it".to_owned(), |holder| format!("{holder} no longer renews it"));
    let fix = format!(
        "kubectl -n {namespace} describe pods; kubectl -n {namespace} logs deployment/{MANAGER_NAME}\nA manager outside a pod needs --leader-elect."
    );
    Ok(vec![Problem::fault(
        format!("Lease {namespace}/{LEASE_NAME}"),
        "NoLeader",
        format!("{state}, so there is no leader, and every status may be out of date"),
        fix,
    )])
}

/// Asks the API server about every right in the manager's own roles.
pub async fn rights(management: &Management) -> Result<Vec<Problem>> {
    let (namespace, mut wanted) = (&management.provider_namespace, Vec::new());
    let is_managers = |object: &Value| {
        object["metadata"]["name"].as_str().is_some_and(|name| name.ends_with("-manager")) && object["rules"].is_array()
    };
    for role in manifests::objects()?.iter().filter(|object| is_managers(object)) {
        for rule in serde_json::from_value::<Vec<PolicyRule>>(role["rules"].clone())? {
            for (path, verb) in
                rule.resources.iter().flatten().flat_map(|path| rule.verbs.iter().map(move |verb| (path, verb)))
            {
                let mut parts = path.split('/').map(str::to_owned);
                wanted.push(ResourceAttributes {
                    namespace: (role["kind"] == "Role").then(|| namespace.clone()),
                    group: rule.api_groups.iter().flatten().next().cloned(),
                    resource: parts.next(),
                    subresource: parts.next(),
                    verb: Some(verb.clone()),
                    ..ResourceAttributes::default()
                });
            }
        }
    }
    let (reviews, user) = (
        Api::<SubjectAccessReview>::all(management.client.clone()),
        format!("system:serviceaccount:{namespace}:{MANAGER_NAME}"),
    );
    let groups = [
        "system:authenticated".to_owned(),
        "system:serviceaccounts".to_owned(),
        format!("system:serviceaccounts:{namespace}"),
    ];
    let lack = async |right: &ResourceAttributes| {
        let spec = SubjectAccessReviewSpec {
            user: Some(user.clone()),
            groups: Some(groups.to_vec()),
            resource_attributes: Some(right.clone()),
            ..Default::default()
        };
        let review = request(
            "checking the manager's rights",
            reviews.create(&PostParams::default(), &SubjectAccessReview { spec, ..Default::default() }),
        )
        .await?;
        let path: Vec<_> = right.resource.iter().chain(&right.subresource).map(String::as_str).collect();
        anyhow::Ok(
            (!review.status.is_some_and(|status| status.allowed))
                .then(|| format!("{} {}", right.verb.as_deref().unwrap_or_default(), path.join("/"))),
        )
    };
    let mut lacking = Vec::new();
    for batch in wanted.chunks(8) {
        match try_join_all(batch.iter().map(lack)).await {
            Ok(answers) => lacking.extend(answers.into_iter().flatten()),
            Err(error) => {
                return Ok(vec![
                    Problem::fault("RBAC", "NotChecked", format!("{error:#}"), "run doctor as an administrator")
                        .warning(),
                ]);
            }
        }
    }
    let more = lacking
        .len()
        .checked_sub(5)
        .filter(|more| *more > 0)
        .map(|more| format!(", and lacks {more} more rights"))
        .unwrap_or_default();
    lacking.truncate(5);
    let problem = Problem::fault(
        format!("ServiceAccount {namespace}/{MANAGER_NAME}"),
        "RBACIncomplete",
        format!("it may not {}{more}", lacking.join(", ")),
        REINSTALL,
    );
    Ok(Some(problem).filter(|_| !lacking.is_empty()).into_iter().collect())
}
