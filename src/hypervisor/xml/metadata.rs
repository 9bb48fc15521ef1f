//! Our element in a domain's metadata, which says whose the domain is. It is a stored format.

use roxmltree::{Document, Node};

use super::element::Element;
use super::read::number;
use crate::model::{Bytes, Key, NetworkAddress, Owner, Provenance, Shape};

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
        .optional_attr("origin", owner.provenance.origin.as_ref())
        .optional_attr("addresses", write_addresses(&owner.provenance.addresses))
        .attr_if(owner.scrubbed, "scrubbed", "true")
        .attr_if(owner.parked, "parked", "true")
}

/// Writes them as `default=198.51.100.5 storage=2001:db8::5`.
fn write_addresses(addresses: &[NetworkAddress]) -> Option<String> {
    let words: Vec<_> = addresses.iter().map(|address| format!("{}={}", address.network, address.ip)).collect();
    if words.is_empty() { None } else { Some(words.join(" ")) }
}

fn read_address(word: &str) -> Option<NetworkAddress> {
    let (network, ip) = word.split_once('=')?;
    Some(NetworkAddress { network: network.to_owned(), ip: ip.parse().ok()? })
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
        provenance: Provenance {
            origin: element.attribute("origin").map(str::to_owned),
            addresses: element.attribute("addresses").unwrap_or_default().split(' ').filter_map(read_address).collect(),
        },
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

    #[test]
    fn the_origin_and_the_addresses_are_read_back() {
        let addresses = ["default=198.51.100.5", "storage=2001:db8::5"].map(|word| read_address(word).unwrap());
        let provenance = Provenance { origin: Some("a \"uid\"".to_owned()), addresses: addresses.into() };
        let owner = Owner { provenance, ..Owner::new(Key::new("a", "b"), "c") };
        assert!(write(&owner).contains(r#"addresses="default=198.51.100.5 storage=2001:db8::5""#));
        assert_eq!(parse(&write(&owner)), Some(owner));
    }
}
