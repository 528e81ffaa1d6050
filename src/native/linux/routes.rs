//! The IOMMU mappings through which one card reaches another's BARs.

use std::sync::{Arc, Mutex};

use rustix::param::page_size;

use super::vfio::{Group, Mapping};
use super::window::Window;
use crate::Result;
use crate::pci::Address;
use crate::sync::lock;

static ROUTES: Mutex<Vec<Route>> = Mutex::new(Vec::new());

/// A BAR of `to` in the IOMMU of `from`. Functions of one group share the mapping.
struct Route {
    from: Address,
    to: Address,
    mapping: Arc<(Mapping, Window)>,
}

pub(super) fn close(address: Address) {
    lock(&ROUTES).retain(|route| route.from != address && route.to != address);
}

/// Maps the BAR at its own bus address, which is right whether or not a switch sends the
/// request up to the IOMMU first.
pub(super) fn open(
    from: Address,
    group: &Arc<Group>,
    to: Address,
    address: u64,
    open_window: impl FnOnce() -> Result<Window>,
) -> Result<bool> {
    let mut routes = lock(&ROUTES);
    let leads_there = |route: &&Route| {
        let (mapping, _) = &*route.mapping;
        Arc::ptr_eq(&mapping.group, group) && mapping.iovas.start == address
    };
    if routes.iter().filter(leads_there).any(|route| route.from == from) {
        return Ok(true);
    }
    let mapping = match routes.iter().find(leads_there) {
        Some(route) => route.mapping.clone(),
        None => {
            let window = open_window()?;
            let pages = window.mapping.as_ref().map(|mapping| mapping.addresses());
            let Some(pages) = pages.filter(|pages| pages.len() >= page_size()) else {
                return Ok(false);
            };
            Arc::new((group.map_at(pages, address)?, window))
        }
    };
    routes.push(Route { from, to, mapping });
    Ok(true)
}
