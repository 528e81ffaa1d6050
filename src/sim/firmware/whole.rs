//! Runs a firmware whose use of the endpoint registers is unknown, a whole transfer at a time.

use super::interface::{Firmware, Wake};
use crate::sim::chip::Chip;
use crate::sim::port::PIPES;
use crate::sim::timing;
use crate::sim::tlp::Nanos;
use crate::usb::{Fault, Pipe, Request};

pub(super) enum Reply {
    /// The transfer succeeds, with this data if it is an IN transfer.
    Done(Vec<u8>),
    Stall,
    /// The host is held off. The transfer is offered again after the chip's next event.
    NotYet,
}

/// A firmware model that answers transfers. It may use the chip's registers and spend time.
pub(super) trait Responder: Send + 'static {
    /// Runs once, before the device joins the bus.
    fn start(&mut self, _chip: &mut Chip) {}

    /// Answers `request`. `data` is what an OUT transfer carries.
    fn respond(&mut self, chip: &mut Chip, request: Request, data: &[u8]) -> Reply;
}

pub(super) fn run(responder: impl Responder) -> Box<dyn Firmware> {
    Box::new(WholeTransfers { responder, started: false })
}

struct WholeTransfers<R> {
    responder: R,
    started: bool,
}

impl<R: Responder> WholeTransfers<R> {
    /// Says whether a transfer ended.
    fn serve(&mut self, chip: &mut Chip, pipe: Pipe) -> bool {
        let Some(transfer) = chip.offered(pipe) else { return false };
        let (request, ready, data) = (transfer.request, transfer.ready, transfer.buffer.to_vec());
        let reply = self.responder.respond(chip, request, &data);
        if let (Reply::Done(answer), Some(speed)) = (&reply, chip.usb_speed()) {
            chip.spend(timing::on_the_wire(speed, data.len() + answer.len()));
        }
        // The host may have given up while the firmware worked.
        let Some(transfer) = chip.offered(pipe).filter(|transfer| transfer.ready == ready) else {
            return true;
        };
        let status = match reply {
            Reply::NotYet => return false,
            Reply::Stall => Err(Fault::Stall),
            Reply::Done(answer) => {
                transfer.moved = data.len();
                transfer.receive(&answer)
            }
        };
        chip.finish_transfer(pipe, status);
        true
    }
}

impl<R: Responder> Firmware for WholeTransfers<R> {
    fn run(&mut self, chip: &mut Chip, _until: Nanos) -> Wake {
        if !std::mem::replace(&mut self.started, true) {
            self.responder.start(chip);
            chip.start_usb_for_whole_transfers();
        }
        let served = PIPES.into_iter().any(|pipe| self.serve(chip, pipe));
        if served { Wake::At(chip.now()) } else { Wake::Event }
    }
}
