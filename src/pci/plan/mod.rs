//! Address planning: a pure function from what the functions need to a layout.
//!
//! Each BAR is aligned to its size and to 4 KiB. They are packed from the bottom of their range,
//! or from its top if only that fits. Windows nest in steps of 1 MiB, and unused ones are closed.
//! Video memory grows for display controllers first. Other resizable BARs keep their size, unless
//! they must shrink for the card to fit.

#[cfg(test)]
pub(super) mod tests;

use std::cmp::Reverse;
use std::ops::Range;
use std::time::Duration;

use super::registers::WINDOW_GRANULE;
use super::{Address, BarKind, Function, Layout, ResizableBar};
use crate::text::Size;
use crate::{Error, ErrorKind, Layer, Result};

const AMD: u16 = 0x1002;

/// Where BARs may go, and how long a function may take to become ready.
#[derive(Clone, Debug)]
pub(crate) struct Policy {
    /// Below 4 GiB.
    pub mem32: Range<u64>,
    /// For 64-bit prefetchable BARs.
    pub mem64: Range<u64>,
    pub retry_timeout: Duration,
    /// Whether video memory is resized to the most that fits.
    pub grow_bars: bool,
}

/// Places every BAR, with each function's video memory as large as will fit.
pub(super) fn plan(mut functions: Vec<Function>, policy: &Policy) -> Result<Layout> {
    let mut growing: Vec<_> = (functions.iter().enumerate())
        .filter(|_| policy.grow_bars)
        .filter_map(|(position, function)| Some((position, video_memory(function)?)))
        .collect();
    growing.sort_by_key(|&(position, _)| !functions[position].is_display());

    for (position, bar) in &growing {
        shrink(&mut functions[*position], bar);
    }
    if assign(&mut functions, policy).is_err() {
        for function in &mut functions {
            function.resizable.clone().iter().for_each(|bar| shrink(function, bar));
        }
        assign(&mut functions, policy)?;
    }
    for (position, bar) in growing {
        // AMD's video memory is known to work at the start of the range, so it gets no size
        // whose alignment would move it from there.
        let is_amd = functions[position].vendor == AMD;
        let smallest = bar.sizes().next();
        let is_allowed = |&size: &u64| {
            !is_amd || policy.mem64.start.is_multiple_of(size) || Some(size) == smallest
        };
        for size in bar.sizes().rev().filter(is_allowed) {
            functions[position].set_bar_size(bar.index, size);
            if assign(&mut functions, policy).is_ok() {
                break;
            }
        }
    }
    place(functions, policy)
}

/// Places every BAR at the size that it has.
pub(super) fn place(mut functions: Vec<Function>, policy: &Policy) -> Result<Layout> {
    assign(&mut functions, policy)?;
    Layout::new(functions)
}

/// The resizable BAR that can grow largest; of equals, the first.
fn video_memory(function: &Function) -> Option<ResizableBar> {
    function.resizable.iter().min_by_key(|bar| Reverse(bar.sizes().next_back())).copied()
}

fn shrink(function: &mut Function, bar: &ResizableBar) {
    function.set_bar_size(bar.index, bar.sizes().next().unwrap_or(bar.size));
}

/// The two kinds of bridge window.
#[derive(Clone, Copy, PartialEq)]
enum Pool {
    Low,
    Prefetchable,
}

/// A BAR or a window. Its numbers are wide enough that no sum of BARs overflows.
struct Block {
    function: usize,
    /// The position among the function's BARs, or none for its window.
    bar: Option<usize>,
    size: u128,
    align: u128,
    /// From the start of the enclosing window.
    offset: u128,
    contents: Vec<Block>,
}

fn assign(functions: &mut [Function], policy: &Policy) -> Result<()> {
    for bridge in functions.iter_mut().filter_map(|function| function.bridge.as_mut()) {
        (bridge.memory, bridge.prefetchable) = (None, None);
    }
    for (pool, range) in [(Pool::Low, &policy.mem32), (Pool::Prefetchable, &policy.mem64)] {
        let blocks = pack(functions, 0, pool, true);
        let Some((size, align)) = extent(&blocks) else { continue };
        let (start, end) = (u128::from(range.start), u128::from(range.end));
        let (bottom, top) = (start.next_multiple_of(align), end - end % align);
        if bottom + size <= end {
            commit(functions, &blocks, pool, 0, &|offset, _| bottom + offset);
        } else if start + size <= top {
            // Mirrored, the small blocks use the room below the first aligned address.
            commit(functions, &blocks, pool, 0, &|offset, size| top - offset - size);
        } else {
            return Err(does_not_fit(functions, &blocks, range));
        }
    }
    Ok(())
}

/// Lines up what `bus` needs from `pool`, strictest alignment first. `is_wide` tells whether
/// every bridge above has a 64-bit prefetchable window.
fn pack(functions: &[Function], bus: u8, pool: Pool, is_wide: bool) -> Vec<Block> {
    let first = functions.partition_point(|function| function.address.bus < bus);
    let on_bus = functions[first..].iter().take_while(|function| function.address.bus == bus);
    let mut blocks = Vec::new();
    for (position, function) in (first..).zip(on_bus) {
        let mut add = |bar, size, align, contents| {
            blocks.push(Block { function: position, bar, size, align, offset: 0, contents });
        };
        if let Some(bridge) = &function.bridge {
            let is_wide = is_wide && bridge.prefetchable_is_64_bit;
            let contents = pack(functions, bridge.secondary, pool, is_wide);
            if let Some((size, align)) = extent(&contents) {
                let granule = WINDOW_GRANULE.into();
                add(None, size.next_multiple_of(granule), align.max(granule), contents);
            }
        }
        for (n, bar) in function.bars.iter().enumerate() {
            let is_high = is_wide && bar.kind == BarKind::Mem64Pref;
            if bar.kind != BarKind::Io && is_high == (pool == Pool::Prefetchable) {
                // A page to itself, so that each BAR can be mapped alone.
                add(Some(n), bar.size.into(), bar.size.max(0x1000).into(), Vec::new());
            }
        }
    }
    // Whatever BARs the chip's own ports have, they do not displace the card.
    let is_chip_bar =
        |block: &Block| block.bar.is_some() && functions[block.function].is_chip_port();
    blocks.sort_by_key(|block| {
        (is_chip_bar(block), Reverse(block.align), !block.size.is_multiple_of(block.align))
    });
    let mut end = 0u128;
    for block in &mut blocks {
        block.offset = end.next_multiple_of(block.align);
        end = block.offset + block.size;
    }
    blocks
}

/// The size and alignment of packed blocks as a whole.
fn extent(blocks: &[Block]) -> Option<(u128, u128)> {
    let size = blocks.last().map(|last| last.offset + last.size);
    size.zip(blocks.iter().map(|block| block.align).max())
}

fn commit(
    functions: &mut [Function],
    blocks: &[Block],
    pool: Pool,
    base: u128,
    address_of: &dyn Fn(u128, u128) -> u128,
) {
    for block in blocks {
        let start = address_of(base + block.offset, block.size) as u64;
        let window = Some(start..start + block.size as u64);
        let function = &mut functions[block.function];
        match (block.bar, &mut function.bridge, pool) {
            (Some(n), ..) => function.bars[n].address = Some(start),
            (None, Some(bridge), Pool::Low) => bridge.memory = window,
            (None, Some(bridge), Pool::Prefetchable) => bridge.prefetchable = window,
            (None, None, _) => {}
        }
        commit(functions, &block.contents, pool, base + block.offset, address_of);
    }
}

fn does_not_fit(functions: &[Function], blocks: &[Block], range: &Range<u64>) -> Error {
    let mut message =
        format!("the BARs do not fit between {:#x} and {:#x}", range.start, range.end);
    if let Some((size, at, index)) = largest_bar(functions, blocks) {
        message += &format!(", where the largest is BAR {index} of {at} with {}", Size(size));
    }
    Error::new(Layer::Pcie, ErrorKind::OutOfMemory, message)
        .advise("make that BAR smaller, or use a card that needs less address space")
}

fn largest_bar(functions: &[Function], blocks: &[Block]) -> Option<(u64, Address, u8)> {
    let largest_in = |block: &Block| {
        let function = &functions[block.function];
        match block.bar {
            Some(n) => Some((function.bars[n].size, function.address, function.bars[n].index)),
            None => largest_bar(functions, &block.contents),
        }
    };
    blocks.iter().filter_map(largest_in).max()
}
