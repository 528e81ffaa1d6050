//! What every `PciDevice` must do, checked through the trait alone.
//!
//! The test `environment` runs the cases on any device, and writes to it:
//!
//! | Variable | Meaning |
//! |---|---|
//! | `USBPCI_TEST_DEVICE` | the selector; a simulated card if unset |
//! | `USBPCI_TEST_SCRATCH_BAR` | a BAR that behaves as memory, whose first 64 KiB are overwritten |
//! | `USBPCI_TEST_CARD` | `edu` or `nvme`, to have that card do DMA; the disk's start is overwritten |
//! | `USBPCI_TEST_SERVE` | `handles` or `addresses`, to reach the device through a server |

mod batch;
mod config;
mod dma;
#[path = "../support/meddler.rs"]
mod meddler;
mod memory_card;
mod racing;
mod regions;
mod subject;
#[path = "../support/mod.rs"]
mod support;

use subject::{Dma, Subject};
use usbpci::remote::Dialect::{Addresses, Handles};

macro_rules! subjects {
    ($($(#[$attribute:meta])* $name:ident: $subject:expr;)*) => {$(
        #[test]
        $(#[$attribute])*
        fn $name() {
            $subject.check();
        }
    )*};
}

subjects! {
    bridge_at_usb_2: Subject::bridge("rx7900xtx,speed=high").scratch(0);
    bridge_at_usb_3: Subject::bridge("rx7900xtx,speed=super").scratch(0);
    bridge_on_stock_firmware: Subject::bridge("rx7900xtx,fw=stock").scratch(0);
    usbpci_firmware_at_usb_2: Subject::bridge("rx7900xtx,fw=usbpci,speed=high").scratch(0);
    usbpci_firmware_at_usb_3: Subject::bridge("rx7900xtx,fw=usbpci,speed=super").scratch(0);
    bridge_served_with_handles: Subject::bridge("rtx3090").scratch(1).served(Handles);
    bridge_served_with_addresses: Subject::bridge("rtx3090").scratch(1).served(Addresses);
    memory: Subject::memory();
    memory_served_with_handles: Subject::memory().served(Handles);
    memory_served_with_addresses: Subject::memory().served(Addresses);
    #[ignore = "needs qemu-system-x86"]
    bridge_with_edu: Subject::bridge("qemu-edu").dma(Dma::Edu);
    #[ignore = "needs qemu-system-x86"]
    bridge_with_edu_served: Subject::bridge("qemu-edu").dma(Dma::Edu).served(Handles);
    #[ignore = "needs qemu-system-x86"]
    usbpci_firmware_with_edu: Subject::bridge("qemu-edu,fw=usbpci").dma(Dma::Edu);
    #[ignore = "needs qemu-system-x86"]
    bridge_with_nvme: Subject::bridge_with_nvme();
    environment: Subject::from_environment();
}
