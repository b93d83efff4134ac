//! `dpas`: a small matrix multiply-add (IGC documentation/visa/instructions/DPAS.md).

use tilewright_model_isa::{Instruction, Location, Operand, Register, Systolic, Type};

use super::rounding::{Format, Rounding};
use crate::Generation;
use crate::error::{Result, unsupported};
use crate::registers::{self, Registers};

/// A matrix in the general registers.
#[derive(Clone, Copy)]
struct Matrix {
    start: usize,
    ty: Type,
}

impl Matrix {
    fn of(generation: Generation, operand: &Operand) -> Result<Self> {
        match operand.location {
            Location::Direct {
                register: register @ Register::General(_),
                offset,
            } => {
                let start = registers::locate(generation, register)?.0 + usize::from(offset);
                Ok(Self {
                    start,
                    ty: operand.ty,
                })
            }
            _ => Err(unsupported("dpas outside the general registers")),
        }
    }

    fn element_bits(self) -> usize {
        match self.ty {
            Type::U2 | Type::S2 => 2,
            Type::U4 | Type::S4 => 4,
            ty => 8 * ty.bytes(),
        }
    }

    fn end(self, elements: usize) -> usize {
        self.start + (elements * self.element_bits()).div_ceil(8)
    }

    /// Doubles hold every such element, and every sum of the integer ones, exactly.
    fn element(self, registers: &Registers, index: usize) -> f64 {
        let (width, bit) = (self.element_bits(), index * self.element_bits());
        let at_top = registers.u32(self.start + bit / 8) >> (bit % 8) << (32 - width);
        let bits = at_top >> (32 - width);
        match Format::of(self.ty) {
            Some(format) => format.decode(bits.into()),
            None if self.ty == Type::TF32 => f32::from_bits(bits & !0x1FFF).into(),
            None if self.ty.is_signed() => (at_top as i32 >> (32 - width)).into(),
            None => bits.into(),
        }
    }
}

/// A planned `dpas`: `result = addend + left × right`.
pub(crate) struct MatrixMultiply {
    result: Matrix,
    addend: Option<Matrix>,
    left: Matrix,
    /// Each double word holds neighbouring elements of one column.
    right: Matrix,
    rows: usize,
    columns: usize,
    depth: usize,
    /// The products that one systolic step adds.
    per_step: usize,
}

impl MatrixMultiply {
    pub fn plan(
        generation: Generation,
        instruction: &Instruction,
        shape: Systolic,
    ) -> Result<Self> {
        let [addend, right, left] = &instruction.src;
        let (left, right) = (
            Matrix::of(generation, left)?,
            Matrix::of(generation, right)?,
        );
        let columns = usize::from(instruction.exec_size);
        let known = |ty: Type| ty.bytes() <= 4 && ty != Type::BF8;
        if columns * 4 != generation.grf_bytes()
            || !instruction
                .src
                .iter()
                .chain([&instruction.dst])
                .all(|operand| known(operand.ty))
            || instruction.saturate
        {
            return Err(unsupported(
                "dpas of this width or these types, or with saturation",
            ));
        }
        Ok(Self {
            result: Matrix::of(generation, &instruction.dst)?,
            addend: (!addend.is_null())
                .then(|| Matrix::of(generation, addend))
                .transpose()?,
            left,
            right,
            rows: shape.repeat.into(),
            columns,
            depth: shape.depth.into(),
            per_step: (32 / left.element_bits().max(right.element_bits())).min(8),
        })
    }

    pub fn execute(&self, registers: &mut Registers) -> Result<()> {
        let Self {
            result,
            addend,
            left,
            right,
            rows,
            columns,
            depth,
            per_step,
        } = *self;
        let inner = depth * per_step;
        registers.check(result.end(rows * columns))?;
        registers.check(addend.map_or(0, |addend| addend.end(rows * columns)))?;
        registers.check(left.end(rows * inner).max(right.end(inner * columns)))?;

        let per_dword = 32 / right.element_bits();
        let format = Format::of(result.ty);
        let element = |index: usize| {
            let (row, column) = (index / columns, index % columns);
            let mut sum = addend.map_or(0.0, |addend| addend.element(registers, index));
            for k in 0..inner {
                let packed = (k / per_dword * columns + column) * per_dword + k % per_dword;
                sum += left.element(registers, row * inner + k) * right.element(registers, packed);
                if format.is_some() && (k + 1) % per_step == 0 {
                    sum = (sum as f32).into();
                }
            }
            format.map_or(sum as i64 as u64, |format| {
                format.encode(sum, Rounding::NearestEven)
            })
        };
        let bytes: Vec<u8> = (0..rows * columns)
            .flat_map(|index| {
                element(index)
                    .to_le_bytes()
                    .into_iter()
                    .take(result.ty.bytes())
            })
            .collect();
        registers.bytes[result.start..][..bytes.len()].copy_from_slice(&bytes);
        Ok(())
    }
}
