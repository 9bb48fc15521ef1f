//! Decompressing a stream. Its first bytes say how, and never a file name.

use std::cell::Cell;
use std::io::{self, Cursor, Read};
use std::rc::Rc;

use anyhow::Result;

use super::limits;

/// The head of a stream is long enough for a tar header, the longest that we look at.
pub(super) const HEAD: u64 = 512;

/// Takes the first bytes off a stream.
pub(super) fn head(stream: &mut dyn Read) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    stream.take(HEAD).read_to_end(&mut head)?;
    Ok(head)
}

/// Returns the first bytes, and a reader that still gives all of them.
pub(super) fn peek<'a>(mut stream: impl Read + 'a) -> io::Result<(Vec<u8>, impl Read + 'a)> {
    let head = head(&mut stream)?;
    Ok((head.clone(), Cursor::new(head).chain(stream)))
}

/// Returns a reader of what gzip, xz or zstd has packed. Any other stream is given as it is.
pub(super) fn decompress<'a>(stream: impl Read + 'a) -> Result<Box<dyn Read + 'a>> {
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

/// This is a decoder's input, which uses up credit. Every format has a way to go on for ever and say nothing.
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

/// This is a decoder's output, which earns the credit for more input.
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

#[cfg(test)]
mod tests {
    use super::*;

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
