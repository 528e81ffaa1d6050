//! Remedies for a program in Rust.

use super::steps::{Remedy, Setting};

pub fn words(remedy: Remedy<'_>) -> String {
    match remedy {
        Remedy::BringUp => "call `Bridge::up`".into(),
        Remedy::BringUpAfresh => "call `Bridge::up_afresh`".into(),
        Remedy::AllowReset => "open it with `Options::may_reset`".into(),
        Remedy::SwitchAtxOn => "call `Bridge::set_atx_supply`".into(),
        Remedy::EnterRom => "call `DebugPort::enter_rom`".into(),
        Remedy::ListNativeCards => "see `native::scan`".into(),
        Remedy::ServeSimulator => "start a server with `sim::Server::bind`".into(),
        Remedy::FetchWithInterrupt => "use `Interrupts::fetch`".into(),
        Remedy::RunAsRoot(arguments) => format!("sudo usbpci {arguments}"),
        Remedy::Set(setting) => format!("set {}", name(setting)),
        Remedy::Mention(setting) => name(setting),
    }
}

fn name(setting: Setting<'_>) -> String {
    let item = match setting {
        Setting::Selector(selector) => return format!("the selector {selector}"),
        Setting::RemoveSiblings => return "the `remove_siblings` of `native::rebind`".into(),
        Setting::Fast => "Target::fast",
        Setting::LinkTimeout => "Options::link_timeout",
        Setting::DetachStorage => "Options::detach_storage",
        Setting::FieldRequests => "Options::field_requests",
        Setting::Interrupts => "Options::interrupts",
        Setting::SelfRearm => "Options::self_rearm",
        Setting::BenchScratchBar => "Options::scratch_bar",
        Setting::BenchScratchLba => "Options::scratch_lba",
        Setting::SelftestScratchBar => "SelftestOptions::scratch_bar",
        Setting::SoakScratchBar => "SoakOptions::scratch",
        Setting::AllowWrite => "Permission::Write",
        Setting::AllowReset => "Permission::Reset",
        Setting::AllowReadDisk => "Permission::ReadDisk",
        Setting::DecodeBars => "DecodeOptions::bars",
        Setting::Backup => "Options::backup",
        Setting::BackupDirectory => "Options::directory",
        Setting::WithoutConfig => "Options::without_config",
        Setting::ReplaceConfig => "Options::replace_config",
        Setting::AcceptBrickRisk => "Options::accept_brick_risk",
        Setting::DebugPort => "Options::debug_port",
        Setting::BidirectionalUse => "DmaUse::Bidirectional",
        Setting::CompletionUse => "DmaUse::Completion",
        Setting::PolledUse => "DmaUse::Polled",
    };
    format!("`{item}`")
}
