//! Which chip this is, and so which workarounds it needs.

use std::fmt;
use std::str::FromStr;

use crate::error::{Error, Result};
use crate::mmio::Mmio;
use crate::options::Options;
use crate::platform::{Die, Platform, Versioning};
use crate::regs::gt::GMD_ID;
use crate::workarounds::Switches;
use crate::workarounds::behaviours::Behaviour;

/// The version of the graphics IP, times 100: 2001 is 20.01.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct IpVersion(pub u32);

impl fmt::Display for IpVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:02}", self.0 / 100, self.0 % 100)
    }
}

/// A revision of a chip: A0 to A3, B0 to B3, and so on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Stepping(u8);

impl Stepping {
    pub(crate) const A0: Self = Self(0);
    pub(crate) const A1: Self = Self(1);
    pub(crate) const B0: Self = Self(4);
    pub(crate) const B1: Self = Self(5);
    pub(crate) const C0: Self = Self(8);
    /// Later than any that the tables know.
    pub(crate) const FUTURE: Self = Self(u8::MAX);
}

impl fmt::Display for Stepping {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::FUTURE => f.write_str("unknown"),
            Self(number) => write!(f, "{}{}", char::from(b'A' + number / 4), number % 4),
        }
    }
}

impl FromStr for Stepping {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match *text.trim().to_ascii_uppercase().as_bytes() {
            [letter @ b'A'..=b'Z', digit @ b'0'..=b'3'] => {
                Ok(Self((letter - b'A') * 4 + digit - b'0'))
            }
            _ => Err(format!(
                "`{text}` is not a stepping; write a letter and a digit up to 3, such as B0"
            )),
        }
    }
}

/// What configuration space says of a card.
#[derive(Clone, Copy)]
pub(crate) struct PciIdentity {
    pub platform: &'static Platform,
    pub die: &'static Die,
    pub device_id: u16,
    pub revision: u8,
}

/// A card's platform, version and stepping, after any overrides.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Identity {
    /// The table of its generation.
    pub platform: &'static Platform,
    /// Its chip.
    pub die: &'static Die,
    /// Its PCI device ID.
    pub device_id: u16,
    /// Its PCI revision.
    pub revision: u8,
    /// The version of its graphics IP.
    pub ip: IpVersion,
    /// The revision that GMD_ID gives, or else the PCI revision. Kernels are built for this.
    pub ip_revision: u8,
    /// The stepping that chooses its workarounds.
    pub stepping: Stepping,
    /// What the user should know of a chip that the tables do not quite cover.
    pub warnings: Vec<String>,
    pub(crate) switches: Switches,
}

impl Identity {
    pub(crate) fn read(mmio: &Mmio, pci: PciIdentity, options: &Options) -> Result<Self> {
        let PciIdentity {
            platform,
            die,
            device_id,
            revision,
        } = pci;
        let mut warnings = Vec::new();
        let (ip, ip_revision) = match platform.versioning {
            Versioning::Pci(ip, revision_bits) => (ip, revision & revision_bits),
            Versioning::GmdId(known) => {
                let id = mmio.read_checked(GMD_ID)?;
                let mut ip = IpVersion(GMD_ID::ARCH.get(id) * 100 + GMD_ID::RELEASE.get(id));
                if !known.contains(&ip) {
                    let problem = format!("graphics IP {ip} is not one of {}'s", platform.name);
                    if options.platform.is_none() {
                        return Err(Error::Unsupported(format!(
                            "{problem}; set TILEWRIGHT_PLATFORM={} to try it all the same",
                            platform.name.to_lowercase()
                        )));
                    }
                    ip = known[known.len() - 1];
                    warnings.push(format!("{problem}; treating it as {ip}"));
                }
                (ip, GMD_ID::REVID.get(id) as u8)
            }
        };

        // As in Linux xe xe_step.c, a gap in the table takes the next stepping that is known.
        let next_known = die
            .steppings
            .iter()
            .find(|&&(known, _)| known >= ip_revision);
        let stepping = options
            .stepping
            .unwrap_or(next_known.map_or(Stepping::FUTURE, |known| known.1));
        if options.stepping.is_none() && next_known.is_none_or(|known| known.0 != ip_revision) {
            let assumed =
                next_known.map_or("the latest stepping".into(), |known| known.1.to_string());
            warnings.push(format!(
                "revision {ip_revision:#x} of {}-{} is an unknown stepping; using the workarounds \
                 of {assumed} (TILEWRIGHT_STEPPING chooses another)",
                platform.name, die.name
            ));
        }
        for warning in &warnings {
            tracing::warn!("{}: {warning}", mmio.bus().name());
        }

        let switches = Switches::new(&options.workarounds)?;
        Ok(Self {
            platform,
            die,
            device_id,
            revision,
            ip,
            ip_revision,
            stepping,
            warnings,
            switches,
        })
    }

    /// Whether the driver must follow a workaround that changes its behaviour.
    pub fn needs(&self, workaround: Behaviour) -> bool {
        self.switches
            .selects(workaround.name, workaround.chips, self)
    }
}
