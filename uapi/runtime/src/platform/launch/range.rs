//! A range of work-items, and the groups that cover it.

use crate::platform::error::{Cause, Error, Result, require};
use crate::{ErrorKind, Kernel};

const BAD_GROUP: Cause = Cause::Runtime(ErrorKind::InvalidGroupSize);
/// The compiler's payload has 32 bits for each size and offset.
const MOST: usize = u32::MAX as usize;

/// The work-items of a launch. Beyond its dimensions, sizes are one and offsets zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NdRange {
    /// What `get_work_dim` gives: 1 to 3.
    pub dimensions: u8,
    /// The first global ID.
    pub offset: [usize; 3],
    /// The work-items along each axis. A launch with none only waits and signals.
    pub global: [usize; 3],
    /// Those of a group, or none for the [default](Self::default_group_size).
    pub local: Option<[usize; 3]>,
}

impl NdRange {
    /// One work-item.
    pub const TASK: Self = Self {
        dimensions: 1,
        offset: [0; 3],
        global: [1; 3],
        local: Some([1; 3]),
    };

    /// The size that `kernel` requires, or else one that divides the range. That holds even where
    /// groups may be non-uniform, since a binary does not tell whether its source expects those.
    #[inline]
    pub fn default_group_size(&self, kernel: &Kernel) -> Result<[u32; 3]> {
        Ok(kernel.suggest_group_size(self.narrowed()?.1))
    }

    /// Its offset and its size.
    #[inline(always)]
    fn narrowed(&self) -> Result<([u32; 3], [u32; 3])> {
        let bits = |[x, y, z]: [usize; 3]| x | y | z;
        // Two numbers this small cannot add up to too much.
        if bits(self.offset) | bits(self.global) > MOST / 2 {
            check_large(self.offset, self.global)?;
        }
        Ok((narrow(self.offset), narrow(self.global)))
    }

    /// Sets all of `kernel` that follows from the range, and gives the groups along each axis. An
    /// error changes nothing.
    #[inline(always)]
    pub(super) fn apply(&self, kernel: &mut Kernel, allows_non_uniform: bool) -> Result<[u32; 3]> {
        let (offset, global) = self.narrowed()?;
        let size = match self.local {
            None => kernel.suggest_group_size(global),
            Some([x, y, z]) if x | y | z <= MOST && x != 0 && y != 0 && z != 0 => narrow([x, y, z]),
            Some(local) => return Err(wrong_group(kernel, local)),
        };
        let mut groups: [u32; 3] = std::array::from_fn(|axis| global[axis] / size[axis]);
        let remainder: [u32; 3] = std::array::from_fn(|axis| global[axis] % size[axis]);
        let is_uniform = remainder[0] | remainder[1] | remainder[2] == 0;
        if !is_uniform {
            check_non_uniform(kernel, allows_non_uniform, global, size)?;
            groups = std::array::from_fn(|axis| global[axis].div_ceil(size[axis]));
        }
        if kernel.set_group_size(size).is_err() {
            return Err(wrong_group(kernel, size.map(|side| side as usize)));
        }
        let state = &mut kernel.state;
        if !is_uniform || !state.is_uniform() {
            state.set_remainder(remainder);
        }
        if offset != state.global_offset {
            state.set_global_offset(offset);
        }
        state.dimensions = [self.dimensions; 3];
        Ok(groups)
    }
}

#[inline(always)]
fn narrow([x, y, z]: [usize; 3]) -> [u32; 3] {
    [x as u32, y as u32, z as u32]
}

#[cold]
fn check_large(offset: [usize; 3], global: [usize; 3]) -> Result<()> {
    require!(
        global.iter().all(|&items| items <= MOST),
        Cause::GlobalSize,
        "a launch has at most {MOST} work-items along an axis, not {global:?}; use several axes"
    );
    require!(
        (0..3).all(|axis| offset[axis] <= MOST - global[axis].saturating_sub(1)),
        Cause::GlobalOffset,
        "global IDs end at {MOST}, and {global:?} of them from {offset:?} on go further"
    );
    Ok(())
}

#[cold]
fn check_non_uniform(
    kernel: &Kernel,
    is_allowed: bool,
    global: [u32; 3],
    size: [u32; 3],
) -> Result<()> {
    kernel.state.check_group_size(size)?;
    require!(
        is_allowed,
        BAD_GROUP,
        "groups of {size:?} do not divide {global:?} work-items; for that, build kernel `{}` with \
         -cl-std=CL3.0 and without -cl-uniform-work-group-size",
        kernel.name()
    );
    Ok(kernel.state.check_allows_remainder()?)
}

/// Why `kernel` cannot have groups of this size.
#[cold]
fn wrong_group(kernel: &Kernel, size: [usize; 3]) -> Error {
    let clamped = size.map(|side| side.try_into().unwrap_or(u32::MAX));
    let error = (kernel.state.check_group_size(clamped)).expect_err("the size is not legal");
    error.into()
}
