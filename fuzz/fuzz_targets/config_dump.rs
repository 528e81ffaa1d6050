//! Config space as a dump and as bytes, through every decoder; and a remembered layout.

#![no_main]

use usbpci::pci::{self, Address, ExpressLink, Layout, PortType, Snapshot};

fn decode(snapshot: &Snapshot) {
    let read = |offset| Ok(snapshot.dword(offset));
    let capabilities = snapshot.capabilities();
    assert!(capabilities.len() < 1024 && snapshot.bars().len() <= 6);
    capabilities.iter().for_each(|capability| _ = PortType::of(capability));
    snapshot.forwarding();
    snapshot.describe().unwrap();
    pci::describe(snapshot.address(), read, &[]).unwrap();
    pci::ErrorLog::read(read).unwrap().errors.iter().for_each(|error| _ = error.packet());
    ExpressLink::read(read).unwrap();
    for entry in pci::resizable_bars(read).unwrap() {
        assert!(entry.sizes().all(|size| entry.supports(size)));
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    decode(&Snapshot::new(Address::default(), bytes.to_vec()));
    pci::rom_images(bytes);
    if let Ok(text) = str::from_utf8(bytes) {
        let _ = (text.parse::<pci::IdFilter>(), text.parse::<pci::SlotFilter>());
        let _ = text.parse::<pci::Register>().and_then(|register| register.read(|_| Ok(0)));
    }
    for snapshot in pci::read_dump(bytes).into_iter().flatten() {
        decode(&snapshot);
        let text = format!("{} x\n{}", snapshot.address(), snapshot.hex_lines());
        assert_eq!(pci::read_dump(text.as_bytes()).unwrap(), [snapshot]);
    }
    if let Ok(layout) = serde_json::from_slice::<Layout>(bytes) {
        layout.main_function();
    }
});
