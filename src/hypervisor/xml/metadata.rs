//! Our element in a domain's metadata, which says whose the domain is. It is a stored format.

use roxmltree::{Document, Node};

use super::element::Element;
use super::read::number;
use crate::model::{Bytes, Key, Owner, Shape};

/// The XML namespace of our element.
pub(crate) const URI: &str = "https://infrastructure.cluster.x-k8s.io/libvirt/v1";
pub(crate) const PREFIX: &str = "capi";

/// Writes the element for `virDomainSetMetadata`, which adds the namespace itself.
pub(crate) fn write(owner: &Owner) -> String {
    element("machine", owner).to_string()
}

/// Builds the element as it stands in a whole definition.
pub(super) fn with_namespace(owner: &Owner) -> Element {
    element("capi:machine", owner).attr("xmlns:capi", URI)
}

fn element(name: &'static str, owner: &Owner) -> Element {
    Element::new(name)
        .attr("namespace", &owner.machine.namespace)
        .attr("name", &owner.machine.name)
        .attr("managementCluster", &owner.management_cluster)
        .optional_attr("cpu", owner.size.map(|size| size.vcpus))
        .optional_attr("memory", owner.size.map(|size| size.memory.0))
        .optional_attr("hostname", owner.hostname.as_ref())
        .attr_if(owner.scrubbed, "scrubbed", "true")
        .attr_if(owner.parked, "parked", "true")
}

/// Reads the element as `virDomainGetMetadata` gives it.
pub(crate) fn parse(xml: &str) -> Option<Owner> {
    let document = Document::parse(xml).ok()?;
    from_node(document.root_element())
}

/// Returns `None` for metadata that cannot be read, since that proves nothing.
pub(super) fn from_node(element: Node<'_, '_>) -> Option<Owner> {
    let is_set = |name: &str| element.attribute(name) == Some("true");
    let vcpus = element.attribute("cpu").and_then(number);
    let memory = element.attribute("memory").and_then(number);
    let size = match (vcpus, memory) {
        (Some(vcpus), Some(memory)) => Some(Shape { vcpus, memory: Bytes(memory) }),
        _ => None,
    };
    Some(Owner {
        machine: Key::new(element.attribute("namespace")?, element.attribute("name")?),
        management_cluster: element.attribute("managementCluster")?.to_owned(),
        scrubbed: is_set("scrubbed"),
        parked: is_set("parked"),
        size,
        hostname: element.attribute("hostname").map(str::to_owned),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_metadata_is_read_with_or_without_its_optional_attributes() {
        let read = |more: &str| parse(&format!(r#"<machine namespace="a" name="b" managementCluster="c"{more}/>"#));
        let plain = Owner::new(Key::new("a", "b"), "c".to_owned());
        assert_eq!(read(""), Some(plain.clone()));
        assert_eq!(
            read(r#" cpu="2" memory="1073741824" scrubbed="true" parked="true""#),
            Some(Owner {
                size: Some(Shape { vcpus: 2, memory: Bytes::gib(1) }),
                scrubbed: true,
                parked: true,
                ..plain
            })
        );
    }
}
