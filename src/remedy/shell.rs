//! Remedies for a user of the tool. They lie in the library because the libusb-compatible
//! library, which speaks to that user from inside another program, needs them too.

use super::rust;
use super::steps::{Remedy, Setting};

/// A command to run, or a flag to pass.
pub fn words(remedy: Remedy<'_>) -> String {
    match remedy {
        Remedy::BringUp => "run `usbpci up`".into(),
        Remedy::BringUpAfresh => "run `usbpci up --force`".into(),
        Remedy::AllowReset => "run `usbpci recover --may-reset`".into(),
        Remedy::SwitchAtxOn => "run `usbpci power on --atx`".into(),
        Remedy::EnterRom => "run `usbpci firmware recover --ftdi`".into(),
        Remedy::ListNativeCards => "see `usbpci list --native`".into(),
        Remedy::ServeSimulator => {
            "start a server with `usbpci -d sim:CARD sim serve --socket PATH`".into()
        }
        Remedy::FetchWithInterrupt | Remedy::RunAsRoot(_) => rust::words(remedy),
        Remedy::Set(setting) => format!("pass {}", flag(setting)),
        Remedy::Mention(setting) => flag(setting),
    }
}

fn flag(setting: Setting<'_>) -> String {
    match setting {
        Setting::Selector(selector) => return format!("-d {selector}"),
        Setting::Fast => "--fast",
        Setting::LinkTimeout => "--link-timeout",
        Setting::DetachStorage => "--detach",
        Setting::FieldRequests => "--field-requests",
        Setting::SelfRearm => "--self-rearm",
        Setting::BenchScratchBar | Setting::SelftestScratchBar | Setting::SoakScratchBar => {
            "--scratch-bar"
        }
        Setting::BenchScratchLba => "--scratch-lba",
        Setting::AllowWrite => "--allow write",
        Setting::AllowReset => "--allow reset",
        Setting::AllowReadDisk => "--allow read-disk",
        Setting::DecodeBars => "--bar N=ADDRESS",
        Setting::Backup => "--backup FILE",
        Setting::BackupDirectory => "--backup-dir DIR",
        Setting::WithoutConfig => "--without-config",
        Setting::ReplaceConfig => "--replace-config",
        Setting::AcceptBrickRisk => "--accept-brick-risk",
        Setting::DebugPort => "--ftdi",
        Setting::RemoveSiblings => "`usbpci unbind --remove-siblings`",
        // The tool chooses these itself. Only a driver that it serves can get them wrong.
        Setting::Interrupts
        | Setting::BidirectionalUse
        | Setting::CompletionUse
        | Setting::PolledUse => return rust::words(Remedy::Mention(setting)),
    }
    .into()
}
