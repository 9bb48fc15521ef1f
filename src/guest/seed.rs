//! The NoCloud seed: an ISO 9660 image labelled `cidata`.

use std::io::{self, Cursor};
use std::ops::Range;

use hadris_iso::read::PathSeparator;
use hadris_iso::write::options::{CreationFeatures, IsoFormatOptions};
use hadris_iso::write::{InputEntry, InputTree, IsoImageWriter};
use serde_json::{Value, json};

use crate::model::{Sensitive, VmId};

const SECTOR: usize = 2048;
/// The root directory's record lies here, in the primary volume descriptor (ECMA-119, 8.4).
const ROOT_RECORD_OFFSET: usize = 16 * SECTOR + 156;
// These are offsets in a directory record, whose first byte is its own length (ECMA-119, 9.1).
const FIRST_SECTOR_OFFSET: usize = 2;
const DATA_LENGTH_OFFSET: usize = 10;
const NAME_OFFSET: usize = 33;

/// The facts about a machine that templates can use as `{{ ds.meta_data.<name> }}`.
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

impl MetaData {
    fn to_json(&self) -> Value {
        let mut document = json!({
            "instance-id": self.id.uuid,
            "local-hostname": self.hostname,
            "local_hostname": self.hostname,
            "provider_id": self.id.provider_id(),
            "zone": self.zone,
            "host": self.host,
            "instance_type": self.instance_type,
            "control_plane_endpoint_host": self.control_plane_endpoint_host,
            // Talos reads only these spellings.
            "provider-id": self.id.provider_id(),
            "instance-type": self.instance_type,
        });
        if let Some(version) = &self.kubernetes_version {
            document["kubernetes_version"] = json!(version);
        }
        document
    }
}

/// Builds the image from its three files.
pub(super) fn build(user_data: &[u8], meta_data: &MetaData, network_config: &Value) -> io::Result<Sensitive> {
    build_with(user_data, meta_data, network_config, &[])
}

/// Builds the image with `more_files`, each a name and a content, which cloud-init does not read.
pub(super) fn build_with(
    user_data: &[u8],
    meta_data: &MetaData,
    network_config: &Value,
    more_files: &[(&str, &str)],
) -> io::Result<Sensitive> {
    let meta_data = meta_data.to_json();
    // JSON is YAML with every string quoted: cloud-init would read a bare MAC of digits as a base-60 number.
    let mut files = vec![
        InputEntry::file("meta-data", format!("{meta_data:#}\n")),
        InputEntry::file("network-config", format!("{network_config:#}\n")),
        InputEntry::file("user-data", user_data),
    ];
    files.extend(more_files.iter().map(|&(name, content)| InputEntry::file(name, content)));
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

/// Finds the user-data in a seed. Returns `None` if the seed is damaged.
pub(super) fn user_data_extent(seed: &[u8]) -> Option<Range<usize>> {
    let root_record = seed.get(ROOT_RECORD_OFFSET..)?;
    let mut records = seed.get(extent_of(root_record, seed.len())?)?;
    loop {
        let record_length = usize::from(*records.first()?);
        let (record, rest) = records.split_at_checked(record_length)?;
        if record.get(NAME_OFFSET..)?.starts_with(b"USER") {
            return extent_of(record, seed.len());
        }
        records = rest;
    }
}

/// Returns the bytes that a directory record points to, if they lie within the image.
fn extent_of(record: &[u8], image_length: usize) -> Option<Range<usize>> {
    let start = number_at(record, FIRST_SECTOR_OFFSET)?.checked_mul(SECTOR)?;
    let end = start.checked_add(number_at(record, DATA_LENGTH_OFFSET)?)?;
    if end <= image_length { Some(start..end) } else { None }
}

fn number_at(record: &[u8], offset: usize) -> Option<usize> {
    let bytes = record.get(offset..)?.first_chunk()?;
    Some(u32::from_le_bytes(*bytes) as usize)
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::model::Key;

    pub(crate) fn seed_of(user_data: &[u8]) -> Vec<u8> {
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
    fn a_damaged_seed_is_refused_without_a_panic() {
        let whole = seed_of(b"data");
        let mut random = fastrand::Rng::with_seed(3);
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
