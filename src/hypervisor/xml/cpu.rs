//! What a host's domain capabilities say of its CPU.

use std::collections::BTreeSet;

use roxmltree::{Document, Node};

use super::nodes::{child, children};
use super::read::unreadable;
use crate::hypervisor::error::HostResult;
use crate::model::{Architecture, HostCpu, digest};

/// `capabilities` are the host's. They name its CPU where the domain capabilities do not, as on arm64.
pub(crate) fn parse(capabilities: &str, domain_capabilities: &str, architecture: Architecture) -> HostResult<HostCpu> {
    let capabilities = Document::parse(capabilities).map_err(unreadable)?;
    let document = Document::parse(domain_capabilities).map_err(unreadable)?;
    let mode = |name: &str| {
        let modes = child(document.root_element(), "cpu").into_iter().flat_map(|cpu| children(cpu, "mode"));
        modes
            .filter(|mode| mode.attribute("supported") == Some("yes"))
            .find(|mode| mode.attribute("name") == Some(name))
    };
    let physical = child(capabilities.root_element(), "host").and_then(|host| child(host, "cpu"));
    let described = mode("host-model").or(physical);
    let models = mode("custom").into_iter().flat_map(|custom| children(custom, "model"));
    let usable = models.filter(|model| model.attribute("usable") == Some("yes"));
    Ok(HostCpu {
        architecture,
        model: described.and_then(|cpu| child(cpu, "model")?.text()).unwrap_or_default().to_owned(),
        fingerprint: described.map(fingerprint).unwrap_or_default(),
        usable_models: usable.filter_map(|model| model.text()).map(str::to_owned).collect(),
    })
}

fn fingerprint(cpu: Node<'_, '_>) -> String {
    let mut facts = BTreeSet::new();
    for element in cpu.children() {
        let name = element.tag_name().name();
        if matches!(name, "model" | "vendor" | "feature" | "maxphysaddr") {
            let attributes: BTreeSet<_> = element.attributes().map(|each| (each.name(), each.value())).collect();
            facts.insert(format!("{name} {attributes:?} {}", element.text().unwrap_or_default()));
        }
    }
    digest(&Vec::from_iter(facts).join("\n"), 16)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cpu_with(features: &[&str]) -> HostCpu {
        let features: String =
            features.iter().map(|name| format!("<feature policy='require' name='{name}'/>")).collect();
        let xml = format!(
            "<domainCapabilities><cpu>
               <mode name='host-model' supported='yes'><model>EPYC-Milan</model><vendor>AMD</vendor>{features}</mode>
               <mode name='custom' supported='yes'><model usable='yes'>EPYC</model><model usable='no'>EPYC-Genoa</model></mode>
             </cpu></domainCapabilities>"
        );
        parse("<capabilities/>", &xml, Architecture::Amd64).unwrap()
    }

    #[test]
    fn one_feature_more_makes_another_cpu_and_their_order_does_not() {
        let cpu = cpu_with(&["ibrs", "vaes"]);
        assert_eq!((&*cpu.model, &cpu.usable_models), ("EPYC-Milan", &["EPYC".to_owned()].into()));
        assert_eq!(cpu.fingerprint, cpu_with(&["vaes", "ibrs"]).fingerprint);
        assert_ne!(cpu.fingerprint, cpu_with(&["vaes"]).fingerprint);
    }
}
