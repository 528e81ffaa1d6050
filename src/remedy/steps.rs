//! The remedies and settings themselves, without any words for them.

/// Something that a user can do about a fault. It prints as a phrase, such as "call `Bridge::up`".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Remedy<'a> {
    /// Bring the card up.
    BringUp,
    /// Reset the card and bring it up.
    BringUpAfresh,
    /// Let recovery reset the card.
    AllowReset,
    /// Switch the dock's ATX supply on.
    SwitchAtxOn,
    /// Start the boot ROM through the debug port.
    EnterRom,
    /// List the cards in this machine.
    ListNativeCards,
    /// Serve a simulated dock on a socket.
    ServeSimulator,
    /// Fetch data that came unasked together with its interrupt.
    FetchWithInterrupt,
    /// Run the tool as root, with these arguments.
    RunAsRoot(&'a str),
    /// Switch a setting on, or give it a value.
    Set(Setting<'a>),
    /// Only the name of a setting, for a sentence that says what to do with it.
    Mention(Setting<'a>),
}

/// A choice that a user makes. It prints as its name, such as "`Options::link_timeout`".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each is named after the documented item that rust.rs gives")]
pub enum Setting<'a> {
    Selector(&'a str),
    Fast,
    LinkTimeout,
    DetachStorage,
    FieldRequests,
    Interrupts,
    SelfRearm,
    BenchScratchBar,
    BenchScratchLba,
    SelftestScratchBar,
    SoakScratchBar,
    AllowWrite,
    AllowReset,
    AllowReadDisk,
    DecodeBars,
    Backup,
    BackupDirectory,
    WithoutConfig,
    ReplaceConfig,
    AcceptBrickRisk,
    DebugPort,
    RemoveSiblings,
    BidirectionalUse,
    CompletionUse,
    PolledUse,
}
