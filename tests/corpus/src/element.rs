//! The element types of buffers: drawing, comparing and showing their values, held as raw bits.

use std::str::FromStr;

use anyhow::{Result, bail, ensure};
use half::f16;

/// SplitMix64. Recorded results depend on the sequence, so it cannot be a library's to change.
pub struct Random(pub u64);

impl Random {
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    fn below(&mut self, limit: u64) -> u64 {
        self.next() % limit
    }

    fn unit(&mut self) -> f64 {
        (self.next() >> 11) as f64 / (1u64 << 53) as f64
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Element {
    float: bool,
    bits: u32,
}

/// What a buffer starts with.
#[derive(Clone, Copy)]
pub enum Values {
    /// Edge cases and values of every magnitude, for floats including infinities and NaN.
    Any,
    Constant(u64),
    /// From the first up to the second.
    Range(f64, f64),
}

/// Applies to floats only: a result passes if it is within either bound.
#[derive(Clone, Copy, Debug)]
pub struct Tolerance {
    ulps: u64,
    absolute: f64,
}

impl FromStr for Tolerance {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (ulps, absolute) = text.split_once(',').unwrap_or((text, "0"));
        Ok(Self {
            ulps: ulps.parse()?,
            absolute: absolute.parse()?,
        })
    }
}

impl Values {
    pub fn parse(element: Element, text: &str) -> Result<Self> {
        Ok(match text.split_once("..") {
            Some((low, high)) => {
                let (low, high) = (low.parse()?, high.parse()?);
                ensure!(low < high, "the range is empty");
                Self::Range(low, high)
            }
            None if text.is_empty() => Self::Any,
            None => Self::Constant(element.parse(text)?),
        })
    }
}

impl Element {
    pub fn named(name: &str) -> Result<Self> {
        match name.split_at_checked(1) {
            Some(("i" | "u", bits @ ("8" | "16" | "32" | "64"))) => Ok(Self {
                float: false,
                bits: bits.parse()?,
            }),
            Some(("f", bits @ ("16" | "32" | "64"))) => Ok(Self {
                float: true,
                bits: bits.parse()?,
            }),
            _ => bail!("`{name}` is not a type such as u8, i32 or f64"),
        }
    }

    pub fn parse(self, text: &str) -> Result<u64> {
        Ok(if self.float {
            self.encode(text.parse()?)
        } else {
            text.parse::<i128>()? as u64
        })
    }

    pub fn join(self, values: impl IntoIterator<Item = u64>) -> Vec<u8> {
        let bytes = self.bits as usize / 8;
        values
            .into_iter()
            .flat_map(|value| value.to_le_bytes().into_iter().take(bytes))
            .collect()
    }

    pub fn split(self, bytes: &[u8]) -> impl Iterator<Item = u64> {
        let join = |chunk: &[u8]| {
            chunk
                .iter()
                .rev()
                .fold(0, |value, &byte| value << 8 | u64::from(byte))
        };
        bytes.chunks_exact(self.bits as usize / 8).map(join)
    }

    pub fn draw(self, values: Values, random: &mut Random) -> u64 {
        match values {
            Values::Constant(bits) => bits,
            Values::Range(low, high) => {
                let value = low + (high - low) * random.unit();
                if self.float {
                    self.encode(value)
                } else {
                    value.floor() as i64 as u64
                }
            }
            Values::Any if self.float => self.any_float(random),
            Values::Any => self.any_integer(random),
        }
    }

    fn any_integer(self, random: &mut Random) -> u64 {
        let short = random.next() >> (64 - self.bits) >> random.below(self.bits.into());
        match random.below(8) {
            0 => [0, 1, 2, u64::MAX, self.sign(), self.sign() - 1][random.below(6) as usize],
            1 | 2 => short,
            3 => short.wrapping_neg(),
            _ => random.next(),
        }
    }

    fn any_float(self, random: &mut Random) -> u64 {
        let infinity = self.encode(f64::INFINITY);
        let magnitude = match random.below(8) {
            0 => [
                0,
                1,
                infinity - 1,
                infinity,
                self.encode(f64::NAN),
                self.encode(1.0),
            ][random.below(6) as usize],
            1 => self.encode(random.below(16) as f64 / 2.0),
            2 | 3 => random.below(infinity),
            _ => self.encode(random.unit() * (1 << random.below(12)) as f64),
        };
        magnitude ^ (random.below(2) * self.sign())
    }

    pub fn close(self, expected: u64, actual: u64, tolerance: Tolerance) -> bool {
        if expected == actual || !self.float {
            return expected == actual;
        }
        let (a, b) = (self.decode(expected), self.decode(actual));
        if !a.is_finite() || !b.is_finite() {
            return a.is_nan() && b.is_nan();
        }
        // Floats in order are consecutive integers, with the two zeros next to each other.
        let rank = |bits: u64| match bits & self.sign() {
            0 => i128::from(bits),
            sign => -1 - i128::from(bits ^ sign),
        };
        rank(expected).abs_diff(rank(actual)) <= tolerance.ulps.into()
            || (a - b).abs() < tolerance.absolute
    }

    pub fn show(self, bits: u64) -> String {
        if self.float {
            format!("{:e} ({bits:#x})", self.decode(bits))
        } else {
            format!("{bits:#x}")
        }
    }

    fn sign(self) -> u64 {
        1 << (self.bits - 1)
    }

    fn encode(self, value: f64) -> u64 {
        match self.bits {
            // By way of `f32`, which rounds alike whether or not the CPU has instructions for it.
            16 => f16::from_f32(value as f32).to_bits().into(),
            32 => (value as f32).to_bits().into(),
            _ => value.to_bits(),
        }
    }

    fn decode(self, bits: u64) -> f64 {
        match self.bits {
            16 => f16::from_bits(bits as u16).to_f64(),
            32 => f32::from_bits(bits as u32).into(),
            _ => f64::from_bits(bits),
        }
    }
}
