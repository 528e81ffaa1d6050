use usbpci::ErrorKind;

use crate::rig::Gpu;
use crate::support::noise;

/// Scattered places and uneven sizes, with more tiny ones in a row than the ring has slots.
fn places(frame_size: usize) -> Vec<(u64, usize)> {
    let len = |n: usize| if n % 40 < 35 { 1 + n } else { frame_size - n % 2 * 20_000 };
    (0..90).map(|n| (((n * 37 % 90) << 19) as u64 + 1, len(n))).collect()
}

#[test]
fn registered_frames_go_round_without_being_replaced() {
    let gpu = Gpu::new("hazards=on");
    let mut copier = gpu.copier();
    let mut queue = copier.upload_queue().unwrap();
    let mut free = queue.register(8);
    let addresses: Vec<_> = free.iter().map(|frame| frame.as_ptr()).collect();
    let places = places(queue.frame_size());
    for &(card, len) in &places {
        if free.is_empty() {
            queue.reap(4, &mut free).unwrap();
            assert!(free.len() >= 4);
        }
        let mut frame = free.pop().unwrap();
        assert!(addresses.contains(&frame.as_ptr()));
        frame.resize(len).copy_from_slice(&noise(card, len));
        queue.submit(card, frame).unwrap();
    }
    queue.flush(&mut free).unwrap();
    drop(queue);
    assert_eq!(free.len(), 8);
    assert!(places.iter().all(|&(card, len)| gpu.peek(card, len) == noise(card, len)));
    assert!(copier.counters().submissions < 30, "{:?}", copier.counters());

    let mut queue = copier.download_queue().unwrap();
    let mut frames = queue.register(5);
    for batch in places.chunks(5) {
        for (&(card, len), frame) in batch.iter().zip(frames.drain(..)) {
            queue.submit(card, len, frame).unwrap();
        }
        queue.reap(usize::MAX, &mut frames).unwrap();
        assert_eq!(frames.len(), 5);
        assert!(batch.iter().zip(&frames).all(|(&(card, len), got)| got[..] == noise(card, len)));
    }
}

#[test]
fn a_downloaded_frame_can_be_uploaded_as_it_is() {
    let gpu = Gpu::new("hazards=on");
    let (mut copier, data, mut frames) = (gpu.copier(), noise(1, 5000), Vec::new());
    gpu.poke(0, &data);
    let mut queue = copier.download_queue().unwrap();
    let frame = queue.register(1).remove(0);
    queue.submit(0, data.len(), frame).unwrap();
    queue.reap(1, &mut frames).unwrap();
    drop(queue);
    copier.upload_queue().unwrap().submit(1 << 20, frames.remove(0)).unwrap();
    assert!(gpu.peek(1 << 20, data.len()) == data);
}

#[test]
fn an_empty_or_oversized_frame_is_refused() {
    let gpu = Gpu::new("hazards=mild");
    let mut copier = gpu.copier();
    let mut queue = copier.download_queue().unwrap();
    for (len, frame) in [0, queue.frame_size() + 1].into_iter().zip(queue.register(2)) {
        assert_eq!(queue.submit(0, len, frame).unwrap_err().kind(), ErrorKind::InvalidInput);
    }
}
