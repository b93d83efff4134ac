//! Typed registers. The type says how a register must be written and whether it needs an engine.

use std::fmt;
use std::marker::PhantomData;

use crate::engine::Engine;

/// Declares registers and their fields.
///
/// ```
/// tilewright_hal::registers! {
///     /// The state of something.
///     pub STATUS: plain @ 0xc000 { IN_RESET = 0, KERNEL = 15:8 }
///     /// Sixteen registers in a row.
///     pub SCRATCH[16]: plain @ 0xc180 {}
/// }
/// assert_eq!(STATUS::IN_RESET, 1);
/// assert_eq!(STATUS::KERNEL.get(0xf001), 0xf0);
/// assert_eq!(SCRATCH.at(1).offset(), 0xc184);
/// ```
///
/// | Kind | Meaning |
/// |---|---|
/// | `plain` | A write replaces all 32 bits |
/// | `masked` | The upper half of a write selects which bits of the lower half change |
/// | `replicated`, `replicated_masked` | Several hardware units hold a copy: writes reach all, and reads are steered to one |
/// | `engine`, `engine_masked` | The offset counts from an engine's base |
///
/// A first line `catalog NAME;` also lists the registers' [`Description`]s in a constant.
#[macro_export]
macro_rules! registers {
    (catalog $catalog:ident; $(
        $(#[$doc:meta])*
        $vis:vis $name:ident $([$count:literal])? : $kind:ident @ $offset:literal {
            $($(#[$field_doc:meta])* $field:ident = $high:literal $(: $low:literal)?),* $(,)?
        }
    )*) => {
        $crate::registers! {$(
            $(#[$doc])*
            $vis $name $([$count])? : $kind @ $offset { $($(#[$field_doc])* $field = $high $(: $low)?),* }
        )*}

        pub(crate) const $catalog: &[$crate::Description] = &[$(
            $name.describe(&[$((stringify!($field), $crate::registers!(@bits $high $($low)?))),*])
        ),*];
    };
    (@bits $bit:literal) => { $crate::Field::new($bit, $bit) };
    (@bits $high:literal $low:literal) => { $crate::Field::new($high, $low) };
    ($(
        $(#[$doc:meta])*
        $vis:vis $name:ident $([$count:literal])? : $kind:ident @ $offset:literal {
            $($(#[$field_doc:meta])* $field:ident = $high:literal $(: $low:literal)?),* $(,)?
        }
    )*) => {$(
        $(#[$doc])*
        $vis const $name: $crate::registers!(@type $kind) =
            <$crate::registers!(@type $kind)>::new(stringify!($name), $offset)
                .replicated($crate::registers!(@replicated $kind))
                $(.array($count))?;

        #[doc = concat!("The fields of `", stringify!($name), "`.")]
        #[allow(non_snake_case, missing_docs)]
        $vis mod $name {
            $($crate::registers!(@field $(#[$field_doc])* $field $high $($low)?);)*
        }
    )*};
    (@type plain) => { $crate::Reg<$crate::Plain> };
    (@type masked) => { $crate::Reg<$crate::Masked> };
    (@type replicated) => { $crate::Reg<$crate::Plain> };
    (@type replicated_masked) => { $crate::Reg<$crate::Masked> };
    (@type engine) => { $crate::EngineReg<$crate::Plain> };
    (@type engine_masked) => { $crate::EngineReg<$crate::Masked> };
    (@replicated replicated) => { true };
    (@replicated replicated_masked) => { true };
    (@replicated $other:ident) => { false };
    (@field $(#[$doc:meta])* $field:ident $bit:literal) => {
        $(#[$doc])*
        pub const $field: u32 = 1 << $bit;
    };
    (@field $(#[$doc:meta])* $field:ident $high:literal $low:literal) => {
        $(#[$doc])*
        pub const $field: $crate::Field = $crate::Field::new($high, $low);
    };
}

/// The value that changes the bits of `mask` in a masked register to those of `value`.
pub const fn masked(mask: u32, value: u32) -> u32 {
    assert!(mask <= 0xffff, "a masked register has 16 bits");
    mask << 16 | value & mask
}

/// A range of bits in a register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field {
    mask: u32,
}

impl Field {
    /// Bits `high` down to `low`, both included.
    pub const fn new(high: u32, low: u32) -> Self {
        assert!(low <= high && high < 32);
        Self {
            mask: (u32::MAX >> (31 - high)) & (u32::MAX << low),
        }
    }

    /// The field's bits, in place.
    pub const fn mask(self) -> u32 {
        self.mask
    }

    /// Extracts the field from a register's value.
    pub const fn get(self, register: u32) -> u32 {
        (register & self.mask) >> self.mask.trailing_zeros()
    }

    /// Shifts `value` into place.
    ///
    /// # Panics
    /// If it does not fit.
    pub const fn put(self, value: u32) -> u32 {
        assert!(
            value <= self.get(u32::MAX),
            "the value does not fit its field"
        );
        value << self.mask.trailing_zeros()
    }
}

/// How a register takes writes: [`Plain`] or [`Masked`].
pub trait Kind: Copy {
    /// Whether the upper half of a write is a mask.
    const MASKED: bool;
}

/// A write replaces all 32 bits.
#[derive(Clone, Copy, Debug)]
pub enum Plain {}

/// The upper half of a write selects which bits of the lower half change.
#[derive(Clone, Copy, Debug)]
pub enum Masked {}

impl Kind for Plain {
    const MASKED: bool = false;
}

impl Kind for Masked {
    const MASKED: bool = true;
}

/// A register of any kind, for lists and messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AnyReg {
    name: &'static str,
    offset: u32,
    masked: bool,
    replicated: bool,
}

impl AnyReg {
    /// The name in Intel's sources.
    pub const fn name(self) -> &'static str {
        self.name
    }

    /// The offset from the start of a tile's registers.
    pub const fn offset(self) -> u32 {
        self.offset
    }

    /// Whether the upper half of a write is a mask.
    pub const fn is_masked(self) -> bool {
        self.masked
    }

    /// Whether reads need steering.
    pub const fn is_replicated(self) -> bool {
        self.replicated
    }

    pub(crate) const fn moved_by(mut self, bytes: u32) -> Self {
        self.offset += bytes;
        self
    }
}

impl fmt::Display for AnyReg {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({:#x})", self.name, self.offset)
    }
}

/// A declaration, for tools that name registers and decode their values.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Description {
    /// The register, or the first of a row.
    pub reg: AnyReg,
    /// The length of the row.
    pub count: u32,
    /// Whether the offset counts from an engine's base.
    pub per_engine: bool,
    /// The fields that the driver knows, by name.
    pub fields: &'static [(&'static str, Field)],
}

/// A register of a tile, or a row of them.
#[derive(Clone, Copy, Debug)]
pub struct Reg<K = Plain> {
    first: AnyReg,
    count: u32,
    kind: PhantomData<K>,
}

impl<K: Kind> Reg<K> {
    #[doc(hidden)]
    pub const fn new(name: &'static str, offset: u32) -> Self {
        let first = AnyReg {
            name,
            offset,
            masked: K::MASKED,
            replicated: false,
        };
        Self {
            first,
            count: 1,
            kind: PhantomData,
        }
    }

    #[doc(hidden)]
    pub const fn replicated(mut self, replicated: bool) -> Self {
        self.first.replicated = replicated;
        self
    }

    #[doc(hidden)]
    pub const fn array(mut self, count: u32) -> Self {
        self.count = count;
        self
    }

    /// One register of a row.
    ///
    /// # Panics
    /// If the row is shorter.
    pub const fn at(self, index: usize) -> Self {
        assert!(index < self.count as usize, "register index out of range");
        Self {
            first: self.first.moved_by(4 * index as u32),
            count: 1,
            kind: PhantomData,
        }
    }

    #[doc(hidden)]
    pub const fn describe(self, fields: &'static [(&'static str, Field)]) -> Description {
        Description {
            reg: self.first,
            count: self.count,
            per_engine: false,
            fields,
        }
    }

    /// The number of registers in the row.
    pub const fn count(self) -> usize {
        self.count as usize
    }

    /// The offset from the start of a tile's registers.
    pub const fn offset(self) -> u32 {
        self.first.offset
    }

    /// Forgets the type.
    pub const fn erase(self) -> AnyReg {
        self.first
    }
}

/// A register that each engine has at the same offset from its base.
#[derive(Clone, Copy, Debug)]
pub struct EngineReg<K = Plain>(Reg<K>);

impl<K: Kind> EngineReg<K> {
    #[doc(hidden)]
    pub const fn new(name: &'static str, offset: u32) -> Self {
        Self(Reg::new(name, offset))
    }

    #[doc(hidden)]
    pub const fn replicated(self, replicated: bool) -> Self {
        Self(self.0.replicated(replicated))
    }

    #[doc(hidden)]
    pub const fn array(self, count: u32) -> Self {
        Self(self.0.array(count))
    }

    /// One register of a row.
    ///
    /// # Panics
    /// If the row is shorter.
    pub const fn at(self, index: usize) -> Self {
        Self(self.0.at(index))
    }

    #[doc(hidden)]
    pub const fn describe(self, fields: &'static [(&'static str, Field)]) -> Description {
        Description {
            per_engine: true,
            ..self.0.describe(fields)
        }
    }

    /// This register in `engine`.
    pub const fn of(self, engine: &Engine) -> Reg<K> {
        Reg {
            first: self.0.first.moved_by(engine.base),
            ..self.0
        }
    }

    /// The offset from an engine's base.
    pub const fn offset(self) -> u32 {
        self.0.offset()
    }

    /// Forgets the type. The offset still counts from an engine's base.
    pub(crate) const fn relative(self) -> AnyReg {
        self.0.erase()
    }
}
