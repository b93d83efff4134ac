//! Bit fields of an instruction word.

use crate::DecodeError;

/// Bits `high` down to `low`, inclusive; at most 32 of them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Field(pub u32, pub u32);

impl Field {
    pub const fn width(self) -> u32 {
        self.0 - self.1 + 1
    }

    const fn mask(self) -> u128 {
        ((1 << self.width()) - 1) << self.1
    }
}

/// An instruction word.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Bits(pub u128);

impl Bits {
    pub fn get(self, field: Field) -> u32 {
        ((self.0 & field.mask()) >> field.1) as u32
    }

    /// A field of at most 8 bits.
    pub fn byte(self, field: Field) -> u8 {
        self.get(field) as u8
    }

    pub fn is_set(self, bit: u32) -> bool {
        self.0 >> bit & 1 == 1
    }

    /// Joins the pieces of a field, least significant first.
    pub fn gather(self, pieces: &[Field]) -> u32 {
        pieces
            .iter()
            .rev()
            .fold(0, |value, &piece| value << piece.width() | self.get(piece))
    }

    pub fn set(&mut self, field: Field, value: u64) {
        self.0 = self.0 & !field.mask() | u128::from(value) << field.1 & field.mask();
    }

    /// The inverse of [`Self::gather`].
    pub fn scatter(&mut self, pieces: &[Field], mut value: u64) {
        for &piece in pieces {
            self.set(piece, value);
            value >>= piece.width();
        }
    }
}

pub(crate) fn reserved(field: &'static str, value: impl Into<u64>) -> DecodeError {
    DecodeError::Reserved {
        field,
        value: value.into(),
    }
}

/// Reads the low `width` bits of `value` as two's complement.
pub(crate) fn sign_extend(value: u32, width: u32) -> i32 {
    ((value << (32 - width)) as i32) >> (32 - width)
}
