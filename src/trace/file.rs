//! Reading a trace from a file.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::decode::is_capture;
use super::format::Trace;
use crate::text::Size;
use crate::{Error, Layer, Result};

const FILE_LIMIT: u64 = 256 << 20;

impl Trace {
    /// Reads a file of up to 256 MiB.
    pub fn load(path: &Path) -> Result<Self> {
        let (name, mut bytes) = (path.display(), Vec::new());
        File::open(path)
            .and_then(|file| file.take(FILE_LIMIT + 1).read_to_end(&mut bytes))
            .map_err(|cause| Error::io(Layer::Input, format_args!("reading {name}"), cause))?;
        let refusal = |problem: &str| Error::invalid(Layer::Input, format!("{name} {problem}"));
        let parsed = match bytes.len() as u64 {
            // A comment may be in any encoding.
            ..=FILE_LIMIT => {
                String::from_utf8_lossy(&bytes).parse().map_err(|it: Error| it.context(&name))
            }
            _ => Err(refusal(&format!("has more than {}", Size(FILE_LIMIT))).advise("split it")),
        };
        parsed.map_err(|error| {
            if is_capture(&bytes) {
                refusal("is a USB capture, not a trace")
                    .advise("make a trace of it with `usbpci decode CAPTURE -o TRACE`")
            } else if bytes.contains(&0) {
                refusal("is not plain text").advise("if it is a trace, save it as UTF-8")
            } else {
                error
            }
        })
    }
}
