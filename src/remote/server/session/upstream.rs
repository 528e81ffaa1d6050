//! The bridges above a served function, which a greeted client may look at.

use crate::remote::frame::{Command, Request, encode_identity};
use crate::remote::server::wire::Answer;
use crate::{Error, ErrorKind, Layer, PciDevice, Result};

pub(super) fn identify(device: &dyn PciDevice, levels: u32) -> Result<Answer> {
    let identity = climb(device, levels)?.map(|bridge| encode_identity(bridge.identity()));
    Ok(Answer::new(identity.unwrap_or_default(), Vec::new()))
}

/// The bridge that a configuration request is for.
pub(super) fn target(device: &dyn PciDevice, request: &Request) -> Result<Box<dyn PciDevice>> {
    let bridge = climb(device, request.bar)?.ok_or_else(|| {
        Error::new(Layer::Remote, ErrorKind::NotFound, "no bridge lies that far above the function")
    })?;
    // A dock's ports serve only its card, but this machine's serve more than was offered.
    if request.command == Command::CFG_WRITE && bridge.identity().address.domain.is_some() {
        let message = "a client may not change the bridges of the server's machine";
        return Err(Error::new(Layer::Remote, ErrorKind::PermissionDenied, message)
            .advise("do this on that machine"));
    }
    Ok(bridge)
}

fn climb(device: &dyn PciDevice, levels: u32) -> Result<Option<Box<dyn PciDevice>>> {
    let mut reached = device.upstream()?;
    for _ in 1..levels {
        let Some(bridge) = reached else { break };
        reached = bridge.upstream()?;
    }
    Ok(reached)
}
