//! The bytes that overwrite bootstrap data once the guest no longer needs it.

use super::seed;

/// Returns the offset in `seed` of its user-data, and as many harmless bytes to put there.
pub fn scrub_seed(seed: &[u8]) -> Option<(u64, Vec<u8>)> {
    let extent = seed::user_data_extent(seed)?;
    Some((extent.start as u64, padded(b"#cloud-config\n{}", extent.len())))
}

/// Returns an empty configuration of `length` bytes.
///
/// Ignition reads its configuration only at the first boot, but QEMU wants the file at every start.
pub fn scrub_ignition(length: usize) -> Vec<u8> {
    padded(b"{}", length)
}

/// Fills `text` up to `length` with newlines. A text that does not fit is left out.
fn padded(text: &[u8], length: usize) -> Vec<u8> {
    let mut bytes = if text.len() <= length { text.to_vec() } else { Vec::new() };
    bytes.resize(length, b'\n');
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::guest::seed::tests::seed_of;

    #[test]
    fn scrubbing_removes_the_user_data_and_nothing_else() {
        let mut seed = seed_of(b"#cloud-config\npassword: marker-marker");
        let (offset, filler) = scrub_seed(&seed).unwrap();
        seed[offset as usize..][..filler.len()].copy_from_slice(&filler);
        let text = String::from_utf8_lossy(&seed);
        assert!(!text.contains("marker") && text.contains("\"local-hostname\": \"b\""));
    }
}
