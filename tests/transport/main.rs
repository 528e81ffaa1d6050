//! One conformance suite over every transport, and what is particular to each.
#![cfg(all(feature = "sim", feature = "cli"))]

mod capture;
#[cfg(target_os = "linux")]
mod kernel;
#[cfg(unix)]
mod redir;
#[cfg(unix)]
mod serve;
mod suite;
#[path = "../support/mod.rs"]
mod support;
#[cfg(unix)]
mod waiting;

use usbpci::sim::Simulator;

#[test]
fn the_simulator_conforms() {
    for speed in ["high", "super"] {
        let dock = Simulator::new(&format!("{},speed={speed}", suite::CARD)).unwrap();
        suite::run(&|| dock.connect());
        assert_eq!(dock.violations(), []);
    }
}
