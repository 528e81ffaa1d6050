//! Bring-up on buses that no card file can describe.

use std::collections::HashMap;
use std::time::Duration;

use super::*;
use crate::{Clock, ErrorKind, Result};

const POLICY: Policy = Policy {
    mem32: 1 << 28..1 << 32,
    mem64: 1 << 35..1 << 40,
    retry_timeout: Duration::ZERO,
    grow_bars: true,
};

/// Every position answers, with the read-only registers that `fixed` gives.
struct Mock<F> {
    fixed: F,
    written: HashMap<(Address, u16), u8>,
}

fn mock<F: Fn(Address, u16) -> Option<u32>>(fixed: F) -> Mock<F> {
    Mock { fixed, written: HashMap::new() }
}

impl<F: Fn(Address, u16) -> Option<u32>> ConfigBus for Mock<F> {
    fn read(&mut self, at: Address, offset: u16) -> Result<ConfigReply> {
        let byte = |n| self.written.get(&(at, offset + n as u16)).copied().unwrap_or(0);
        let stored = u32::from_le_bytes(std::array::from_fn(byte));
        Ok(ConfigReply::Done((self.fixed)(at, offset).unwrap_or(stored)))
    }

    fn write(&mut self, at: Address, offset: u16, data: &[u8]) -> Result<ConfigReply> {
        self.written.extend((offset..).zip(data).map(|(offset, &byte)| ((at, offset), byte)));
        Ok(ConfigReply::Done(0))
    }

    fn clock(&self) -> Clock {
        Clock::default()
    }
}

/// Ports with a register that is no BAR, and a card whose other functions read as `absent`.
fn card(id: u32, absent: u32) -> impl Fn(Address, u16) -> Option<u32> {
    move |at, offset| match offset {
        0x00 if at.function > 0 => Some(absent),
        0x00 => Some(if at.bus < 2 { 0x2463_1b21 } else { id }),
        0x0c => Some(if at.bus < 2 { 0x81_0000 } else { 0x80_0000 }),
        0x10 if at.bus < 2 => Some(0x0020_0000),
        _ => None,
    }
}

#[test]
fn an_endless_topology_is_refused() {
    let mut bridges_everywhere = mock(|_, offset| (offset <= 0x0c).then_some(0x0081_1234));
    let error = bring_up(&mut bridges_everywhere, &POLICY).unwrap_err();
    assert!(error.message().contains("1024 functions"), "{error}");
}

#[test]
fn ids_of_all_ones_or_zeros_mean_absent() {
    for absent in [0, u32::MAX, 0xffff, 0xffff_0000] {
        let layout = bring_up(&mut mock(card(0x1234, absent)), &POLICY).unwrap();
        assert_eq!(layout.functions().len(), 3);
        assert!(layout.functions()[0].bars.is_empty());
    }
}

#[test]
fn a_slot_that_does_not_answer_is_an_error() {
    for (id, kind) in [(u32::MAX, ErrorKind::NotFound), (0xffff_0001, ErrorKind::Timeout)] {
        assert_eq!(bring_up(&mut mock(card(id, 0)), &POLICY).unwrap_err().kind(), kind);
    }
}

#[test]
fn a_layout_is_restored_only_on_the_same_card() {
    let layout = bring_up(&mut mock(card(0x1234, 0)), &POLICY).unwrap();
    let mut same = mock(card(0x1234, 0));
    assert!(confirm(&mut same, &layout).unwrap() == Verdict::Changed && same.written.is_empty());
    restore(&mut same, &layout, &POLICY).unwrap();
    assert_eq!(confirm(&mut same, &layout).unwrap(), Verdict::Intact);

    let mut other = mock(card(0x4321, 0));
    assert_eq!(restore(&mut other, &layout, &POLICY).unwrap_err().kind(), ErrorKind::Stale);
    assert!(other.written.keys().all(|(at, _)| at.bus < 2));
}
