//! `printf` in kernels: the buffer that they append records to, and its formatting.
//!
//! The buffer starts with its own length. A record is a format's address and then typed values
//! (intel/compute-runtime `program/print_formatter.cpp`).

use std::fmt::Write;

use tilewright_ring::GpuAddress;

use crate::context::Member;
use crate::list::Courier;
use crate::memory::Allocation;
use crate::module::allocate_for;
use crate::{Context, Result};

/// The size that Intel's compiler assumes.
pub(crate) const BUFFER_BYTES: usize = 4 << 20;
const EMPTY: [u8; 4] = 4_u32.to_le_bytes();
/// The most that a width or a precision counts for.
const MAX_FIELD: usize = 4096;

/// A copy of a module's constants, which hold its strings.
pub(crate) struct Constants {
    pub address: GpuAddress,
    pub bytes: Vec<u8>,
}

impl Constants {
    fn string(&self, address: u64) -> Option<&[u8]> {
        let rest = self
            .bytes
            .get(address.checked_sub(self.address.0)? as usize..)?;
        rest.split(|&byte| byte == 0).next()
    }
}

/// In VRAM, since kernels advance its length atomically.
pub(crate) struct PrintBuffer {
    memory: Allocation,
    constants: Constants,
}

impl PrintBuffer {
    pub fn new(context: &Context, member: &Member, constants: Constants) -> Result<Self> {
        let memory = allocate_for("printf", context.space(), member.vram, BUFFER_BYTES as u64)?;
        context.with_courier(member, |courier| courier.write(memory.address(), &EMPTY))?;
        Ok(Self { memory, constants })
    }

    pub fn address(&self) -> GpuAddress {
        self.memory.address()
    }

    pub fn take(&self, courier: &mut Courier) -> Result<String> {
        let mut length = [0; 4];
        courier.read(&mut length, self.address())?;
        if length == EMPTY {
            return Ok(String::new());
        }
        let length = u32::from_le_bytes(length) as usize;
        let mut records = vec![0; length.min(BUFFER_BYTES).saturating_sub(EMPTY.len())];
        courier.read(&mut records, self.address() + EMPTY.len() as u64)?;
        courier.write(self.address(), &EMPTY)?;
        if length > BUFFER_BYTES {
            tracing::warn!("kernels printed more than {BUFFER_BYTES} bytes; the rest is lost");
        }
        let mut printer = Printer {
            records: &records,
            constants: &self.constants,
            text: Vec::new(),
        };
        while printer.record().is_some() {}
        Ok(String::from_utf8_lossy(&printer.text).into())
    }
}

struct Printer<'a> {
    records: &'a [u8],
    constants: &'a Constants,
    text: Vec<u8>,
}

#[derive(Clone, Copy)]
enum Element {
    /// An integer of this many bytes.
    Integer(usize),
    Float,
    Double,
}

impl<'a> Printer<'a> {
    fn take(&mut self, bytes: usize) -> Option<u64> {
        let mut value = [0; 8];
        value[..bytes].copy_from_slice(self.records.split_off(..bytes)?);
        Some(u64::from_le_bytes(value))
    }

    /// Prints one record. Anything malformed ends the output, as the marker of a full buffer does.
    fn record(&mut self) -> Option<()> {
        let mut format: &'a [u8] = self.constants.string(self.take(8)?)?;
        while let Some(&byte) = format.split_off_first() {
            if byte != b'%' {
                self.text.push(byte);
            } else if let Some(rest) = format.strip_prefix(b"%") {
                self.text.push(b'%');
                format = rest;
            } else {
                let conversion = Conversion::parse(&mut format)?;
                self.value(&conversion)?;
            }
        }
        Some(())
    }

    fn value(&mut self, conversion: &Conversion) -> Option<()> {
        const STRING: u64 = 5;
        let code = self.take(4)?;
        if code == STRING || conversion.letter == b's' {
            let address = self.take(8)?;
            let string = self.constants.string(address).unwrap_or(b"(null)");
            let shown = &string[..conversion.precision.unwrap_or(usize::MAX).min(string.len())];
            self.text.extend(
                conversion
                    .pad("", &String::from_utf8_lossy(shown), false)
                    .bytes(),
            );
            return Some(());
        }
        let element = match code {
            1 | 9 => Element::Integer(1),
            2 | 10 => Element::Integer(2),
            3 | 11 => Element::Integer(4),
            6 | 7 | 12 => Element::Integer(8),
            4 | 13 => Element::Float,
            8 | 14 => Element::Double,
            _ => return None,
        };
        let count = if code >= 9 { self.take(4)? } else { 1 };
        for index in 0..count {
            let text = match element {
                Element::Integer(bytes) => conversion.integer(self.take(bytes)?, bytes),
                Element::Float => conversion.float(f32::from_bits(self.take(4)? as u32).into()),
                Element::Double => conversion.float(f64::from_bits(self.take(8)?)),
            };
            self.text.extend((index > 0).then_some(b','));
            self.text.extend(text.bytes());
        }
        // Small elements are packed, and then padded to a dword each.
        if let Element::Integer(bytes @ ..4) = element {
            self.records.split_off(..(4 - bytes) * count as usize)?;
        }
        Some(())
    }
}

/// What follows a `%`.
struct Conversion {
    flags: Vec<u8>,
    width: usize,
    precision: Option<usize>,
    /// The bytes that `h` or `hh` narrows an integer to.
    narrowed_to: usize,
    letter: u8,
}

impl Conversion {
    fn parse(format: &mut &[u8]) -> Option<Self> {
        fn run<'a>(format: &mut &'a [u8], of: &[u8]) -> &'a [u8] {
            let length = format.iter().take_while(|byte| of.contains(byte)).count();
            format.split_off(..length).unwrap_or_default()
        }
        fn number(format: &mut &[u8]) -> usize {
            let digits = run(format, b"0123456789").iter();
            digits.fold(0, |number, digit| {
                (number * 10 + usize::from(digit - b'0')).min(MAX_FIELD)
            })
        }
        let flags = run(format, b"-+ #0").to_vec();
        let width = number(format);
        let precision = (!run(format, b".").is_empty()).then(|| number(format));
        // The record itself has a vector's length.
        run(format, b"v0123456789");
        let narrowed_to = match run(format, b"hlzt") {
            b"hh" => 1,
            b"h" => 2,
            _ => 8,
        };
        Some(Self {
            flags,
            width,
            precision,
            narrowed_to,
            letter: *format.split_off_first()?,
        })
    }

    fn has(&self, flag: u8) -> bool {
        self.flags.contains(&flag)
    }

    fn sign(&self, negative: bool) -> &'static str {
        match (negative, self.has(b'+'), self.has(b' ')) {
            (true, ..) => "-",
            (_, true, _) => "+",
            (.., true) => " ",
            _ => "",
        }
    }

    fn pad(&self, prefix: &str, body: &str, zeroes_allowed: bool) -> String {
        let room = self.width.saturating_sub(prefix.len() + body.len());
        let text = match (self.has(b'-'), zeroes_allowed && self.has(b'0')) {
            (true, _) => [prefix, body, &" ".repeat(room)].concat(),
            (_, true) => [prefix, &"0".repeat(room), body].concat(),
            _ => [&" ".repeat(room), prefix, body].concat(),
        };
        if self.letter.is_ascii_uppercase() {
            text.to_ascii_uppercase()
        } else {
            text
        }
    }

    fn integer(&self, bits: u64, bytes: usize) -> String {
        let unused = 64 - 8 * bytes.min(self.narrowed_to);
        let (signed, unsigned) = ((bits << unused) as i64 >> unused, bits << unused >> unused);
        let alternate = |prefix| {
            if self.has(b'#') && unsigned != 0 {
                prefix
            } else {
                ""
            }
        };
        let (prefix, mut digits) = match self.letter {
            b'c' => return self.pad("", &char::from(bits as u8).to_string(), false),
            b'p' => ("0x", format!("{unsigned:x}")),
            b'x' | b'X' => (alternate("0x"), format!("{unsigned:x}")),
            b'o' => ("", format!("{}{unsigned:o}", alternate("0"))),
            b'u' => ("", unsigned.to_string()),
            _ => (self.sign(signed < 0), signed.unsigned_abs().to_string()),
        };
        match self.precision {
            Some(0) if unsigned == 0 => digits.clear(),
            Some(precision) => digits = format!("{digits:0>precision$}"),
            None => {}
        }
        self.pad(prefix, &digits, self.precision.is_none())
    }

    fn float(&self, value: f64) -> String {
        let sign = self.sign(value.is_sign_negative());
        if !value.is_finite() {
            return self.pad(sign, if value.is_nan() { "nan" } else { "inf" }, false);
        }
        let (value, precision) = (value.abs(), self.precision.unwrap_or(6));
        let scientific = |precision: usize| {
            let text = format!("{value:.precision$e}");
            let (digits, exponent) = text.split_once('e').unwrap_or_default();
            (digits.to_owned(), exponent.parse::<i32>().ok())
        };
        let letter = self.letter.to_ascii_lowercase();
        let (mut digits, exponent) = match letter {
            b'a' => {
                return self.pad(
                    &format!("{sign}0x"),
                    &hexadecimal(value, self.precision),
                    true,
                );
            }
            b'e' => scientific(precision),
            b'g' => match (precision.max(1) as i32, scientific(precision.max(1) - 1)) {
                (digits, (_, Some(exponent))) if (-4..digits).contains(&exponent) => (
                    format!("{value:.*}", (digits - 1 - exponent) as usize),
                    None,
                ),
                (_, other) => other,
            },
            _ => (format!("{value:.precision$}"), None),
        };
        match (self.has(b'#'), digits.contains('.')) {
            (true, false) => digits.push('.'),
            (false, true) if letter == b'g' => {
                digits.truncate(digits.trim_end_matches('0').trim_end_matches('.').len());
            }
            _ => {}
        }
        if let Some(exponent) = exponent {
            let _ = write!(digits, "e{exponent:+03}");
        }
        self.pad(sign, &digits, true)
    }
}

/// `%a` of a finite value that is not negative, after the `0x`.
fn hexadecimal(value: f64, precision: Option<usize>) -> String {
    const DIGITS: usize = 13;
    let (biased, fraction) = (value.to_bits() >> 52, value.to_bits() & ((1 << 52) - 1));
    let exponent = if value == 0.0 {
        0
    } else {
        biased.max(1) as i32 - 1023
    };
    let exact = DIGITS.saturating_sub(fraction.trailing_zeros() as usize / 4);
    let precision = precision.unwrap_or(exact);
    let kept = precision.min(DIGITS);
    let dropped = 4 * (DIGITS - kept);
    let mut significand = u64::from(biased != 0) << 52 | fraction;
    if dropped > 0 {
        // To the nearest, and a tie to even.
        significand += (1 << (dropped - 1)) - 1 + (significand >> dropped & 1);
    }
    let digits = format!("{:0width$x}", significand >> dropped, width = kept + 1);
    let (whole, fraction) = digits.split_at(1);
    let point = if precision > 0 { "." } else { "" };
    format!("{whole}{point}{fraction:0<precision$}p{exponent:+}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn conversion(text: &str) -> Conversion {
        Conversion::parse(&mut &text.as_bytes()[1..]).unwrap()
    }

    #[test]
    fn integers_print_as_in_c() {
        let cases = [
            ("%d", -7, "-7"),
            ("%+05d", 42, "+0042"),
            ("%-6.3d", -5, "-005  "),
            ("%u", -1, "4294967295"),
            ("%#X", 255, "0XFF"),
            ("%#o", 8, "010"),
            ("%hhd", 0x1ff, "-1"),
            ("%.0d", 0, ""),
            ("%3c", 65, "  A"),
        ];
        for (format, value, text) in cases {
            assert_eq!(
                conversion(format).integer(value as u64, 4),
                text,
                "{format}"
            );
        }
    }

    #[test]
    fn floats_print_as_in_c() {
        let cases = [
            ("%f", 1.5, "1.500000"),
            ("%08.2f", -3.125, "-0003.12"),
            ("%.2E", 12345.678, "1.23E+04"),
            ("%g", 100000.0, "100000"),
            ("%g", 1e6, "1e+06"),
            ("%g", 0.00012, "0.00012"),
            ("%#.0f", 2.0, "2."),
            ("%a", 0.75, "0x1.8p-1"),
            ("%.1a", 1.97, "0x2.0p+0"),
            ("%a", 0.0, "0x0p+0"),
            ("%05F", f64::INFINITY, "  INF"),
        ];
        for (format, value, text) in cases {
            assert_eq!(conversion(format).float(value), text, "{format}");
        }
    }
}
