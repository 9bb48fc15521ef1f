//! Puts a definition's size right, and leaves the rest as its last editor left it.

use quick_xml::events::Event;
use quick_xml::reader::Reader;

use super::Element;
use crate::hypervisor::{HostError, HostResult};
use crate::model::Bytes;

pub(super) fn topology(cpu: u64) -> Element {
    Element::new("topology").attr("sockets", 1).attr("cores", cpu).attr("threads", 1)
}

pub fn resized(definition: &str, cpu: u64, memory: Bytes) -> HostResult<String> {
    let unreadable =
        |error: quick_xml::Error| HostError::Refused(format!("libvirt sent XML that cannot be read: {error}"));
    let (mut reader, mut path, mut result, mut copied) = (Reader::from_str(definition), Vec::new(), String::new(), 0);
    reader.config_mut().expand_empty_elements = true;
    loop {
        let start = reader.buffer_position() as usize;
        match reader.read_event().map_err(unreadable)? {
            Event::Start(tag) => {
                path.push(String::from_utf8_lossy(tag.name().as_ref().as_ref()).into_owned());
                let replacement = match &*path.join("/") {
                    "domain/memory" => Element::text("memory", memory.0).attr("unit", "bytes").to_string(),
                    "domain/vcpu" => Element::text("vcpu", cpu).to_string(),
                    "domain/cpu/topology" => topology(cpu).to_string(),
                    "domain/currentMemory" | "domain/vcpus" => String::new(),
                    _ => continue,
                };
                reader.read_to_end(tag.name()).map_err(unreadable)?;
                path.pop();
                result += definition.get(copied..start).unwrap_or_default();
                result += &replacement;
                copied = reader.buffer_position() as usize;
            }
            Event::End(_) => drop(path.pop()),
            Event::Eof => return Ok(result + definition.get(copied..).unwrap_or_default()),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_domains_own_size_changes() {
        let edited = "<domain><metadata><memory>x</memory></metadata> <memory unit='KiB'>9</memory><currentMemory>9</currentMemory>\
            <vcpu current='1'>8</vcpu><cpu><topology cores='8'/><feature/></cpu></domain>";
        let wanted = "<domain><metadata><memory>x</memory></metadata> <memory unit=\"bytes\">1024</memory>\
            <vcpu>2</vcpu><cpu><topology sockets=\"1\" cores=\"2\" threads=\"1\"/><feature/></cpu></domain>";
        assert_eq!(resized(edited, 2, Bytes(1024)).unwrap(), wanted);
    }

    #[test]
    fn a_fuzzed_definition_is_refused_or_resized_for_good() {
        let sample = include_str!("../../../test/e2e/samples/v0.1.0/kept.xml");
        let short = "<domain><memory>9</memory><vcpu current='1'>8</vcpu><cpu><topology cores='8'/></cpu></domain>";
        crate::fuzz::text_mutations(&[short, short, short, sample], |xml| {
            if let Ok(domain) = super::super::definition::Definition::parse(xml) {
                assert!(domain.pci_addresses.len() + domain.disks.len() <= xml.len());
            }
            let Ok(once) = resized(xml, 2, Bytes(1024)) else { return };
            assert_eq!(resized(&once, 2, Bytes(1024)), Ok(once));
        });
    }
}
