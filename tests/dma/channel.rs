//! The test plays the card's end, from the format in `Channel`'s documentation.

use usbpci::dma::Channel;
use usbpci::{Caching, DmaRequest, DmaUse, ErrorKind};

use crate::rig::Gpu;
use crate::support::noise;

const FIFO_SIZE: usize = 4096;
const DOORBELL: u64 = 0x1_0000;

fn channel(gpu: &Gpu) -> Channel {
    let bar = gpu.device.map_bar(0, Caching::Uncached).unwrap();
    let spill = gpu.device.alloc_dma(DmaRequest::new(16 << 10, DmaUse::ToCard)).unwrap();
    let (fifo, doorbell) = (bar.slice(0, FIFO_SIZE as u64), bar.slice(DOORBELL, 4));
    Channel::new(&*gpu.device, fifo.unwrap(), doorbell.unwrap(), Some(spill)).unwrap()
}

#[derive(Default)]
struct Receiver {
    position: usize,
    messages: Vec<Vec<u8>>,
    by_reference: usize,
}

impl Receiver {
    fn take_all(&mut self, gpu: &Gpu, credits: u64) {
        gpu.device.flush().unwrap();
        let fifo = gpu.peek(0, FIFO_SIZE).repeat(2);
        let doorbell = u32::from_le_bytes(gpu.peek(DOORBELL, 4).try_into().unwrap());
        while self.position < doorbell as usize {
            let (header, body) = fifo[self.position % FIFO_SIZE..].split_first_chunk().unwrap();
            let header = u32::from_le_bytes(*header);
            let mut message = vec![0; header as usize & 0x7fff_ffff];
            if header >> 31 == 1 {
                let bus = u64::from_le_bytes(*body.first_chunk().unwrap());
                assert!(gpu.dock.sim.card_read(bus, &mut message));
                self.by_reference += 1;
                self.position += 12;
            } else {
                message = body[..message.len()].to_vec();
                self.position += 4 + message.len().next_multiple_of(4);
            }
            self.messages.push(message);
        }
        assert!(gpu.dock.sim.card_write(credits, &(self.messages.len() as u32).to_le_bytes()));
    }
}

#[test]
fn messages_arrive_in_order_inline_or_by_reference_and_the_fifo_is_never_read() {
    let gpu = Gpu::new("hazards=on");
    let (mut channel, mut card) = (channel(&gpu), Receiver::default());
    gpu.dock.sim.log_accesses(true);
    let len = |n: usize| if n % 50 == 7 { 2000 + 20 * n } else { n * n % 257 };
    let sent: Vec<_> = (0..600).map(|n| noise(n as u64, len(n))).collect();
    for batch in sent.chunks(10) {
        batch.iter().for_each(|message| channel.send(message).unwrap());
        channel.ring().unwrap();
        card.take_all(&gpu, channel.credit_address());
    }
    assert!(card.messages == sent);
    assert_eq!(card.by_reference, 12);
    assert!(gpu.dock.sim.take_accesses().iter().all(|access| access.is_write));
}

#[test]
fn a_full_channel_waits_for_credits_and_overwrites_nothing() {
    let gpu = Gpu::new("hazards=mild");
    let (mut channel, mut card) = (channel(&gpu), Receiver::default());
    assert_eq!(channel.send(&[0; 20_000]).unwrap_err().kind(), ErrorKind::InvalidInput);
    (0..4).for_each(|n| channel.send(&[n; 1020]).unwrap());
    assert_eq!(channel.send(&[]).unwrap_err().kind(), ErrorKind::Timeout);
    card.take_all(&gpu, channel.credit_address());
    assert_eq!(card.messages, [0, 1, 2, 3].map(|n| [n; 1020]));
    channel.send(&[]).unwrap();
}
