//! The pin cache in a process that may lock only 64 KiB.

use usbpci::device::{Direction, HostMemory};
use usbpci::{DmaRequest, DmaUse, ErrorKind};

use crate::rig::*;

const LIMIT: usize = 64 << 10;

#[test]
fn a_transfer_far_above_the_limit_goes_in_pieces() {
    for access in BOTH {
        let edu = Edu::open(EDU, access);
        let mut memory = HostMemory::new(16 * LIMIT).unwrap();
        memory[7..15].copy_from_slice(b"in place");
        let (mut next, mut marks) = (7, Vec::new());
        let outcome =
            edu.device.transfer(&mut memory, 7..16 * LIMIT, Direction::FromCard, &mut |piece| {
                assert!(
                    piece.range.start == next && piece.range.len() <= LIMIT && locked() <= LIMIT
                );
                if next == 7 {
                    edu.fetch(piece.segments[0].address, 8);
                } else if next % (5 * LIMIT) == 0 {
                    edu.store(piece.segments[0].address, 8);
                    marks.push(next);
                }
                next = piece.range.end;
                Ok(())
            });
        outcome.unwrap();
        assert_eq!((next, marks.len()), (memory.len(), 3));
        assert!(marks.iter().all(|&mark| memory[mark..].starts_with(b"in place")), "{access:?}");
    }
}

#[test]
fn idle_pins_make_way_for_buffers_and_other_cards() {
    for access in BOTH {
        let (first, second) = (open(EDU, access), open(SWITCHED_EDU, access));
        let mut memory = HostMemory::new(LIMIT).unwrap();
        first.transfer(&mut memory, 0..LIMIT, Direction::ToCard, &mut |_| Ok(())).unwrap();
        assert_eq!(locked(), LIMIT);
        let _all = second.alloc_dma(DmaRequest::new(LIMIT, DmaUse::ToCard).scattered()).unwrap();
        let error =
            first.transfer(&mut memory, 0..1, Direction::ToCard, &mut |_| Ok(())).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::OutOfMemory);
        assert!(error.to_string().contains("ulimit -l"), "{error}");
    }
}
