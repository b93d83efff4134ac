//! `math.invm`, `math.rsqtm` and `madm`: the steps of IEEE division and square root (IGC
//! visa/VisaToG4/TranslateMath.cpp and documentation/visa/instructions/INVM.md).
//!
//! An operand's `mme` register extends its range, so that no step overflows before the last. Here
//! it holds the power of two by which the general register's value is scaled.

use tilewright_model_isa::{Instruction, MathFunction, Opcode, Operand, Type};

use super::Buffers;
use super::lanes::{Element, put_bits};
use super::operand::{Destination, Planner, Source};
use super::rounding::{Exact, FloatMode, Format, Rounding, fused_narrow};
use crate::Generation;
use crate::channels::{Channels, lanes_of};
use crate::error::{Result, unsupported};
use crate::registers::{MATH_MACRO_BYTES, MATH_MACROS, Registers};

/// A value and the power of two that scales it.
type Extended = (f64, i32);

/// What one channel of a step gives.
enum Outcome {
    /// A value that the format holds.
    Rounded(f64),
    Unrounded(Exact),
    /// The final result, which needs no refinement.
    EarlyOut(f64),
}

/// A planned step.
pub(crate) struct MathMacro {
    opcode: Opcode,
    ty: Type,
    format: Format,
    mode: FloatMode,
    sources: [Source; 3],
    /// Where each source's `mme` register is.
    source_scales: [Option<usize>; 3],
    destination: Option<Destination>,
    destination_scale: Option<usize>,
    registers_end: usize,
}

impl MathMacro {
    pub fn plan(
        generation: Generation,
        instruction: &Instruction,
        mode: FloatMode,
    ) -> Result<Self> {
        let Instruction {
            opcode, dst, src, ..
        } = *instruction;
        let format = match dst.ty {
            Type::F if !instruction.saturate => Format::SINGLE,
            Type::DF if !instruction.saturate => Format::DOUBLE,
            ty => {
                return Err(unsupported(format!(
                    "{opcode:?} on {ty:?} or with saturation"
                )));
            }
        };
        let mut planner = Planner {
            generation,
            count: instruction.exec_size.into(),
            mode,
            end: 0,
        };
        let mut sources = [Source::Absent, Source::Absent, Source::Absent];
        for (planned, source) in sources.iter_mut().zip(instruction.sources()) {
            *planned = planner.source(source, Type::DF, false)?;
        }
        let scale = |operand: Operand| {
            operand
                .math_macro
                .map(|index| MATH_MACROS + usize::from(index) * MATH_MACRO_BYTES)
        };
        Ok(Self {
            opcode,
            ty: dst.ty,
            format,
            mode,
            sources,
            source_scales: src.map(scale),
            destination: planner.destination(&dst)?,
            destination_scale: scale(dst),
            registers_end: planner.end,
        })
    }

    pub fn execute(
        &self,
        channels: &Channels,
        active: u32,
        registers: &mut Registers,
        buffers: &mut Buffers,
    ) -> Result<()> {
        registers.check(self.registers_end)?;
        let (count, enabled) = (channels.count, channels.enabled(active, registers));
        let Buffers {
            sources: [first, second, third],
            computed,
            converted: scales,
        } = buffers;
        let values = [
            self.sources[0].read(registers, count, enabled, first)?,
            self.sources[1].read(registers, count, enabled, second)?,
            self.sources[2].read(registers, count, enabled, third)?,
        ];
        let mut early_out = 0;
        for lane in lanes_of(enabled) {
            let [a, b, c] = [0, 1, 2].map(|source| {
                // A register that no step has written holds dirt; any small number will do for it.
                let scale =
                    self.source_scales[source].map_or(0, |at| registers.u32(at + 4 * lane) as i16);
                (f64::get(values[source], lane), scale.into())
            });
            let outcome = match self.opcode {
                Opcode::Math(MathFunction::Invm) => reciprocal(a.0, b.0),
                Opcode::Math(_) => reciprocal_root(a.0),
                _ => self.multiply_add(b, c, a),
            };
            early_out |= u32::from(matches!(outcome, Outcome::EarlyOut(_))) << lane;
            let (bits, scale) = self.encode(outcome);
            put_bits(computed, lane, self.ty.bytes(), bits);
            scale.put(scales, lane);
        }
        if let Some(destination) = &self.destination {
            destination.write(registers, computed, count, enabled)?;
        }
        if let Some(at) = self.destination_scale {
            for lane in lanes_of(enabled) {
                registers.set_u32(at + 4 * lane, u32::get(scales, lane));
            }
        }
        if self.opcode != Opcode::Madm {
            channels.set_flag(registers, enabled, early_out);
        }
        Ok(())
    }

    fn multiply_add(&self, a: Extended, b: Extended, c: Extended) -> Outcome {
        let rounding = self.mode.rounding();
        // No multiply-add of such numbers leaves the format's normal range.
        let moderate = if self.format == Format::SINGLE {
            1e-11..1e11
        } else {
            1e-100..1e100
        };
        let ordinary = |(value, scale): Extended| {
            scale == 0 && (value == 0.0 || moderate.contains(&value.abs()))
        };
        if ![a, b, c].iter().all(|(value, _)| value.is_finite()) {
            Outcome::Rounded(a.0.mul_add(b.0, c.0))
        } else if rounding == Rounding::NearestEven && [a, b, c].into_iter().all(ordinary) {
            Outcome::Rounded(match self.format {
                Format::SINGLE => (fused_narrow(a.0, b.0, c.0, rounding) as f32).into(),
                _ => a.0.mul_add(b.0, c.0),
            })
        } else {
            let [a, b, c] = [a, b, c].map(|(value, scale)| Exact::of(value).scaled(scale));
            Outcome::Unrounded(a.times(b).plus(c, rounding))
        }
    }

    /// The bits for the general register, and the scale for the `mme` register.
    fn encode(&self, outcome: Outcome) -> (u64, i32) {
        let (format, rounding) = (self.format, self.mode.rounding());
        let (bits, scale) = match outcome {
            Outcome::Rounded(value) | Outcome::EarlyOut(value) => {
                (format.encode(value, rounding), 0)
            }
            Outcome::Unrounded(value) => {
                let normal = format.min_exponent()..format.max_exponent();
                let scale = match (self.destination_scale, value.magnitude()) {
                    (Some(_), Some(magnitude)) if !normal.contains(&magnitude) => magnitude,
                    _ => 0,
                };
                (value.scaled(-scale).round(format, rounding), scale)
            }
        };
        (
            if self.mode.flushes(self.ty) {
                format.flush(bits)
            } else {
                bits
            },
            scale,
        )
    }
}

/// The first estimate for `dividend / divisor`.
fn reciprocal(dividend: f64, divisor: f64) -> Outcome {
    let exact = Exact::of(divisor);
    match exact.magnitude() {
        Some(magnitude) if divisor.is_finite() && dividend.is_finite() && dividend != 0.0 => {
            let fraction = exact
                .scaled(-magnitude)
                .round(Format::DOUBLE, Rounding::NearestEven);
            Outcome::Unrounded(Exact::of(f64::from_bits(fraction).recip()).scaled(-magnitude))
        }
        _ => Outcome::EarlyOut(dividend / divisor),
    }
}

/// The first estimate for a square root.
fn reciprocal_root(value: f64) -> Outcome {
    if value > 0.0 && value.is_finite() {
        Outcome::Unrounded(Exact::of(value.sqrt().recip()))
    } else {
        Outcome::EarlyOut(value.sqrt())
    }
}
