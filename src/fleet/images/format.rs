//! Telling what a file holds by its first bytes, never by its name.

use anyhow::{Context, Result, bail, ensure};

use super::unpack::HEAD;
use crate::model::Bytes;

/// Each has the offset of a format's magic bytes, those bytes, and how an error describes the format.
const OTHER_FORMATS: [(usize, &[u8], &str); 11] = [
    (0, b"KDMV", "a VMDK"),
    (0, b"COWD", "a VMDK"),
    (0, b"# Disk DescriptorFile", "a VMDK"),
    (0, b"vhdxfile", "a VHDX"),
    (0, b"conectix", "a VHD"),
    (0, b"QED\0", "a QED image"),
    (64, b"\x7f\x10\xda\xbe", "a VDI"),
    (0, b"BZh", "compressed with bzip2"),
    (0, b"PK\x03\x04", "a zip archive"),
    (257, b"ustar", "a tar archive"),
    (0, b"<!", "a web page"),
];

/// This is a bit among the incompatible features of a qcow2.
const EXTERNAL_DATA_FILE: u64 = 1 << 2;

pub(super) fn is_tar(head: &[u8]) -> bool {
    head.get(257..262) == Some(b"ustar")
}

pub(super) fn is_qcow2(head: &[u8]) -> bool {
    head.starts_with(b"QFI\xfb")
}

/// Returns the size that a guest sees if `head` begins a qcow2, and `None` for a raw image. It refuses anything else.
pub(super) fn qcow2_size(head: &[u8]) -> Result<Option<Bytes>> {
    for (offset, magic, what) in OTHER_FORMATS {
        if head.get(offset..offset + magic.len()) == Some(magic) {
            bail!("the image is {what}; it must be qcow2 or raw, plain or compressed with gzip, xz or zstd");
        }
    }
    ensure!(head.len() == HEAD as usize, "the image is only {} bytes long", head.len());
    if !is_qcow2(head) {
        return Ok(None);
    }
    let version = u32::from_be_bytes(field(head, 4)?);
    let backing_file_offset = u64::from_be_bytes(field(head, 8)?);
    let size = u64::from_be_bytes(field(head, 24)?);
    let encryption = u32::from_be_bytes(field(head, 32)?);
    let incompatible_features = u64::from_be_bytes(field(head, 72)?);

    ensure!(matches!(version, 2 | 3), "the image is qcow version {version}, not qcow2");
    // Either would let the image read any file on the host.
    ensure!(backing_file_offset == 0, "the qcow2 names a backing file; flatten it with qemu-img convert");
    ensure!(
        version == 2 || incompatible_features & EXTERNAL_DATA_FILE == 0,
        "the qcow2 names a data file; flatten it with qemu-img convert"
    );
    ensure!(encryption == 0, "the qcow2 is encrypted");
    Ok(Some(Bytes(size)))
}

fn field<const LENGTH: usize>(head: &[u8], offset: usize) -> Result<[u8; LENGTH]> {
    let bytes = head.get(offset..offset + LENGTH).context("short header")?;
    Ok(bytes.try_into()?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fleet::images::unpack::peek;

    #[test]
    fn no_fuzzed_header_is_taken_for_a_qcow2_that_names_another_file() {
        let mut header = [&b"QFI\xfb\0\0\0\x03"[..], &[0; 16], &[0, 0, 0, 0, 1, 0, 0, 0]].concat();
        header.resize(600, 0);
        assert_eq!(qcow2_size(&header[..512]).unwrap(), Some(Bytes::mib(16)));
        crate::fuzz::mutations(&[&header], |image| {
            if let Ok(Some(_)) = qcow2_size(&peek(image).unwrap().0) {
                assert!(image[8..16] == [0; 8] && (image[7] == 2 || image[79] & 4 == 0));
            }
        });
    }
}
