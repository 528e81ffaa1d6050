//! The configuration space of a function that someone else may own.

use super::config::Config;
use super::rom;
use super::sysfs::Node;
use crate::device::{Caching, DmaBuffer, DmaRequest, Features, Identity, PciDevice, Region};
use crate::pci::Bar;
use crate::{Error, Layer, Result};

pub(super) struct Observer {
    identity: Identity,
    node: Node,
    config: Config,
    may_write: bool,
}

impl Observer {
    pub(super) fn open(node: &Node, may_write: bool) -> Result<Self> {
        let identity = node.identity(format!("pci:{}", node.address))?;
        Ok(Self {
            identity,
            node: node.clone(),
            config: Config::from_sysfs(node, false)?,
            may_write,
        })
    }

    pub(super) fn above(node: &Node, may_write: bool) -> Result<Option<Box<dyn PciDevice>>> {
        node.parent().map(|parent| Ok(Box::new(Self::open(&parent, may_write)?) as _)).transpose()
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

    fn write_config(&self, offset: u16, data: &[u8]) -> Result<()> {
        // Opened only now, since reading needs fewer rights.
        if self.may_write {
            Config::from_sysfs(&self.node, true)?.write(offset, data)
        } else {
            self.refuse()
        }
    }

    fn upstream(&self) -> Result<Option<Box<dyn PciDevice>>> {
        Self::above(&self.node, self.may_write)
    }

    fn read_rom(&self) -> Result<Vec<u8>> {
        if self.may_write { rom::through_sysfs(&self.node) } else { self.refuse() }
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::native::linux::fake::Fake;
    use crate::{ErrorKind, PciDeviceExt};

    #[test]
    fn the_bridges_above_are_written_only_on_request() {
        let fake = Fake::new();
        let node = fake.function("00:01.0/01:00.0", 0x030000);
        for (may_write, expected) in [(false, 0), (true, 0x0b)] {
            let port = Observer::open(&node, may_write).unwrap().upstream().unwrap().unwrap();
            assert_eq!(port.identity().address.to_string(), "0000:00:01.0");
            assert!(port.upstream().unwrap().is_none());
            assert_eq!(port.write_config(0x3c, &[0x0b]).is_ok(), may_write);
            assert_eq!(port.read_config_u32(0x3c).unwrap(), expected);
        }
        let error = Observer::open(&node, true).unwrap().read_rom().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::NotFound);
    }
}
