//! A read-only view of a function that someone else may own.

use super::config::Config;
use super::sysfs::Node;
use crate::device::{Caching, DmaBuffer, DmaRequest, Features, Identity, PciDevice, Region};
use crate::pci::Bar;
use crate::{Error, Layer, Result};

pub(super) struct Observer {
    identity: Identity,
    config: Config,
}

impl Observer {
    pub(super) fn open(node: &Node) -> Result<Self> {
        let identity = node.identity(format!("pci:{}", node.address))?;
        Ok(Self { identity, config: Config::from_sysfs(node, false)? })
    }

    fn refuse<T>(&self) -> Result<T> {
        let message = format!("{} is only being inspected", self.identity.address);
        Err(Error::unsupported(Layer::Native, message).advise("open it to drive it"))
    }
}

impl PciDevice for Observer {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    fn features(&self) -> Features {
        Features { dma_capacity: Some(0), ..Features::default() }
    }

    fn read_config(&self, offset: u16, data: &mut [u8]) -> Result<()> {
        self.config.read(offset, data)
    }

    fn write_config(&self, _: u16, _: &[u8]) -> Result<()> {
        self.refuse()
    }

    fn bars(&self) -> Result<Vec<Bar>> {
        self.config.bars()
    }

    fn map_bar(&self, _: u8, _: Caching) -> Result<Region> {
        self.refuse()
    }

    fn alloc_dma(&self, _: DmaRequest) -> Result<DmaBuffer> {
        self.refuse()
    }

    fn flush(&self) -> Result<()> {
        Ok(())
    }
}
