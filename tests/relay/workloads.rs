//! tinygrad's recorded work, alone and through the relay. `--nocapture` shows what it costs.

use usbpci::asm24::Relay;

use crate::decode::{Seen, capture_of, replayed, seen};
use crate::program::FIRMWARES;
use crate::recorded_gpu::Gpu;
use crate::replay::{Cost, Replay, parts};
use crate::support::{Dock, Tool};

const CARD: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/workloads/softgpu.toml");
const RELEASED: &str = include_str!("../../workloads/tinygrad-0.14.0.requests");
const COMPILED: &str = include_str!("../../workloads/tinygrad-hcq2.requests");

/// A part's transfers and microseconds: as the rig counts them alone, and then the most that the
/// relay may take on the field firmware and on ours.
type Row = (&'static str, [(u64, u128); 3]);

/// Of two parts with one name, the first only brings the relay to a steady state.
fn costs<'a>(recording: &'a str, keys: &str, is_relayed: bool) -> Vec<(&'a str, Cost)> {
    let dock = Dock::new(&format!("{CARD},{keys}"));
    let gpu = Gpu::new(&dock.sim);
    let relay = match is_relayed {
        true => Relay::new(gpu.connect(), dock.options()),
        false => Relay::direct(gpu.connect()),
    };
    let mut replay = Replay::new(&dock.sim, &gpu, relay);
    let mut costs = Vec::new();
    for (name, lines) in parts(recording) {
        costs.pop_if(|(last, _)| *last == name);
        costs.push((name, replay.play(lines)));
    }
    costs
}

fn check(tinygrad: &str, recording: &str, rows: &[Row]) {
    // The long headers are tinygrad's.
    let alone = costs(recording, "fw=field,strict=off", false);
    let [field, ours] = FIRMWARES.map(|firmware| costs(recording, &format!("fw={firmware}"), true));
    let found = Vec::from_iter((0..alone.len()).map(|n| {
        let costs =
            [alone[n].1, field[n].1, ours[n].1].map(|(count, time)| (count, time.as_micros()));
        println!("{tinygrad}, alone, field and ours: {:?},", (alone[n].0, costs));
        (alone[n].0, costs)
    }));
    assert_eq!(found.len(), rows.len());
    for ((name, [alone, relayed @ ..]), (expected, [recorded, budgets @ ..])) in
        found.iter().zip(rows)
    {
        assert_eq!((name, alone), (expected, recorded), "{tinygrad} alone");
        for ((cost, budget), firmware) in relayed.iter().zip(budgets).zip(FIRMWARES) {
            let cell = format!("{tinygrad} on {firmware}: {name} takes {cost:?}");
            assert!(cost.0 <= budget.0 && cost.1 <= budget.1, "{cell}, over {budget:?}");
            assert!(cost.1 <= alone.1, "{cell}, and alone {alone:?}");
        }
    }
}

#[test]
fn released_tinygrad_keeps_its_budgets_and_is_never_slower_than_alone() {
    check(
        "0.14.0",
        RELEASED,
        &[
            ("Start to the first kernel", [(4082, 933796), (2131, 685031), (2022, 761305)]),
            ("A step of eight numbers", [(46, 4506), (36, 2313), (15, 921)]),
            ("A frame", [(72, 7476), (62, 4728), (35, 3070)]),
            ("Tiny LLM, a token", [(114, 11307), (78, 5598), (23, 1458)]),
            ("SmolLM2, a token", [(614, 61308), (334, 30097), (29, 3065)]),
            ("SmolLM2, 269 MB of safetensors: a slice", [(160, 23433), (160, 17763), (112, 13803)]),
            ("SmolLM2, 145 MB of GGUF: a slice", [(90, 15741), (91, 12553), (63, 10134)]),
            ("SmolLM2, the first three tokens: a slice", [(724, 72307), (44, 2463), (12, 1118)]),
        ],
    );
}

#[test]
fn compiled_tinygrad_keeps_its_budgets_and_is_never_slower_than_alone() {
    check(
        "HCQ2",
        COMPILED,
        &[
            ("Start to the first kernel", [(3806, 906097), (2026, 677295), (1911, 725290)]),
            ("A step of eight numbers", [(52, 5892), (52, 3708), (13, 1770)]),
            ("A frame", [(86, 10636), (86, 7090), (26, 3996)]),
            ("Tiny LLM, a token", [(38, 7145), (38, 5496), (11, 4022)]),
            ("SmolLM2, 269 MB of safetensors: a slice", [(198, 27245), (198, 19055), (72, 11857)]),
            ("SmolLM2, 145 MB of GGUF: a slice", [(106, 14507), (107, 10144), (36, 6351)]),
        ],
    );
}

#[test]
fn a_capture_of_the_recorded_work_replays_as_the_same_accesses() {
    for (recording, firmware) in [(RELEASED, "field"), (COMPILED, "field"), (COMPILED, "usbpci")] {
        let (tool, dock) = (Tool::new(), Dock::new(&format!("{CARD},fw={firmware}")));
        let gpu = Gpu::new(&dock.sim);
        let relay = Relay::new(capture_of(&tool, gpu.connect()), dock.options());
        let mut replay = Replay::new(&dock.sim, &gpu, relay);
        // The boot reads some places twice in a row, which the usbpci firmware takes for a wait.
        let mut parts = parts(recording).take_while(|(name, _)| !name.starts_with("SmolLM2"));
        let start = parts.next().unwrap().1;
        replay.play(&start[..start.find("read ").min(start.find("write ")).unwrap()]);
        parts.for_each(|(_, lines)| _ = replay.play(lines));
        drop(replay);
        gpu.work();
        // What is read is the GPU's doing, which a replay lacks.
        let without_answers = |mut accesses: Vec<Seen>| {
            accesses.iter_mut().filter(|access| !access.0).for_each(|read| read.4 = 0);
            accesses
        };
        let original = gpu.state().accesses.drain(..).map(seen).collect();
        let [original, again] = [original, replayed(&tool, CARD)].map(without_answers);
        assert!(original.len() > 100 && again == original, "{firmware}");
    }
}
