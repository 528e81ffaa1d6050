//! The recording wrapper, with Wireshark as the judge of its files.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::process::Command;

use usbpci::sim::Simulator;
use usbpci::usb::{Buffer, Capture, Operation, Pipe, Request, Transport};

use crate::suite::{self, SRAM, read_xdata, transfer, vendor, write_xdata};
use crate::support::Tool;

#[test]
fn conforms() {
    let dock = Simulator::new(suite::CARD).unwrap();
    suite::run(&|| Box::new(Capture::new(dock.connect(), io::sink()).unwrap()));
    assert_eq!(dock.violations(), []);
}

#[test]
fn a_capture_replaces_only_a_capture() {
    let tool = Tool::new();
    tool.write("run.pcap", "");
    tool.ok("-d sim:rtx3090 --capture run.pcap up");
    let longer = tool.read("run.pcap");
    tool.ok("-d sim:rtx3090 --capture run.pcap status");
    assert!(tool.read("run.pcap").len() < longer.len());

    tool.ok("-d sim:empty firmware backup -o backup");
    let backup = tool.read("backup");
    let stderr = tool.fails(1, "-d sim:empty firmware restore --capture backup");
    assert!(stderr.contains("backup exists and is not a capture"), "{stderr}");
    assert!(tool.read("backup") == backup);
}

/// One line for each packet that passes `filter`.
fn tshark(file: &Path, filter: &str, fields: &[&str]) -> Vec<String> {
    let mut command = Command::new("tshark");
    command.arg("-r").arg(file).args(["-Y", filter, "-T", "fields", "-E", "separator=,"]);
    let output = command.args(fields.iter().flat_map(|field| ["-e", field])).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().lines().map(Into::into).collect()
}

#[test]
#[ignore = "needs tshark"]
fn wireshark_reads_every_event_of_a_run_that_never_closed_the_file() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("run.pcap");
    let dock = Simulator::new(suite::CARD).unwrap();
    let mut usb = Capture::new(dock.connect(), File::create(&file).unwrap()).unwrap();
    usb.perform(Operation::Claim).unwrap();
    usb.perform(Operation::ClearHalt(Pipe::BulkIn)).unwrap();
    transfer(&mut usb, read_xdata(0xb450, 1), &[]);
    let upload = crate::support::noise(1, 512 << 10);
    transfer(&mut usb, vendor(0x40, 0xf2, 1024, 32 << 8, 0), &[]);
    transfer(&mut usb, Request::BulkOut, &upload);
    usb.submit(Request::BulkIn { length: 512 }, Buffer::default());
    usb.cancel(Pipe::BulkIn);
    suite::finish(&mut usb, Pipe::BulkIn);
    let ended = usb.clock().now();
    std::mem::forget(usb);

    let fields = [
        "usb.urb_type",
        "usb.endpoint_address",
        "usb.setup.bRequest",
        "usb.urb_status",
        "usb.data_len",
        "usb.request_in",
        "usb.control.Response",
        "_ws.malformed",
    ];
    let expected = [
        "'S',0x00,1,-115,0,,,",
        "'C',0x00,,0,0,1,,",
        "'S',0x80,228,-115,0,,,",
        "'C',0x80,,0,1,3,78,",
        "'S',0x00,242,-115,0,,,",
        "'C',0x00,,0,0,5,,",
        "'S',0x02,,-115,524288,,,",
        "'C',0x02,,0,0,7,,",
        "'S',0x81,,-115,0,,,",
        "'C',0x81,,-2,0,9,,",
    ];
    assert_eq!(tshark(&file, "usb", &fields), expected);
    let picked = tshark(&file, "frame.number in {7, 10}", &["usb.capdata", "frame.time_epoch"]);
    assert!(picked[0].starts_with(&hex::encode(upload)));
    assert_eq!(picked[1], format!(",{}.{:06}000", ended.as_secs(), ended.subsec_micros()));
}

#[test]
#[ignore = "needs tshark"]
fn a_target_records_all_its_connections_in_one_file() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("run.pcap");
    let mut target = usbpci::Target::new("sim:empty").unwrap();
    target.capture = Some(file.clone());
    for length in 1..=2 {
        transfer(&mut *target.transport().unwrap(), read_xdata(SRAM, length), &[]);
    }
    assert_eq!(tshark(&file, "usb.request_in", &["usb.data_len"]), ["1", "2"]);
}

/// A disk with room for this many bytes.
struct Disk(usize);

impl Write for Disk {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 = self.0.checked_sub(bytes.len()).ok_or_else(|| io::Error::other("disk full"))?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn a_full_disk_is_refused_at_the_start_and_later_stops_only_the_recording() {
    let dock = Simulator::new(suite::CARD).unwrap();
    let error = Capture::new(dock.connect(), Disk(0)).err().unwrap();
    assert!(error.message().contains("disk full"), "{error}");

    let mut usb = Capture::new(dock.connect(), Disk(100)).unwrap();
    transfer(&mut usb, write_xdata(SRAM, 7), &[]);
    assert_eq!(transfer(&mut usb, read_xdata(SRAM, 1), &[]), [7]);
}
