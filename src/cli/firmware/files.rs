//! `usbpci firmware info` and `pack`, which need no dock.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use serde_json::{Value, json};
use usbpci::asm24::Firmware;
use usbpci::flash::{BlockState, Config, FirmwareFile, Image};
use usbpci::text::{Size, printable};

use crate::context::Context;
use crate::files::Output;

/// Say what a file is, and show its version, checksums and configuration
#[derive(clap::Args)]
pub struct InfoArgs {
    /// An image, a backup, a bare binary or Intel HEX
    file: PathBuf,
}

/// Wrap a bare binary or Intel HEX file as an ASM2464 image
#[derive(clap::Args)]
pub struct PackArgs {
    /// 8051 code, linked at address 0
    file: PathBuf,
    /// The image to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
}

/// The same facts as lines of text and as JSON.
struct Facts {
    lines: Vec<String>,
    json: Value,
}

impl Facts {
    fn new(kind: &str, description: String) -> Self {
        let mut facts = Self { lines: Vec::new(), json: json!({ "kind": kind }) };
        facts.line("Kind", description);
        facts
    }

    fn of_image(image: &Image) -> Self {
        let mut facts = Self::new("image", format!("{} image", image.chip()));
        facts.add_image(image);
        facts
    }

    fn of_code(kind: &str, name: &str, code: &[u8]) -> Self {
        let mut facts = Self::new(kind, format!("{name}; `usbpci firmware pack` makes an image"));
        facts.line("Code", format!("{} bytes", code.len()));
        facts.json["code_size"] = code.len().into();
        if let Some(name) = Image::pack(code).ok().and_then(|image| image.name()) {
            facts.line("Version", &name);
            facts.json["version"] = name.into();
        }
        facts
    }

    fn line(&mut self, name: &str, value: impl AsRef<str>) {
        self.lines.push(format!("{name:9} {}", printable(value.as_ref())));
    }

    fn add_image(&mut self, image: &Image) {
        let (sum, crc) = (format!("{:02x}", image.checksum()), format!("{:08x}", image.crc32()));
        self.line("Code", format!("{} bytes", image.body().len()));
        self.line("Version", image.name().unwrap_or("none".into()));
        if image.is_hooked() {
            self.line("Hook", "present, so it can run other firmware from RAM");
        }
        self.line("Checks", format!("valid; sum {sum}, CRC-32 {crc}"));
        self.line("MD5", image.md5());
        self.line("Known as", image.known_as().unwrap_or("not known to run on hardware"));
        self.json["chip"] = image.chip().to_string().into();
        self.json["image"] = json!({
            "code_size": image.body().len(),
            "version": image.name(),
            "firmware": image.firmware().map(Firmware::name),
            "hooked": image.is_hooked(),
            "checksum": sum,
            "crc32": crc,
            "md5": image.md5(),
            "known_as": image.known_as(),
        });
    }

    fn add_config(&mut self, config: &Config) {
        let [first, second] = config.states().map(|state| match state {
            BlockState::Valid => "valid",
            BlockState::Blank => "blank",
            BlockState::Damaged => "damaged",
        });
        self.line("Config", format!("block 0 {first}, block 1 {second}"));
        self.json["config"] = json!({ "blocks": [first, second] });
        let Some(usb) = config.identity() else { return };
        let [vendor, device] = [usb.vendor_id, usb.product_id].map(|id| format!("{id:04x}"));
        self.line("USB", format!("{vendor}:{device} {} {}", usb.manufacturer, usb.product));
        self.line("Serial", &usb.serial);
        self.json["config"]["usb"] = json!({
            "vendor": vendor,
            "device": device,
            "manufacturer": usb.manufacturer,
            "product": usb.product,
            "serial": usb.serial,
        });
    }

    fn print(self, context: &Context) -> Result<()> {
        context.print(&self.json, self.lines.join("\n"))
    }
}

pub fn info(context: &Context, InfoArgs { file }: InfoArgs) -> Result<()> {
    let facts = match FirmwareFile::load(&file)? {
        FirmwareFile::Backup(backup) => {
            let size = backup.bytes().len() as u64;
            let description = format!("{} flash backup, {}", backup.chip(), Size(size));
            let mut facts = Facts::new("backup", description);
            facts.json["size"] = size.into();
            match backup.image() {
                Ok(image) => facts.add_image(&image),
                Err(error) => facts.line("Image", error.message()),
            }
            facts.add_config(&backup.config());
            facts
        }
        FirmwareFile::Binary(code) => Facts::of_code("binary", "bare binary", &code),
        FirmwareFile::IntelHex(code) => Facts::of_code("intel-hex", "Intel HEX", &code),
        other => Facts::of_image(&other.image()?),
    };
    facts.print(context)
}

pub fn pack(context: &Context, PackArgs { file, output }: PackArgs) -> Result<()> {
    let (FirmwareFile::Binary(code) | FirmwareFile::IntelHex(code)) = FirmwareFile::load(&file)?
    else {
        bail!("flash: {} holds an image already; flash it as it is", file.display());
    };
    let image = Image::pack(&code)?;
    let mut packed = Output::create(&output)?;
    packed.append(image.bytes())?;
    packed.finish()?;
    if output == Path::new("-") { Ok(()) } else { Facts::of_image(&image).print(context) }
}
