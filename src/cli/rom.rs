//! `usbpci rom`

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;
use usbpci::native::Access;
use usbpci::pci::{self, RomImage};
use usbpci::text::Size;

use crate::context::Context;
use crate::files::Output;
use crate::inspect::AsIs;
use crate::{ctrl_c, output};

/// Read a function's expansion ROM, such as a GPU's video BIOS
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  usbpci rom read\n  usbpci rom read -o vbios.rom")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the ROM's images, and save it
    Read {
        /// Save the ROM to this file, or - for stdout
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
}

pub fn run(context: &Context, Args { action: Action::Read { output: path } }: Args) -> Result<()> {
    let create = |path| Output::create_like(path, "an expansion ROM", starts_like_rom);
    let file = path.as_deref().map(create).transpose()?;
    // sysfs reads it beside a kernel driver, and VFIO without root.
    let as_is = matches!(context.target()?.native(), Some((_, Access::Sysfs)));
    let device = AsIs { as_is }.open(context)?;

    // Ctrl-C lets the read put back the windows that it has borrowed.
    ctrl_c::catch()?;
    let rom = usbpci::interruptible(ctrl_c::was_pressed, || device.read_rom())?;

    let images = pci::rom_images(&rom);
    match images.last() {
        None => output::note("warning: the ROM holds no image; it may be blank or shut off"),
        Some(last) if !last.last || last.offset + last.size > rom.len() => {
            output::note("warning: the ROM ends before its last image does");
        }
        Some(_) => {}
    }
    if let Some(mut file) = file {
        file.append(&rom)?;
        file.finish()?;
    }
    if path.is_some_and(|path| path.as_os_str() == "-") {
        return Ok(());
    }
    let header = ["OFFSET", "SIZE", "TYPE", "ID", "CLASS", "REVISION"];
    let table = output::table(header, images.iter().map(row));
    let address = device.identity().address;
    let text = format!("{address} has a ROM of {}\n{table}", Size(rom.len() as u64));
    context.print(&json!({ "address": address, "size": rom.len(), "images": images }), text)
}

/// The signature may follow a header of the vendor's, on a boundary of 512 bytes. A ROM that is
/// blank or shut off gives one byte throughout.
fn starts_like_rom(start: &[u8]) -> bool {
    start.starts_with(&[0x55, 0xaa])
        || (0..start.len()).step_by(512).any(|at| !pci::rom_images(&start[at..]).is_empty())
        || [0x00, 0xff].iter().any(|blank| start.iter().all(|byte| byte == blank))
}

fn row(image: &RomImage) -> [String; 6] {
    [
        format!("{:#x}", image.offset),
        Size(image.size as u64).to_string(),
        image.kind.clone(),
        format!("{:04x}:{:04x}", image.vendor, image.device),
        format!("{:06x}", image.class),
        format!("{:#x}", image.revision),
    ]
}
