//! Resets and BAR resizing, which the kernel carries out and repairs configuration space after.

use std::io;
use std::sync::Arc;

use rustix::io::Errno;

use super::card::Card;
use super::sysfs::{self, Node, busy};
use super::{routes, vfio_ioctl};
use crate::device::Reset;
use crate::pci::Bar;
use crate::remedy::Setting;
use crate::text::Size;
use crate::{Error, ErrorKind, Layer, Result};

/// Bit 0 of the kernel's set of sizes stands for 1 MiB.
const SMALLEST_SHIFT: u32 = 20;

pub(super) fn reset(card: &Card, kind: Reset) -> Result<()> {
    let node = &card.node;
    let doing = format!("{kind} reset of {}", node.address);
    let failed = |cause: io::Error| {
        Error::io(Layer::Native, &doing, cause)
            .advise("the card may not have come back; see `dmesg`")
    };
    card.reconfigure(|| match (&card.group, kind) {
        (Some(group), Reset::Bus) => {
            vfio_ioctl::reset_bus(&card.config.file, &group.file).map_err(|errno| match errno {
                Errno::INVAL | Errno::NODEV => no_bus_reset(node),
                _ => failed(errno.into()),
            })
        }
        (Some(_), _) => {
            methods(node, kind)?;
            vfio_ioctl::reset_function(&card.config.file).map_err(|errno| failed(errno.into()))
        }
        (None, _) => {
            let (all, fitting) = methods(node, kind)?;
            node.write("reset_method", &fitting)?;
            let outcome = sysfs::try_write(&node.path.join("reset"), "1").map_err(failed);
            outcome.and(node.write("reset_method", &all))
        }
    })
}

/// The kernel's reset methods for the function, and those of them that do `kind`.
fn methods(node: &Node, kind: Reset) -> Result<(String, String)> {
    // The kernel probes the methods once, so it misses a bus that has emptied since.
    if kind == Reset::Bus && node.parent().is_some() && node.neighbours().is_empty() {
        return Ok((node.read("reset_method").map_err(|_| no_bus_reset(node))?, "bus".into()));
    }
    if kind == Reset::Bus {
        return Err(no_bus_reset(node));
    }
    let all = node.read("reset_method").unwrap_or_default();
    let fitting: Vec<_> = all.split_whitespace().filter(|name| !name.ends_with("bus")).collect();
    if fitting.is_empty() {
        let message = format!("the kernel offers no function reset for {}", node.address);
        return Err(Error::unsupported(Layer::Native, message).advise("try a bus reset"));
    }
    let fitting = fitting.join(" ");
    Ok((all, fitting))
}

fn no_bus_reset(node: &Node) -> Error {
    let others = node.neighbours();
    if node.parent().is_none() || others.is_empty() {
        let message = format!("the kernel offers no bus reset for {}", node.address);
        return Error::unsupported(Layer::Native, message).advise("try a function reset");
    }
    busy(format!("a bus reset of {} would also hit {}", node.address, sysfs::list(&others)))
        .advise(format!("remove them with {}", Setting::RemoveSiblings))
}

pub(super) fn resize(card: &Card, bar: Bar, size: u64) -> Result<()> {
    if bar.size == size {
        return Ok(());
    }
    let (node, index) = (&card.node, bar.index);
    let resize = || {
        let attribute = format!("resource{index}_resize");
        let code = size_code(node, &attribute, size)?;
        if card.group.is_some() {
            return Err(busy("the kernel resizes nothing while vfio-pci has the function".into())
                .advise("run `usbpci unbind`, resize it through pci:, and bind it again"));
        }
        if Arc::strong_count(&card.mapped) > 1 {
            return Err(busy("its BARs are mapped".into()).advise("drop every region first"));
        }
        routes::close(node.address);
        sysfs::try_write(&node.path.join(attribute), &code.to_string())
            .map_err(|cause| explain_resize(node, cause))
    };
    let doing = format!("resizing BAR {index} of {} to {}", node.address, Size(size));
    resize().map_err(|error| error.context(doing))
}

fn size_code(node: &Node, attribute: &str, size: u64) -> Result<u32> {
    if !node.path.join(attribute).exists() {
        return Err(Error::unsupported(Layer::Native, "the kernel does not list it as resizable")
            .advise("that takes a card with the Resizable BAR capability and Linux 6.1"));
    }
    let offered = node.number(attribute)? << SMALLEST_SHIFT;
    if size.is_power_of_two() && offered & size != 0 {
        return Ok(size.ilog2() - SMALLEST_SHIFT);
    }
    let sizes = (0..u64::BITS).map(|shift| 1 << shift).filter(|size| offered & size != 0);
    let sizes: Vec<_> = sizes.map(|size| Size(size).to_string()).collect();
    Err(Error::invalid(Layer::Native, "the card does not offer that size")
        .advise(format!("choose from {}", sizes.join(", "))))
}

fn explain_resize(node: &Node, cause: io::Error) -> Error {
    if cause.kind() != io::ErrorKind::StorageFull {
        return Error::io(Layer::Native, "the kernel refused", cause).advise("see `dmesg`");
    }
    // The kernel can move a bridge's window only if nothing else lives in it.
    let top = std::iter::successors(node.parent(), Node::parent).last();
    let mut others = node.host.nodes();
    others.retain(|other| {
        top.as_ref().is_some_and(|top| other.path.starts_with(&top.path))
            && other.address != node.address
            && other.resources().is_ok_and(|all| all.iter().take(6).any(|it| it.is_placed_memory()))
    });
    let no_room = |message: String| Error::new(Layer::Native, ErrorKind::OutOfMemory, message);
    if others.is_empty() {
        return no_room("the host bridge has no window that large".into())
            .advise("enable Above 4G Decoding and Resizable BAR in the BIOS");
    }
    no_room(format!("the bridge windows are held in place by {}", sysfs::list(&others))).advise(
        format!("remove those ({} does it for the card's own functions), or enable Resizable BAR in the BIOS", Setting::RemoveSiblings)
    )
}

#[cfg(test)]
mod tests {
    use super::super::fake::Fake;
    use super::*;
    use crate::native::Access;
    use crate::pci::BarKind;

    const BAR: Bar = Bar::new(0, BarKind::Mem64Pref, Some(32 << 30), 256 << 20);

    #[test]
    fn a_resize_writes_the_size_code_or_says_what_blocks_it() {
        let fake = Fake::new();
        let node = fake.function("00:01.0/01:00.0", 0x030000);
        let card = Card::open(node.clone(), Access::Sysfs).unwrap();
        let refusal = |size| resize(&card, BAR, size).unwrap_err().to_string();
        assert!(refusal(1 << 30).contains("does not list it as resizable"));
        fake.file(node.path.join("resource0_resize"), "0000000000000700\n");
        assert!(refusal(2 << 30).ends_with("choose from 256 MiB, 512 MiB, 1 GiB"));
        let region = card.mapped.clone();
        assert!(refusal(1 << 30).contains("its BARs are mapped"));
        drop(region);
        resize(&card, BAR, 1 << 30).unwrap();
        assert_eq!(node.read("resource0_resize").unwrap(), "10");
    }

    #[test]
    fn a_lack_of_room_is_blamed_on_neighbours_or_the_bios() {
        let fake = Fake::new();
        let node = fake.function("00:01.0/01:00.0", 0x030000);
        let explained = || explain_resize(&node, Errno::NOSPC.into()).to_string();
        assert!(explained().contains("Above 4G"));
        let audio = fake.function("00:01.0/01:00.1", 0x040300);
        audio.write("resource", "0xfc000000 0xfc003fff 0x200").unwrap();
        fake.bind(&audio, "snd");
        assert!(explained().contains("held in place by 0000:01:00.1 (snd)"));
    }

    #[test]
    fn a_reset_does_no_more_than_was_asked() {
        let fake = Fake::new();
        let node = fake.function("00:01.0/01:00.0", 0x030000);
        fake.file(node.path.join("reset_method"), "flr pm bus\n");
        assert_eq!(methods(&node, Reset::Function).unwrap().1, "flr pm");
        assert_eq!(methods(&node, Reset::Bus).unwrap().1, "bus");
        node.write("reset_method", "bus").unwrap();
        assert_eq!(methods(&node, Reset::Function).unwrap_err().kind(), ErrorKind::Unsupported);
        fake.function("00:01.0/01:00.1", 0x040300);
        assert!(methods(&node, Reset::Bus).unwrap_err().message().ends_with("hit 0000:01:00.1"));
    }
}
