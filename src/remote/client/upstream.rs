//! The configuration space of the bridges above a served function.

use std::sync::Arc;

use super::connection::Connection;
use super::discover::Peer;
use crate::device::{Features, Identity, check_config_range};
use crate::pci::Bar;
use crate::remote::frame::{Command, Request, decode_identity};
use crate::sync::lock;
use crate::{Caching, DmaBuffer, DmaRequest, Error, ErrorKind, Layer, PciDevice, Region, Result};

pub(super) struct Upstream {
    connection: Arc<Connection>,
    identity: Identity,
    levels: u32,
}

impl Upstream {
    /// The bridge that lies `levels` above the served function, if the server shows one.
    pub fn find(
        connection: &Arc<Connection>,
        location: &str,
        levels: u32,
    ) -> Result<Option<Box<dyn PciDevice>>> {
        if connection.peer != Peer::Usbpci {
            return Ok(None);
        }
        let values =
            match lock(&connection.link).call(Request::new(Command::UPSTREAM, levels, [0; 3])) {
                // A server of the first release does not know the command.
                Err(error) if error.kind() == ErrorKind::Protocol => return Ok(None),
                values => values?,
            };
        let open =
            |identity| Box::new(Self { connection: connection.clone(), identity, levels }) as _;
        Ok(decode_identity(location, values).map(open))
    }

    fn refuse<T>(&self) -> Result<T> {
        let message = format!("only the config space of {} is served", self.identity.address);
        Err(Error::unsupported(Layer::Remote, message).advise("serve that function too"))
    }
}

impl PciDevice for Upstream {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    fn features(&self) -> Features {
        Features { dma_capacity: Some(0), ..Features::default() }
    }

    fn read_config(&self, offset: u16, data: &mut [u8]) -> Result<()> {
        check_config_range(offset, data.len())?;
        self.connection.transfer(Command::CFG_READ, self.levels, offset.into(), data)
    }

    fn write_config(&self, offset: u16, data: &[u8]) -> Result<()> {
        check_config_range(offset, data.len())?;
        self.connection.transfer(Command::CFG_WRITE, self.levels, offset.into(), &mut data.to_vec())
    }

    fn upstream(&self) -> Result<Option<Box<dyn PciDevice>>> {
        Self::find(&self.connection, &self.identity.location, self.levels + 1)
    }

    fn bars(&self) -> Result<Vec<Bar>> {
        self.refuse()
    }

    fn map_bar(&self, _: u8, _: Caching) -> Result<Region> {
        self.refuse()
    }

    fn alloc_dma(&self, _: DmaRequest) -> Result<DmaBuffer> {
        self.refuse()
    }

    fn flush(&self) -> Result<()> {
        self.connection.flush()
    }
}
