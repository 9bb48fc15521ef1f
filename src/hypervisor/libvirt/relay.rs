//! An upload whose next piece is downloaded, hashed and unpacked while the last is being sent.

use std::io::{self, Read};
use std::sync::mpsc;
use std::thread;

use crate::hypervisor::{HostError, HostResult};

const PIECES_AHEAD: usize = 4;

pub fn relay(data: &mut dyn Read, size: usize, send: impl Fn(&[u8]) -> HostResult<()> + Send) -> HostResult<()> {
    let refused = |error: io::Error| HostError::Refused(error.to_string());
    let (pieces, queue) = mpsc::sync_channel::<Vec<u8>>(PIECES_AHEAD);
    thread::scope(|scope| {
        let send_all = move || queue.into_iter().try_for_each(|piece| send(&piece));
        let sender =
            thread::Builder::new().name("libvirt-upload".into()).spawn_scoped(scope, send_all).map_err(refused)?;
        let read = loop {
            let mut piece = Vec::with_capacity(size);
            match data.take(size as u64).read_to_end(&mut piece) {
                Ok(1..) if pieces.send(piece).is_ok() => {}
                end => break end,
            }
        };
        drop(pieces);
        sender.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        read.map(drop).map_err(refused)
    })
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;

    use super::*;

    #[test]
    fn all_arrives_in_order_and_a_failure_on_either_side_ends_it() {
        let (data, sent): (Vec<u8>, _) = ((0..100).collect(), Mutex::new(Vec::new()));
        let keep = |piece: &[u8]| {
            sent.lock().extend_from_slice(piece);
            Ok(())
        };
        assert_eq!((relay(&mut &data[..], 7, keep), sent.lock().clone()), (Ok(()), data));
        let cut = HostError::Disconnected("cut".into());
        assert_eq!(relay(&mut io::repeat(0), 7, |_| Err(cut.clone())), Err(cut));
        assert!(relay(&mut std::fs::File::open("/").unwrap(), 7, keep).is_err());
    }
}
