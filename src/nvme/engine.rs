//! A namespace as the memory of a copy engine, addressed in bytes.

use super::command::Command;
use super::controller::Controller;
use super::identify::DiskInfo;
use super::pages::PageList;
use crate::device::Direction;
use crate::dma::{self, CopyEngine, EngineLimits, Transfer};
use crate::{DmaBuffer, Error, Layer, Result};

pub(super) struct Engine {
    /// First, so that it stops before the buffers below are freed.
    pub controller: Controller,
    info: DiskInfo,
    staging: DmaBuffer,
    /// The addresses of all pages of `staging`. A command points into this list.
    page_list: PageList,
    staged: Option<Command>,
}

impl Engine {
    pub fn new(
        controller: Controller,
        info: DiskInfo,
        staging: DmaBuffer,
        page_list: PageList,
    ) -> Result<Self> {
        page_list.fill(&staging)?;
        Ok(Self { controller, info, staging, page_list, staged: None })
    }

    fn command(&self, Transfer { direction, offset, card, len, .. }: Transfer) -> Result<Command> {
        let pages = self.page_list.pointers(&self.staging, offset, len)?;
        let DiskInfo { namespace, block_size, .. } = self.info;
        let build = if direction == Direction::ToCard { Command::write } else { Command::read };
        Ok(build(namespace, card / block_size as u64, (len / block_size) as u32).with_pages(pages))
    }
}

impl CopyEngine for Engine {
    fn limits(&self) -> EngineLimits {
        let DiskInfo { blocks, block_size, max_transfer, .. } = self.info;
        EngineLimits {
            largest_copy: max_transfer,
            granule: block_size,
            card_end: blocks.saturating_mul(block_size as u64),
            gathers: true,
            ..EngineLimits::default()
        }
    }

    fn queue(&mut self, commands: &[dma::Command]) -> Result<()> {
        let &[dma::Command::Copy(transfer)] = commands else {
            return Err(Error::unsupported(Layer::Nvme, "a drive takes one copy at a time"));
        };
        let command = self.command(transfer)?;
        self.controller.stage(command).map(|()| self.staged = Some(command))
    }

    fn start(&mut self) -> Result<()> {
        self.staged.take().map_or(Ok(()), |command| self.controller.start(command))
    }

    fn wait(&mut self) -> Result<()> {
        self.controller.finish()
    }
}
