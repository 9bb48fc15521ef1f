//! Telling what a stream holds by its first bytes, never by a file name.

use std::cell::Cell;
use std::io::{self, Cursor, Read};
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};

use super::limits;
use crate::model::Bytes;

/// Enough for a tar header, the longest that we look at.
pub const HEAD: u64 = 512;

/// Takes the first bytes off a stream.
pub fn head(stream: &mut dyn Read) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    stream.take(HEAD).read_to_end(&mut head)?;
    Ok(head)
}

/// The first bytes, and a reader that still gives all of them.
pub fn peek<'a>(mut stream: impl Read + 'a) -> io::Result<(Vec<u8>, impl Read + 'a)> {
    let head = head(&mut stream)?;
    Ok((head.clone(), Cursor::new(head).chain(stream)))
}

pub fn decompress<'a>(stream: impl Read + 'a) -> Result<Box<dyn Read + 'a>> {
    let (head, stream) = peek(stream)?;
    let credit = Rc::new(Cell::new(limits::COMPRESSION_OVERHEAD.0));
    let packed = Packed { stream, credit: credit.clone() };
    let decoder: Box<dyn Read> = match head[..] {
        [0x1f, 0x8b, ..] => Box::new(flate2::read::MultiGzDecoder::new(packed)),
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => {
            let memory = limits::DECOMPRESSOR_WINDOW.0;
            let decoder = liblzma::stream::Stream::new_stream_decoder(memory, liblzma::stream::CONCATENATED)?;
            Box::new(liblzma::read::XzDecoder::new_stream(packed, decoder))
        }
        // The second is a skippable frame, with which pzstd begins.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            let mut decoder = zstd::Decoder::new(packed)?;
            decoder.window_log_max(limits::DECOMPRESSOR_WINDOW.0.ilog2())?;
            Box::new(decoder)
        }
        _ => return Ok(Box::new(packed.stream)),
    };
    Ok(Box::new(Unpacked { decoder, credit }))
}

/// A decoder's input, which its output must pay for. Every format has a way to go on for ever and say nothing.
struct Packed<R> {
    stream: R,
    credit: Rc<Cell<u64>>,
}

impl<R: Read> Read for Packed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.stream.read(buffer)?;
        let Some(left) = self.credit.get().checked_sub(count as u64) else {
            let limit = limits::COMPRESSION_OVERHEAD;
            return Err(io::Error::other(format!(
                "the compressed data is over {limit} longer than what it unpacks to"
            )));
        };
        self.credit.set(left);
        Ok(count)
    }
}

struct Unpacked<R> {
    decoder: R,
    credit: Rc<Cell<u64>>,
}

impl<R: Read> Read for Unpacked<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.decoder.read(buffer)? as u64;
        // Data that cannot be compressed grows a little.
        self.credit.set(self.credit.get() + count + count / 64);
        Ok(count as usize)
    }
}

pub fn is_tar(head: &[u8]) -> bool {
    head.get(257..262) == Some(b"ustar")
}

pub fn is_qcow2(head: &[u8]) -> bool {
    head.starts_with(b"QFI\xfb")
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
    if !is_qcow2(head) {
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

    fn unpacked_length(stream: impl Read) -> Result<u64> {
        Ok(io::copy(&mut decompress(stream)?, &mut io::sink())?)
    }

    fn gzip(content: &[u8]) -> Vec<u8> {
        let mut packed = Vec::new();
        flate2::read::GzEncoder::new(content, flate2::Compression::none()).read_to_end(&mut packed).unwrap();
        packed
    }

    #[test]
    fn a_stream_that_goes_on_and_unpacks_to_nothing_is_cut_off() {
        let skippable_frame = [&[0x50, 0x2a, 0x4d, 0x18, 0, 4, 0, 0][..], &[0; 1024]].concat();
        let mut empty_member = Vec::new();
        let named = flate2::GzBuilder::new().extra(vec![0; 60_000]);
        named.read(io::empty(), flate2::Compression::fast()).read_to_end(&mut empty_member).unwrap();
        let xz = liblzma::encode_all(&b"disk"[..], 0).unwrap();
        let nearly_nothing = [zstd::encode_all(&b"x"[..], 1).unwrap(), skippable_frame.clone()].concat();
        let streams =
            [(vec![], skippable_frame), (vec![], nearly_nothing), (gzip(b"disk"), empty_member), (xz, vec![0; 1024])];
        for (start, filler) in streams {
            let stream = [start, filler.repeat((10 << 20) / filler.len())].concat();
            let error = unpacked_length(&stream[..]).unwrap_err().to_string();
            assert_eq!(error, "the compressed data is over 8Mi longer than what it unpacks to");
        }
    }

    #[test]
    fn data_that_does_not_shrink_is_taken() {
        assert_eq!(unpacked_length(&gzip(&vec![7; 20 << 20])[..]).unwrap(), 20 << 20);
    }

    #[test]
    fn a_window_over_the_limit_is_refused() {
        // A frame with one empty block. Its sixth byte gives the window, as a power of two.
        let zstd_frame = |window_log: u8| [0x28, 0xb5, 0x2f, 0xfd, 0, (window_log - 10) << 3, 1, 0, 0];
        assert_eq!(unpacked_length(&zstd_frame(27)[..]).unwrap(), 0);
        assert!(unpacked_length(&zstd_frame(28)[..]).unwrap_err().to_string().contains("too much memory"));

        // The first block's header is bytes 12 to 20 and their CRC, and byte 16 gives the dictionary's size.
        let mut xz = liblzma::encode_all(&b"disk"[..], 0).unwrap();
        xz[16] = 36;
        let mut crc = flate2::Crc::new();
        crc.update(&xz[12..20]);
        xz[20..24].copy_from_slice(&crc.sum().to_le_bytes());
        assert!(unpacked_length(&xz[..]).unwrap_err().to_string().contains("memory limit"));
    }
}
