//! Puts a definition's size right, and leaves the rest as its last editor left it.

use quick_xml::events::{BytesStart, Event};
use quick_xml::reader::Reader;

use super::domain::{memory, topology};
use super::read::unreadable;
use super::tuning::vcpu;
use crate::hypervisor::error::HostResult;
use crate::model::{CpuSet, Shape};

/// Returns `definition` with the elements that give its size replaced, and every other byte as it was.
pub(crate) fn resized(definition: &str, shape: Shape) -> HostResult<String> {
    let mut reader = Reader::from_str(definition);
    reader.config_mut().expand_empty_elements = true;
    let mut path = Vec::new();
    let mut result = String::new();
    let mut copied_up_to = 0;
    loop {
        let start = reader.buffer_position() as usize;
        match reader.read_event().map_err(unreadable)? {
            Event::Start(tag) => {
                path.push(String::from_utf8_lossy(tag.name().as_ref().as_ref()).into_owned());
                let Some(replacement) = replacement_for(&path.join("/"), &tag, shape) else { continue };
                reader.read_to_end(tag.name()).map_err(unreadable)?;
                path.pop();
                result += definition.get(copied_up_to..start).unwrap_or_default();
                result += &replacement;
                copied_up_to = reader.buffer_position() as usize;
            }
            Event::End(_) => {
                path.pop();
            }
            Event::Eof => {
                result += definition.get(copied_up_to..).unwrap_or_default();
                return Ok(result);
            }
            _ => {}
        }
    }
}

/// Returns the text that takes the place of the element at `path`, or `None` if that element stays.
fn replacement_for(path: &str, tag: &BytesStart<'_>, shape: Shape) -> Option<String> {
    match path {
        "domain/memory" => Some(memory(shape.memory).to_string()),
        "domain/vcpu" => {
            let cpus = tag.try_get_attribute("cpuset").ok().flatten();
            let cpus = cpus.map(|cpus| CpuSet::parse(&String::from_utf8_lossy(cpus.value.as_ref().as_ref())));
            Some(vcpu(shape.vcpus, &cpus.unwrap_or_default()).to_string())
        }
        "domain/cpu/topology" => Some(topology(shape.vcpus).to_string()),
        "domain/currentMemory" | "domain/vcpus" => Some(String::new()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hypervisor::xml::definition::Definition;
    use crate::model::Bytes;

    const SHAPE: Shape = Shape { vcpus: 2, memory: Bytes(1024) };

    #[test]
    fn only_the_domains_own_size_changes() {
        let edited = "<domain><metadata><memory>x</memory></metadata> <memory unit='KiB'>9</memory><currentMemory>9</currentMemory>\
            <vcpu current='1' cpuset='0-3'>8</vcpu><cpu><topology cores='8'/><feature/></cpu></domain>";
        let wanted = "<domain><metadata><memory>x</memory></metadata> <memory unit=\"bytes\">1024</memory>\
            <vcpu cpuset=\"0-3\">2</vcpu><cpu><topology sockets=\"1\" cores=\"2\" threads=\"1\"/><feature/></cpu></domain>";
        assert_eq!(resized(edited, SHAPE).unwrap(), wanted);
    }

    #[test]
    fn a_fuzzed_definition_is_refused_or_resized_for_good() {
        let sample = include_str!("../../../test/e2e/samples/v0.1.0/kept.xml");
        let short = "<domain><memory>9</memory><vcpu current='1'>8</vcpu><cpu><topology cores='8'/></cpu></domain>";
        crate::fuzz::text_mutations(&[short, short, short, sample], |xml| {
            if let Ok(domain) = Definition::parse(xml) {
                assert!(domain.pci_addresses.len() + domain.disks.len() <= xml.len());
            }
            let Ok(once) = resized(xml, SHAPE) else { return };
            assert_eq!(resized(&once, SHAPE), Ok(once));
        });
    }
}
