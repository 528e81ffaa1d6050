use super::*;
use crate::sim::fabric::engine::{Card, Engine};

#[test]
fn dma_needs_a_route_all_the_way_up() {
    for (register, value, reason) in [
        (AMD_GPU + 4, 2, "bus mastering is off in 1002:744c"),
        (at(3, 0, 0) + 4, 2, "bus mastering is off in 1002:1479"),
        (4, 2, "bus mastering is off in the chip's upstream port"),
        (at(1, 0, 0) + 0x20, 0xfff0_0020, "a window of the chip's downstream port"),
        (SLOT + 0x10, SRAM as u32, "1002:1478 at 00.0 decodes it"),
    ] {
        let mut host = Host::with_gpu();
        host.fabric.set_strict(false);
        let mut seen = [0; 2];
        assert!(host.fabric.card_write(0, SRAM, b"ok", &mut host.chip));
        assert!(host.fabric.card_read(0, SRAM, &mut seen, &mut host.chip));
        assert_eq!(&seen, b"ok");
        host.set(register, value);
        assert!(!host.fabric.card_write(0, SRAM, b"no", &mut host.chip));
        assert_eq!(host.chip.writes.len(), 1);
        host.broke(&["dma-not-routed"]);
        let detail = &host.violations.first()[0].detail;
        assert!(detail.contains(reason), "{detail}");
    }
}

/// A millisecond after a write to BAR 5, copies the start of BAR 0 to the SRAM.
struct Copier(Option<Nanos>);

impl Engine for Copier {
    fn read(&mut self, _: Nanos, bar: u8, offset: u64) -> Option<u32> {
        (bar == 5 && offset == 0).then_some(self.0.is_some().into())
    }

    fn written(&mut self, at: Nanos, bar: u8, _: u64, _: &mut Card<'_>) {
        if bar == 5 {
            self.0 = Some(at + MS);
        }
    }

    fn next_event(&self) -> Option<Nanos> {
        self.0
    }

    fn run(&mut self, at: Nanos, card: &mut Card<'_>) {
        let mut data = [0; 4];
        card.memory(0).read(0, &mut data);
        card.dma_write(at, SRAM, &data);
        self.0 = None;
    }

    fn reset(&mut self) {
        self.0 = None;
    }
}

#[test]
fn an_engine_runs_on_time_and_stops_at_a_reset() {
    let mut host = Host::with_gpu();
    assert!(host.fabric.attach_engine(Box::new(Copier(None))));
    host.write(HIGH, u32::from_le_bytes(*b"vram"));
    host.write(LOW, 0);
    assert_eq!((host.read(LOW), host.fabric.next_event()), (1, Some(MS)));
    host.now = 5 * MS;
    assert_eq!(host.read(LOW), 0);
    assert_eq!(host.chip.writes, [(MS, SRAM)]);
    assert_eq!(&host.chip.memory[SRAM as usize..][..4], b"vram");

    host.write(LOW, 0);
    host.fabric.set_link(false);
    assert_eq!(host.fabric.next_event(), None);
    host.broke(&[]);
}
