use crate::support::{SPEEDS, Tool};

#[test]
fn the_gpu_traces_stay_within_their_transfer_budgets() {
    let tool = Tool::new();
    tool.write("launch", include_str!("../../workloads/kernel-launch.trace"));
    tool.write("boot", include_str!("../../workloads/gpu-boot.trace"));
    for speed in SPEEDS {
        // Every read gives zeros here, and each of those costs a transfer that proves it.
        for (trace, budget) in [("launch", 389 + 22), ("boot", 2800)] {
            let result = tool.json(&format!("-d sim:rx9070,speed={speed} replay {trace}"));
            assert!(result["transfers"].as_u64().unwrap() <= budget, "{trace}: {result}");
            assert_eq!(result["violations"], 0);
        }
    }
}

#[test]
fn a_bad_line_stops_the_trace_before_it_starts() {
    let tool = Tool::new();
    tool.write("trace", "write bar5 0 4\r\nwrite bar5 1GiB 4\r\n");
    assert!(tool.fails(1, "-d sim:rx9070 replay trace").contains("line 2"));
}
