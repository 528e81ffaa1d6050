//! The errors flagged along the path to a function.

use serde::Serialize;

use super::path::{live_reader, with_path};
use crate::pci::{Address, ErrorLog};
use crate::{PciDevice, Result};

/// What one function has flagged.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct FunctionErrors {
    /// The function.
    pub address: Address,
    /// Its errors.
    #[serde(flatten)]
    pub log: ErrorLog,
}

/// The errors of every function from the root down to `device`, as far as the back end sees.
pub fn errors(device: &dyn PciDevice) -> Result<Vec<FunctionErrors>> {
    with_path(device, |path| path.iter().map(|function| read(*function)).collect())
}

/// As [`errors`], and then clears exactly those that it returns.
pub fn clear_errors(device: &dyn PciDevice) -> Result<Vec<FunctionErrors>> {
    with_path(device, |path| {
        let all = path.iter().map(|function| read(*function)).collect::<Result<Vec<_>>>()?;
        for (function, found) in path.iter().zip(&all) {
            let mut writes = found.log.clearing.iter();
            writes.try_for_each(|(offset, bytes)| function.write_config(*offset, bytes))?;
        }
        Ok(all)
    })
}

fn read(function: &dyn PciDevice) -> Result<FunctionErrors> {
    let log = ErrorLog::read(live_reader(function)?)?;
    Ok(FunctionErrors { address: function.identity().address, log })
}
