//! The NoCloud seed: an ISO 9660 image labelled `cidata`.

use std::io::{self, Cursor};
use std::ops::Range;

use hadris_iso::read::PathSeparator;
use hadris_iso::write::options::{CreationFeatures, IsoFormatOptions};
use hadris_iso::write::{InputEntry, InputTree, IsoImageWriter};
use serde_json::{Value, json};

use crate::model::{Sensitive, VmId};

const SECTOR: usize = 2048;

/// What templates can use as `{{ ds.meta_data.<name> }}`.
#[derive(Clone, Debug)]
pub struct MetaData {
    pub id: VmId,
    pub hostname: String,
    pub zone: String,
    pub host: String,
    pub instance_type: String,
    pub control_plane_endpoint_host: String,
    pub kubernetes_version: Option<String>,
}

pub fn build(user_data: &[u8], meta_data: &MetaData, network_config: &Value) -> io::Result<Sensitive> {
    let version = &meta_data.kubernetes_version;
    let mut meta_data = json!({
        "instance-id": meta_data.id.uuid,
        "local-hostname": meta_data.hostname,
        "local_hostname": meta_data.hostname,
        "provider_id": meta_data.id.provider_id(),
        "zone": meta_data.zone,
        "host": meta_data.host,
        "instance_type": meta_data.instance_type,
        "control_plane_endpoint_host": meta_data.control_plane_endpoint_host,
        // Talos reads only these spellings.
        "provider-id": meta_data.id.provider_id(),
        "instance-type": meta_data.instance_type,
    });
    if let Some(version) = version {
        meta_data["kubernetes_version"] = json!(version);
    }
    // JSON is YAML with every string quoted: cloud-init would read a bare MAC of digits as a base-60 number.
    let files = vec![
        InputEntry::file("meta-data", format!("{meta_data:#}\n")),
        InputEntry::file("network-config", format!("{network_config:#}\n")),
        InputEntry::file("user-data", user_data),
    ];
    let options = IsoFormatOptions {
        volume_name: "cidata".to_owned(),
        sector_size: SECTOR,
        path_separator: PathSeparator::ForwardSlash,
        // Plain ISO 9660 would cut the file names short.
        features: CreationFeatures::extensions(),
        system_id: None,
        volume_set_id: None,
        publisher_id: None,
        preparer_id: None,
        application_id: None,
        strict_charset: false,
    };
    let mut image = Cursor::new(Vec::new());
    IsoImageWriter::create(&mut image, InputTree::new(PathSeparator::ForwardSlash, files), options)
        .map_err(io::Error::other)?;
    let mut image = image.into_inner();
    image.resize(image.len().next_multiple_of(SECTOR), 0);
    Ok(Sensitive(image))
}

/// Where the user-data lies, by the root directory of the primary volume descriptor (ECMA-119, 8.4 and 9.1).
pub fn user_data_extent(seed: &[u8]) -> Option<Range<usize>> {
    let extent_of = |record: &[u8]| {
        let number = |at: usize| Some(u32::from_le_bytes(record.get(at..at + 4)?.try_into().ok()?) as usize);
        let start = number(2)?.checked_mul(SECTOR)?;
        Some(start..start.checked_add(number(10)?)?).filter(|extent| extent.end <= seed.len())
    };
    let mut records = seed.get(extent_of(seed.get(16 * SECTOR + 156..)?)?)?;
    loop {
        let (record, rest) = records.split_at_checked((*records.first()?).into())?;
        if record.get(33..)?.starts_with(b"USER") {
            return extent_of(record);
        }
        records = rest;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::guest::scrub_seed;
    use crate::model::Key;

    fn seed_of(user_data: &[u8]) -> Vec<u8> {
        let meta_data = MetaData {
            id: VmId { uuid: uuid::Uuid::nil(), machine: Key::new("a", "b") },
            hostname: "b".into(),
            zone: "z".into(),
            host: "h".into(),
            instance_type: "t".into(),
            control_plane_endpoint_host: String::new(),
            kubernetes_version: None,
        };
        build(user_data, &meta_data, &json!({})).unwrap().0
    }

    #[test]
    fn user_data_is_opaque_bytes_of_any_size() {
        let mut random = fastrand::Rng::with_seed(2);
        for length in [0, 1, 2047, 2048, 2049, 1 << 20] {
            let user_data: Vec<u8> = std::iter::repeat_with(|| random.u8(..)).take(length).collect();
            let seed = seed_of(&user_data);
            assert_eq!(seed[user_data_extent(&seed).unwrap()], user_data[..], "{length} bytes");
        }
    }

    #[test]
    fn scrubbing_removes_the_user_data_and_nothing_else() {
        let mut seed = seed_of(b"#cloud-config\npassword: marker-marker");
        let (offset, filler) = scrub_seed(&seed).unwrap();
        seed[offset as usize..][..filler.len()].copy_from_slice(&filler);
        let text = String::from_utf8_lossy(&seed);
        assert!(!text.contains("marker") && text.contains("\"local-hostname\": \"b\""));
    }

    #[test]
    fn a_damaged_seed_is_refused_without_a_panic() {
        let (whole, mut random) = (seed_of(b"data"), fastrand::Rng::with_seed(3));
        assert_eq!(user_data_extent(&whole[..17 * SECTOR]), None);
        for _ in 0..300 {
            let mut seed = whole.clone();
            for _ in 0..2000 {
                seed[random.usize(16 * SECTOR..whole.len())] = random.u8(..);
            }
            assert!(user_data_extent(&seed).is_none_or(|extent| extent.end <= seed.len()));
        }
    }
}
