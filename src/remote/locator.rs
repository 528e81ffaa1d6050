//! The `tcp:` and `unix:` selectors.

use std::fmt;
use std::net::{TcpStream, ToSocketAddrs};
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use super::Dialect;
use super::stream::Stream;
use crate::text::{parse_number, printable};
use crate::{Error, ErrorKind, Layer, Result};

const DEFAULT_PORT: u16 = 6667;
/// Longer than a server's own limit, so that its reason arrives first.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// A served card: `tcp:HOST:PORT[/INDEX]` or `unix:PATH[,INDEX]`, then any of
/// `,dialect=handles|addresses`, `,timeout=SECONDS` and `,vendor=ID`. A comma in a path is doubled.
///
/// ```
/// let locator: usbpci::remote::Locator = "TCP:[::1]:6667/1, Dialect=addresses".parse()?;
/// assert_eq!(locator.to_string(), "tcp:[::1]:6667/1,dialect=addresses");
/// # Ok::<(), usbpci::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Locator {
    pub(super) endpoint: Endpoint,
    pub(super) index: Option<u32>,
    pub(super) dialect: Option<Dialect>,
    pub(super) vendor: Option<u16>,
    pub(super) timeout: Duration,
}

/// Where a server listens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Endpoint {
    Tcp(String, u16),
    Unix(PathBuf),
}

impl Endpoint {
    pub fn connect(&self, timeout: Duration) -> Result<Stream> {
        let limit = timeout.min(CONNECT_TIMEOUT);
        let connect = || match self {
            Self::Tcp(host, port) => {
                let mut outcome = Err(std::io::ErrorKind::NotFound.into());
                for address in (host.as_str(), *port).to_socket_addrs()? {
                    outcome = outcome.or_else(|_| TcpStream::connect_timeout(&address, limit));
                }
                Stream::tcp(outcome?)
            }
            #[cfg(unix)]
            Self::Unix(path) => Stream::unix(crate::os::unix_socket::connect(path, limit)?),
            #[cfg(not(unix))]
            Self::Unix(_) => Err(std::io::ErrorKind::Unsupported.into()),
        };
        connect().map_err(|cause| {
            let error = Error::io(Layer::Remote, format_args!("connecting to {self}"), cause);
            match error.kind() {
                ErrorKind::PermissionDenied => error.advise("run as the user who runs the server"),
                _ => error.advise("check that `usbpci serve` is running there"),
            }
        })
    }
}

/// Splits `HOST[:PORT]`, where an IPv6 host stands in brackets.
pub(super) fn parse_host_and_port(text: &str) -> Result<(String, u16)> {
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) if !port.contains(']') => (host.trim(), port.trim().parse().ok()),
        _ => (text.trim(), Some(DEFAULT_PORT)),
    };
    let in_brackets = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
    let host = in_brackets.or((!host.contains(':')).then_some(host));
    match (host, port) {
        (Some(host), Some(port)) if !host.is_empty() => Ok((host.to_owned(), port)),
        _ => Err(Error::invalid(Layer::Input, format!("{text:?} is not a host and port"))
            .advise("write it like 127.0.0.1:6667 or [::1]:6667")),
    }
}

/// A socket in a directory that is the user's own, unlike `/tmp`.
pub(super) fn default_socket_path() -> Result<PathBuf> {
    let in_runtime_dir = dirs::runtime_dir().map(|dir| dir.join("usbpci.sock"));
    in_runtime_dir.or_else(|| Some(dirs::home_dir()?.join(".usbpci.sock"))).ok_or_else(|| {
        Error::new(Layer::Remote, ErrorKind::NotFound, "this user has no home directory")
            .advise("name the socket's path")
    })
}

fn parse_index(text: &str) -> Result<u32> {
    let index = parse_number(text).ok().and_then(|index| u16::try_from(index).ok());
    index.map(u32::from).ok_or_else(|| {
        Error::invalid(Layer::Input, format!("{text:?} is not the index of a device"))
            .advise("use a number that `usbpci serve` printed, such as 0")
    })
}

impl Locator {
    fn set(&mut self, option: &str) -> Result<()> {
        let option = option.trim().to_ascii_lowercase();
        let invalid = || {
            Error::invalid(Layer::Input, format!("{option:?} is not an option of a remote card"))
                .advise("write one like dialect=addresses, timeout=30 (seconds) or vendor=1002")
        };
        match option.split_once('=').map(|(key, value)| (key.trim(), value.trim())) {
            None if self.index.is_none() => self.index = Some(parse_index(&option)?),
            Some(("dialect", name)) => self.dialect = Some(name.parse()?),
            Some(("vendor", id)) => {
                let id = u16::from_str_radix(id.strip_prefix("0x").unwrap_or(id), 16);
                self.vendor = Some(id.map_err(|_| invalid())?);
            }
            Some(("timeout", seconds)) => {
                let time = seconds.parse().ok().and_then(|s| Duration::try_from_secs_f64(s).ok());
                self.timeout = time.filter(|time| !time.is_zero()).ok_or_else(invalid)?;
            }
            _ => return Err(invalid()),
        }
        Ok(())
    }
}

impl FromStr for Locator {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (scheme, rest) = text.split_once(':').unwrap_or((text, ""));
        // No path holds a NUL, so it can stand in for a doubled comma.
        let rest = rest.replace(",,", "\0");
        let mut fields = rest.split(',').map(str::trim);
        let place = &*fields.next().unwrap_or_default().replace('\0', ",");
        let (endpoint, index) = match scheme.trim().to_ascii_lowercase().as_str() {
            "tcp" => {
                let (address, index) = place.split_once('/').unzip();
                let (host, port) = parse_host_and_port(address.unwrap_or(place))?;
                (Endpoint::Tcp(host, port), index.map(parse_index).transpose()?)
            }
            "unix" if place.is_empty() => (Endpoint::Unix(default_socket_path()?), None),
            "unix" => (Endpoint::Unix(place.into()), None),
            _ => {
                return Err(Error::invalid(Layer::Input, format!("{text:?} is not a remote card"))
                    .advise("write it like tcp:HOST:PORT[/INDEX] or unix:PATH[,INDEX]"));
            }
        };
        let mut locator =
            Self { endpoint, index, dialect: None, vendor: None, timeout: DEFAULT_TIMEOUT };
        fields.try_for_each(|option| locator.set(option))?;
        Ok(locator)
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(&match self {
            Self::Tcp(host, port) if host.contains(':') => format!("tcp:[{host}]:{port}"),
            Self::Tcp(host, port) => format!("tcp:{host}:{port}"),
            Self::Unix(path) => format!("unix:{}", path.display()).replace(',', ",,"),
        }))
    }
}

impl fmt::Display for Locator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.endpoint)?;
        match (self.index, &self.endpoint) {
            (Some(index), Endpoint::Tcp(..)) => write!(f, "/{index}")?,
            (Some(index), Endpoint::Unix(_)) => write!(f, ",{index}")?,
            (None, _) => {}
        }
        if let Some(dialect) = self.dialect {
            write!(f, ",dialect={dialect}")?;
        }
        if let Some(vendor) = self.vendor {
            write!(f, ",vendor={vendor:04x}")?;
        }
        if self.timeout != DEFAULT_TIMEOUT {
            write!(f, ",timeout={}", self.timeout.as_secs_f64())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selectors_read_as_people_type_them() {
        for (typed, clean) in [
            ("tcp:rig", "tcp:rig:6667"),
            ("tcp:[::1]/2", "tcp:[::1]:6667/2"),
            (" TCP:rig:7000 / 1 ,Vendor=0x10DE\r", "tcp:rig:7000/1,vendor=10de"),
            ("unix:/run/My,, Card.sock, 3,timeout=0.5", "unix:/run/My,, Card.sock,3,timeout=0.5"),
        ] {
            assert_eq!(typed.parse::<Locator>().unwrap().to_string(), clean);
        }
    }

    #[test]
    fn doubtful_selectors_are_refused() {
        let hosts = ["tcp:", "tcp::1", "tcp:::1", "tcp:rig:70000", "tcp:rig:1/x", "tcp:rig:1/0,1"];
        let options =
            ["unix:s,dialect=new", "unix:s,timeout=0", "unix:s,timeout=nan", "unix:s,a=1"];
        for text in hosts.into_iter().chain(options) {
            assert_eq!(text.parse::<Locator>().unwrap_err().kind(), ErrorKind::InvalidInput);
        }
    }
}
