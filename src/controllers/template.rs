//! LibvirtMachineTemplate: what cluster-autoscaler needs to scale from zero.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::controller::{Controller, Reconciled, Wakeups};
use super::services::Services;
use super::trigger::Trigger;
use crate::api::latest::LibvirtInstanceTypeSpec;
use crate::api::{LibvirtMachineSpec, LibvirtMachineTemplateStatus, NodeInfo, capi};
use crate::cache::{Cache, Change};
use crate::model::Key;
use crate::placement::Tally;

/// Reconciles LibvirtMachineTemplates.
pub(super) struct TemplateController {
    services: Arc<Services>,
}

impl TemplateController {
    pub(super) fn new(services: Arc<Services>) -> Self {
        Self { services }
    }
}

impl Controller for TemplateController {
    const NAME: &'static str = "template";

    fn watch(&self, trigger: &Trigger, wakeups: &mut Wakeups) {
        if let Trigger::Object(Change::LibvirtMachineTemplate(delta)) = trigger {
            wakeups.now([delta.key()]);
        }
        if trigger.changes_catalog() {
            wakeups.soon(self.services.cache.templates.keys());
        }
    }

    async fn reconcile(&self, key: Key) -> Reconciled {
        let services = &self.services;
        let Some(template) = services.cache.templates.get(&key) else { return Ok(None) };
        if services.passes_filter(&*template) && !capi::is_paused(&*template, None) {
            let status = status(&services.cache, &template.spec.template.spec);
            services.api.write_status(&*template, &template.status, status).await?;
        }
        Ok(None)
    }
}

fn status(cache: &Cache, spec: &LibvirtMachineSpec) -> LibvirtMachineTemplateStatus {
    let resources_of = |name: &String| Some(resources(&cache.instance_types.get(&Key::global(name))?.spec));
    // Any of the types may be chosen, so a Node is sure to have only the least of each resource.
    let mut capacity = resources_of(&spec.instance_type).unwrap_or_default();
    for other in spec.instance_type_preference.iter().filter_map(resources_of) {
        capacity.retain(|name, _| other.contains_key(name));
        for (name, other_amount) in other {
            capacity.entry(name).and_modify(|amount| *amount = other_amount.min(*amount));
        }
    }
    let image = cache.images.get(&Key::global(&spec.image));
    LibvirtMachineTemplateStatus {
        capacity: capacity.into_iter().map(|(name, amount)| (name.clone(), Tally::text(&name, amount))).collect(),
        node_info: image.map(|image| NodeInfo {
            architecture: image.spec.architecture.unwrap_or_default(),
            operating_system: "linux".into(),
        }),
    }
}

fn resources(size: &LibvirtInstanceTypeSpec) -> BTreeMap<String, u64> {
    let mut resources = BTreeMap::from([("cpu".to_owned(), size.vcpus()), ("memory".to_owned(), size.ram().0)]);
    for device in &size.devices {
        if let Some(name) = &device.resource_name {
            *resources.entry(name.clone()).or_default() += device.units() as u64;
        }
    }
    resources
}
