//! What Kubernetes calls a volume. It is stored in every PersistentVolume.

use std::fmt;

use crate::api::{LibvirtVolume, Object};
use crate::model::Serial;

/// It is written as `<name of the LibvirtVolume>/<serial>`. With the serial a node finds the disk by itself, and a new
/// object of the same name does not pass for the old one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct VolumeId {
    pub name: String,
    pub serial: Serial,
}

impl VolumeId {
    pub(super) fn of(volume: &LibvirtVolume) -> Option<Self> {
        Some(Self { name: volume.key().name, serial: volume.serial()? })
    }

    /// The text comes from the workload cluster, and the name goes into a URL.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (name, serial) = text.split_once('/')?;
        let is_plain = |letter: char| letter.is_ascii_lowercase() || letter.is_ascii_digit();
        let is_name =
            name.starts_with(is_plain) && name.chars().all(|letter| is_plain(letter) || "-.".contains(letter));
        Some(Self { name: name.to_owned(), serial: Serial::parse(serial)? }).filter(|_| is_name)
    }
}

impl fmt::Display for VolumeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.name, self.serial)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_objects_name_and_a_serial_make_an_id() {
        let serial = "0123456789abcdef0123";
        let good = format!("web-1.data/{serial}");
        assert_eq!(VolumeId::parse(&good).unwrap().to_string(), good);
        for name in ["", "..", "../../other/libvirtvolumes/data", "a?watch=1", "a%2Fb", "A"] {
            assert_eq!(VolumeId::parse(&format!("{name}/{serial}")), None, "{name}");
        }
        assert_eq!(VolumeId::parse("data"), None);
    }
}
