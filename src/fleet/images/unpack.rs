//! Telling what a stream holds by its first bytes, never by a file name.

use std::io::{self, Cursor, Read};
use std::path::Component;

use anyhow::{Context, Result, bail, ensure};

use super::store::Writer;
use crate::model::Bytes;

/// Enough for a tar header, the longest that we look at.
const HEAD: u64 = 512;
/// `xz -9` needs 65 MiB.
const XZ_MEMORY_LIMIT: u64 = 128 << 20;

/// The first bytes, and a reader that still gives all of them.
pub fn peek<'a>(mut stream: impl Read + 'a) -> io::Result<(Vec<u8>, impl Read + 'a)> {
    let mut head = Vec::new();
    stream.by_ref().take(HEAD).read_to_end(&mut head)?;
    Ok((head.clone(), Cursor::new(head).chain(stream)))
}

pub fn decompress<'a>(stream: impl Read + 'a) -> Result<Box<dyn Read + 'a>> {
    let (head, stream) = peek(stream)?;
    Ok(match head[..] {
        [0x1f, 0x8b, ..] => Box::new(flate2::read::MultiGzDecoder::new(stream)),
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => {
            let decoder = liblzma::stream::Stream::new_stream_decoder(XZ_MEMORY_LIMIT, liblzma::stream::CONCATENATED)?;
            Box::new(liblzma::read::XzDecoder::new_stream(stream, decoder))
        }
        // The second is a skippable frame, with which pzstd begins.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Box::new(zstd::Decoder::new(stream)?),
        _ => Box::new(stream),
    })
}

fn is_tar(head: &[u8]) -> bool {
    head.get(257..262) == Some(b"ustar")
}

/// Writes an artifact's layer itself, or a containerDisk's file in `/disk`. False if the layer has no such file.
pub fn disk_in_layer(layer: impl Read, write: Writer<'_>) -> Result<bool> {
    let (head, mut layer) = peek(decompress(layer)?)?;
    if !is_tar(&head) {
        return write(&mut layer).map(|()| true);
    }
    for entry in tar::Archive::new(layer).entries()? {
        let entry = entry?;
        let in_disk = entry.path()?.components().find(|part| matches!(part, Component::Normal(_)))
            == Some(Component::Normal("disk".as_ref()));
        if in_disk && entry.header().entry_type().is_file() && entry.size() > 0 {
            return write(&mut decompress(entry)?).map(|()| true);
        }
    }
    Ok(false)
}

/// The size that a guest sees if `head` begins a qcow2, and `None` for a raw image.
pub fn qcow2_size(head: &[u8]) -> Result<Option<Bytes>> {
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
    if let Some((.., what)) =
        OTHER_FORMATS.iter().find(|(at, magic, _)| head.get(*at..).is_some_and(|rest| rest.starts_with(magic)))
    {
        bail!("the image is {what}; it must be qcow2 or raw, plain or compressed with gzip, xz or zstd");
    }
    ensure!(head.len() == HEAD as usize, "the image is only {} bytes long", head.len());
    if !head.starts_with(b"QFI\xfb") {
        return Ok(None);
    }
    let field = |at: usize, length: usize| {
        head.get(at..at + length)
            .map(|bytes| bytes.iter().fold(0u64, |number, byte| number << 8 | u64::from(*byte)))
            .context("short header")
    };
    const EXTERNAL_DATA_FILE: u64 = 1 << 2;
    let version = field(4, 4)?;
    ensure!(matches!(version, 2 | 3), "the image is qcow version {version}, not qcow2");
    // Either would let the image read any file on the host.
    ensure!(field(8, 8)? == 0, "the qcow2 names a backing file; flatten it with qemu-img convert");
    ensure!(
        version == 2 || field(72, 8)? & EXTERNAL_DATA_FILE == 0,
        "the qcow2 names a data file; flatten it with qemu-img convert"
    );
    ensure!(field(32, 4)? == 0, "the qcow2 is encrypted");
    Ok(Some(Bytes(field(24, 8)?)))
}

#[cfg(test)]
mod tests {
    use super::*;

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

    #[test]
    fn a_fuzzed_layer_gives_one_disk_at_most() {
        let (mut archive, mut header) = (tar::Builder::new(Vec::new()), tar::Header::new_ustar());
        header.set_size(4);
        archive.append_data(&mut header, "disk/os", &b"disk"[..]).unwrap();
        let layer = archive.into_inner().unwrap();
        crate::fuzz::mutations(&[&layer, &zstd::encode_all(&layer[..], 1).unwrap()], |layer| {
            let mut disks = 0;
            let found = disk_in_layer(layer, &mut |disk| {
                disks += 1;
                Ok(io::copy(&mut disk.take(1 << 20), &mut io::sink()).map(drop)?)
            });
            assert!(found.map_or(disks <= 1, |found| disks == u8::from(found)));
        });
    }
}
