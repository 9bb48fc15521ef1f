//! Whether the API server would take the files. Every write here is a dry run.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use kube::Resource;
use kube::api::{ApiResource, GroupVersionKind, Patch, PatchParams, ValidationDirective};
use serde_json::{Value, json};

use super::desired::Desired;
use super::fields;
use super::json::{key_of, parse, text};
use crate::api::{LibvirtMachineSpec, LibvirtMachineTemplate, crd};
use crate::cli::management::{is_forbidden, is_not_found, request};
use crate::model::suggestion;

/// The files, once each object's kind has been found on the server.
pub(super) struct Admission<'a> {
    desired: &'a Desired<'a>,
    objects: Vec<(&'a Value, Served)>,
}

#[derive(Clone)]
struct Served {
    resource: ApiResource,
    is_namespaced: bool,
}

impl<'a> Admission<'a> {
    /// Refuses unknown kinds, fields and namespaces. It needs no right to write.
    pub(super) async fn check_form(desired: &'a Desired<'a>) -> Result<Self> {
        let mut kinds_by_version = BTreeMap::new();
        for version in desired.files.iter().map(|object| text(&object["apiVersion"])).collect::<BTreeSet<_>>() {
            kinds_by_version.insert(version, served_kinds(desired, version).await?);
        }
        let definitions = crd::all();
        let mut objects = Vec::new();
        let mut refusals = Vec::new();
        for object in &desired.files {
            let (version, kind) = (text(&object["apiVersion"]), text(&object["kind"]));
            let kinds = &kinds_by_version[version];
            let causes = match kinds.get(kind) {
                Some(served) => {
                    objects.push((object, served.clone()));
                    fields::unknown(object, &definitions)
                }
                None if desired
                    .of_kind("CustomResourceDefinition")
                    .any(|each| each["spec"]["names"]["kind"] == kind) =>
                {
                    Vec::new()
                }
                None if kinds.is_empty() => vec![format!("the cluster has no apiVersion {version:?}")],
                None => {
                    vec![format!("{version} has no such kind; {}", suggestion(kind, kinds.keys().map(String::as_str)))]
                }
            };
            refusals.extend(causes.into_iter().map(|cause| format!("{}: {cause}", describe(object))));
        }
        let admission = Self { desired, objects };
        refusals.extend(admission.missing_namespaces().await);
        refuse(&refusals)?;
        Ok(admission)
    }

    async fn missing_namespaces(&self) -> Vec<String> {
        let namespaced = self.objects.iter().filter(|(_, served)| served.is_namespaced);
        let mut refusals = Vec::new();
        for name in namespaced.map(|(object, _)| key_of(object).namespace).collect::<BTreeSet<_>>() {
            let is_in_files = self.desired.of_kind("Namespace").any(|object| key_of(object).name == name);
            if !is_in_files && let Err(error) = self.desired.management.require_namespace(&name).await {
                refusals.push(format!("metadata.namespace: {error:#}"));
            }
        }
        refusals
    }

    /// Has the server judge each object, and returns notes on those that it could not be asked about.
    pub(super) async fn try_on_server(&self) -> Result<Vec<String>> {
        let mut refusals = Vec::new();
        let mut unchecked = BTreeSet::new();
        // A Secret is never sent: it may be encrypted, or hold what the caller would not have in an audit log.
        for (object, served) in self.objects.iter().filter(|(object, _)| object["kind"] != "Secret") {
            if self.edits_a_template(object).await? {
                refusals.push(format!(
                    "{}: spec.template.spec is immutable; give the template a new name, and point its users at that",
                    describe(object)
                ));
                continue;
            }
            match self.dry_run(object, served).await {
                Ok(()) => {}
                Err(error) if is_forbidden(&error) && !self.may_write(object, served).await? => {
                    unchecked.insert(served.resource.kind.as_str());
                }
                Err(error) => refusals.push(format!("{error:#}")),
            }
        }
        refuse(&refusals)?;
        if unchecked.is_empty() {
            return Ok(Vec::new());
        }
        let kinds = Vec::from_iter(unchecked).join(", ");
        Ok(vec![format!("you may not write {kinds}, so the API server could not be asked whether it would take them")])
    }

    /// A dry run would miss this for someone who may only read, and wherever the edit removes a field.
    async fn edits_a_template(&self, object: &Value) -> Result<bool> {
        let kind = LibvirtMachineTemplate::kind(&());
        if object["kind"] != *kind {
            return Ok(false);
        }
        let Some(live) = self.desired.live(text(&object["apiVersion"]), &kind, &key_of(object)).await? else {
            return Ok(false);
        };
        let spec_of = |template: &Value| parse::<LibvirtMachineSpec>(&template["spec"]["template"]["spec"], template);
        Ok(spec_of(object)? != spec_of(&live)?)
    }

    async fn dry_run(&self, object: &Value, served: &Served) -> Result<()> {
        let key = key_of(object);
        let namespace = if served.is_namespaced { key.namespace.as_str() } else { "" };
        match self.send(object, served, namespace, &key.name).await {
            // Its namespace is in the files and not there yet. The object is judged as a new one elsewhere.
            Err(error) if is_not_found(&error) && served.is_namespaced => {
                let elsewhere = self.desired.management.api(&served.resource, "default");
                let is_taken = request(&describe(object), elsewhere.get_metadata(&key.name)).await.is_ok();
                if is_taken { Ok(()) } else { self.send(object, served, "default", &key.name).await }
            }
            other => other,
        }
    }

    async fn send(&self, object: &Value, served: &Served, namespace: &str, name: &str) -> Result<()> {
        let mut sent = object.clone();
        sent["metadata"]["namespace"] = json!(namespace);
        // An object that was exported from a cluster still has these.
        for field in ["managedFields", "resourceVersion", "uid"] {
            sent["metadata"][field] = Value::Null;
        }
        let mut params = PatchParams::apply("capi-libvirt-plan").force().dry_run();
        params.field_validation = Some(ValidationDirective::Strict);
        let api = self.desired.management.api(&served.resource, namespace);
        request(&describe(object), api.patch(name, &params, &Patch::Apply(without_nulls(sent)))).await?;
        Ok(())
    }

    /// Tells a lack of rights from a refusal by a webhook or a policy, which has the same code.
    async fn may_write(&self, object: &Value, served: &Served) -> Result<bool> {
        let namespace = served.is_namespaced.then(|| key_of(object).namespace);
        for verb in ["create", "patch"] {
            if !self.desired.management.may(verb, &served.resource, namespace.clone()).await? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// Returns the kinds of one API version by their names, and none if the server lacks it.
async fn served_kinds(desired: &Desired<'_>, api_version: &str) -> Result<BTreeMap<String, Served>> {
    let client = &desired.management.client;
    let what = format!("looking up {api_version}");
    let is_plain = api_version.chars().all(|letter| letter.is_ascii_alphanumeric() || "-./".contains(letter));
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    let listed = match group {
        _ if !is_plain || version.is_empty() => return Ok(BTreeMap::new()),
        "" => request(&what, client.list_core_api_resources(version)).await,
        _ => request(&what, client.list_api_group_resources(api_version)).await,
    };
    let resources = match listed {
        Ok(list) => list.resources,
        Err(error) if is_not_found(&error) => Vec::new(),
        Err(error) => return Err(error),
    };
    let mut kinds = BTreeMap::new();
    for found in resources.into_iter().filter(|resource| !resource.name.contains('/')) {
        let resource =
            ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, &found.kind), &found.name);
        kinds.insert(found.kind, Served { resource, is_namespaced: found.namespaced });
    }
    Ok(kinds)
}

/// `kubectl apply` takes a null for a field that is left out.
fn without_nulls(value: Value) -> Value {
    match value {
        Value::Object(fields) => fields
            .into_iter()
            .filter(|(_, field)| !field.is_null())
            .map(|(name, field)| (name, without_nulls(field)))
            .collect(),
        Value::Array(items) => items.into_iter().map(without_nulls).collect(),
        other => other,
    }
}

fn describe(object: &Value) -> String {
    format!("{} {}", text(&object["kind"]), key_of(object))
}

fn refuse(refusals: &[String]) -> Result<()> {
    if !refusals.is_empty() {
        bail!("the API server would refuse the files:\n  {}", refusals.join("\n  "));
    }
    Ok(())
}
