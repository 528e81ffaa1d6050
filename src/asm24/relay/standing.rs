//! What the last failure still means for the program's next request.
//!
//! Compiled programs may not look at errors, and would compute on with wrong data. So once
//! something is lost, accesses to the card fail until the program shows that it has noticed:
//!
//! ```text
//!         a failure                 a call reports it               the program starts afresh
//! Sound ------------> Failed, ------------------------> Failed, ------------------------------> Sound
//!                     untold                            told: it may only look
//! ```

use crate::{Error, ErrorKind};

/// After so many refusals in a row, the program is taken never to notice.
const MOST_REFUSALS: u32 = 16;

/// What a failure has cost, least first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Harm {
    /// Only the transfer that failed.
    None,
    /// A download did not come. The card has seen every access.
    Download,
    /// An access or an upload may not have reached the card.
    Access,
    /// The bridge has left the bus, or could not be claimed.
    Gone,
}

#[derive(Clone)]
pub(super) struct Failure {
    pub error: Error,
    pub harm: Harm,
}

impl Failure {
    pub fn new(error: Error, harm: Harm) -> Self {
        let is_gone = error.kind() == ErrorKind::Disconnected;
        Self { error, harm: if is_gone { Harm::Gone } else { harm } }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::new(error, Harm::Access)
    }
}

/// What a request is for, as far as that matters after a failure.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Intent {
    /// Reading the bridge's own state, as a program does to find out what is wrong.
    Look,
    /// Anything that involves the card, or waits for it.
    Access,
    /// Waiting once more for a download of which nothing has come.
    AwaitDownload,
    /// Arming the SRAM engine.
    Arm,
    /// A request that shows that the program has noticed: a standard USB operation such as clearing
    /// an endpoint, switching the slot, or resetting a fence.
    StartAfresh,
}

#[derive(Default)]
pub(super) enum Standing {
    #[default]
    Sound,
    /// `told` counts the calls that have reported it.
    Failed { failure: Failure, told: u32 },
}

impl Standing {
    /// Records a failure. An earlier one that did harm is kept instead, since it is the likely
    /// cause, unless the new one does more harm.
    pub fn note(&mut self, failure: Failure) {
        if self.harm().is_none_or(|harm| harm == Harm::None || harm < failure.harm) {
            *self = Self::Failed { failure, told: 0 };
        }
    }

    /// Notes that the program has collected a transfer, which may have failed.
    pub fn note_collected(&mut self, failure: Option<Failure>) {
        match failure {
            Some(failure) => {
                self.note(failure);
                if let Self::Failed { told, .. } = self {
                    *told = told.saturating_add(1);
                }
            }
            None if self.harm() == Some(Harm::None) => *self = Self::Sound,
            None => {}
        }
    }

    /// Refuses a request with the standing failure, or admits it. `Ok(true)` means that the
    /// endpoints and the SRAM engine must be reset first.
    pub fn admit(&mut self, intent: Intent) -> Result<bool, Failure> {
        let Self::Failed { failure, told } = self else { return Ok(false) };
        let must_clear = match (failure.harm, intent) {
            (Harm::None, _) => return Ok(false),
            _ if *told == 0 => return Err(failure.clone()),
            (_, Intent::Look) => return Ok(false),
            (Harm::Download, Intent::AwaitDownload) => false,
            (Harm::Download, Intent::Arm) => true,
            (Harm::Download | Harm::Access, Intent::StartAfresh) => true,
            _ => return Err(failure.clone()),
        };
        *self = Self::Sound;
        Ok(must_clear)
    }

    pub fn error(&self) -> Option<&Error> {
        let Self::Failed { failure, .. } = self else { return None };
        Some(&failure.error)
    }

    pub fn harm(&self) -> Option<Harm> {
        let Self::Failed { failure, .. } = self else { return None };
        Some(failure.harm)
    }

    pub fn is_untold_loss(&self) -> bool {
        matches!(self, Self::Failed { failure, told: 0 } if failure.harm >= Harm::Access)
    }

    pub fn is_told_loss(&self) -> bool {
        matches!(self, Self::Failed { failure, told: 1.. } if failure.harm >= Harm::Download)
    }

    pub fn is_ignored(&self) -> bool {
        let Self::Failed { failure, told } = self else { return false };
        matches!(failure.harm, Harm::Download | Harm::Access) && *told > MOST_REFUSALS
    }
}
