//! LibvirtMachineTemplate: what cluster-autoscaler needs to scale from zero.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Context, Reconciled};
use crate::api::{LibvirtInstanceTypeSpec, LibvirtMachineTemplateStatus, NodeInfo, capi};
use crate::model::Key;
use crate::placement::Tally;

pub async fn reconcile(context: Arc<Context>, key: Key) -> Reconciled {
    let cache = &context.cache;
    let Some(template) =
        cache.templates.get(&key).filter(|each| context.passes_filter(&**each) && !capi::is_paused(&**each, None))
    else {
        return Ok(None);
    };
    let spec = &template.spec.template.spec;
    let lookup = |name: &String| cache.instance_types.get(&Key::global(name));
    // Any of the types may be chosen, so a Node is sure to have only the least of each resource.
    let mut capacity = lookup(&spec.instance_type).map(|first| resources(&first.spec)).unwrap_or_default();
    for other in spec.instance_type_preference.iter().filter_map(lookup) {
        let other = resources(&other.spec);
        capacity = capacity
            .into_iter()
            .filter_map(|(name, amount)| Some((name.clone(), amount.min(*other.get(&name)?))))
            .collect();
    }
    let image = cache.images.get(&Key::global(&spec.image));
    let status = LibvirtMachineTemplateStatus {
        capacity: capacity.into_iter().map(|(name, amount)| (name.clone(), Tally::text(&name, amount))).collect(),
        node_info: image.map(|image| NodeInfo {
            architecture: image.spec.architecture.unwrap_or_default(),
            operating_system: "linux".into(),
        }),
    };
    context.write_status(&*template, &template.status, status).await.map(|()| None)
}

fn resources(size: &LibvirtInstanceTypeSpec) -> BTreeMap<String, u64> {
    let mut resources = BTreeMap::from([("cpu".to_owned(), size.vcpus()), ("memory".to_owned(), size.ram().0)]);
    for (name, device) in size.devices.iter().filter_map(|device| Some((device.resource_name.clone()?, device))) {
        *resources.entry(name).or_default() += device.units() as u64;
    }
    resources
}
