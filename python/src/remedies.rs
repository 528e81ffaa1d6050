//! The library's remedies in Python's words.

use usbpci::remedy::{Remedy, Setting, shell};

/// What Python cannot do itself is left to the tool, which comes with the package.
pub fn words(remedy: Remedy<'_>) -> String {
    let ours = match remedy {
        Remedy::BringUp => Some("call `Bridge.up`".into()),
        Remedy::BringUpAfresh => Some("call `Bridge.up(afresh=True)`".into()),
        Remedy::AllowReset => Some("open it with `may_reset=True`".into()),
        Remedy::SwitchAtxOn => Some("call `Bridge.set_atx_supply`".into()),
        Remedy::FetchWithInterrupt => Some("use `Interrupts.fetch`".into()),
        Remedy::Set(setting) => {
            argument(setting).map(|argument| format!("open it with {argument}"))
        }
        Remedy::Mention(Setting::Selector(selector)) => Some(format!("the selector {selector}")),
        Remedy::Mention(setting) => argument(setting).map(String::from),
        _ => None,
    };
    ours.unwrap_or_else(|| shell::words(remedy))
}

fn argument(setting: Setting<'_>) -> Option<&'static str> {
    Some(match setting {
        Setting::Fast => "`fast=True`",
        Setting::LinkTimeout => "`link_timeout`",
        Setting::DetachStorage => "`detach_storage=True`",
        Setting::FieldRequests => "`field_requests=True`",
        Setting::Interrupts => "`interrupts=True`",
        Setting::SelfRearm => "`self_rearm=True`",
        Setting::BenchScratchBar | Setting::SoakScratchBar => "`scratch`",
        Setting::BenchScratchLba => "`scratch_lba`",
        Setting::SelftestScratchBar => "`scratch_bar`",
        Setting::AllowWrite => "`allow=['write']`",
        Setting::AllowReset => "`allow=['reset']`",
        Setting::AllowReadDisk => "`allow=['read-disk']`",
        Setting::BidirectionalUse => "'bidirectional'",
        Setting::CompletionUse => "'completion'",
        Setting::PolledUse => "'polled'",
        _ => return None,
    })
}
