//! The identity of a LibvirtVolume's disk, and how a domain has one. The serial and the file's name are stored formats.

use std::fmt;

use uuid::Uuid;

use super::{Key, digest};

/// QEMU passes on no more than this to every kind of guest.
const SERIAL_LENGTH: usize = 20;

/// A serial belongs to its volume for life, and is the same on every host.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Serial(String);

impl Serial {
    /// The object's name is in it, so that copying another volume's UUID claims nothing.
    pub fn of(uuid: Uuid, volume: &Key) -> Self {
        Self(digest(&format!("{uuid}/{volume}"), SERIAL_LENGTH))
    }

    /// Returns `None` for text that no volume has as its serial.
    pub fn parse(text: &str) -> Option<Self> {
        let is_hex = text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        (is_hex && text.len() == SERIAL_LENGTH).then(|| Self(text.to_owned()))
    }

    /// The file is qcow2, since a guest could write a header into a raw one that a pool's refresh would then believe.
    pub fn file_name(&self) -> String {
        format!("capi-volume-{self}.qcow2")
    }
}

impl fmt::Display for Serial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A volume that a domain has, now or at its next start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AttachedVolume {
    pub serial: Serial,
    /// The file that the guest writes to. After an external snapshot, that is not the volume's own.
    pub path: String,
    /// The domain's QEMU has it.
    pub is_live: bool,
    /// The domain's stored definition has it.
    pub is_defined: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_serial_is_stable_and_belongs_to_one_object() {
        let serial = Serial::of(Uuid::nil(), &Key::new("team-a", "data"));
        assert_eq!(serial.file_name(), "capi-volume-eca181f54c0be19f0011.qcow2");
        assert_eq!(Serial::parse(&serial.to_string()), Some(serial.clone()));
        assert_ne!(serial, Serial::of(Uuid::nil(), &Key::new("team-b", "data")));
        assert_eq!(Serial::parse("../../../../etc/host"), None);
    }
}
