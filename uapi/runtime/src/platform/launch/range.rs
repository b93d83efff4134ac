//! A range of work-items, and the groups that cover it.

use crate::platform::error::{Cause, Result, require};
use crate::{ErrorKind, Kernel};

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
    /// The size that `kernel` requires, or else one that divides the range. That holds even where
    /// groups may be non-uniform, since a binary does not tell whether its source expects those.
    pub fn default_group_size(&self, kernel: &Kernel) -> Result<[u32; 3]> {
        self.check_size()?;
        Ok(kernel.suggest_group_size(narrow(self.global)))
    }

    /// The one that was [applied](Self::apply) to `kernel`, and gave `groups`.
    pub(super) fn of(kernel: &Kernel, groups: [u32; 3]) -> Self {
        Self {
            dimensions: kernel.state.dimensions[0],
            offset: kernel.global_offset().map(|it| it as usize),
            global: kernel.state.global_size(groups).map(|it| it as usize),
            local: Some(kernel.group_size().map(|it| it as usize)),
        }
    }

    /// Sets all of `kernel` that follows from the range, and gives the groups along each axis. An
    /// error changes nothing.
    #[inline(always)]
    pub(super) fn apply(self, kernel: &mut Kernel, allows_non_uniform: bool) -> Result<[u32; 3]> {
        let groups = match self.apply_if_usual(kernel) {
            Some(groups) => groups,
            None => self.apply_any(kernel, allows_non_uniform)?,
        };
        if !self.has_offset_of(kernel) {
            kernel.set_global_offset(narrow(self.offset));
        }
        Ok(groups)
    }

    #[inline(always)]
    pub(super) fn has_offset_of(self, kernel: &Kernel) -> bool {
        let ([x, y, z], old) = (self.offset, &kernel.state.global_offset);
        x == old[0] as usize && y == old[1] as usize && z == old[2] as usize
    }

    /// [`Self::apply`] without the offset: for uniform groups that keep the payload's layout, and
    /// numbers so small that no two add up to too much.
    #[inline(always)]
    pub(super) fn apply_if_usual(self, kernel: &mut Kernel) -> Option<[u32; 3]> {
        if bits(self.offset) | bits(self.global) > MOST / 2 {
            return None;
        }
        let global = narrow(self.global);
        let size = match self.local {
            Some(local) if bits(local) > MOST => return None,
            Some(local) => narrow(local),
            None => kernel.suggest_group_size(global),
        };
        let groups = [
            divide_evenly(global[0], size[0])?,
            divide_evenly(global[1], size[1])?,
            divide_evenly(global[2], size[2])?,
        ];
        if !(kernel.state.is_uniform() && kernel.state.try_resize(size)) {
            return None;
        }
        kernel.state.dimensions = [self.dimensions; 3];
        Some(groups)
    }

    #[inline(never)]
    fn apply_any(&self, kernel: &mut Kernel, allows_non_uniform: bool) -> Result<[u32; 3]> {
        self.check_size()?;
        let global = narrow(self.global);
        let size = match self.local {
            Some(local) => local.map(|side| side.try_into().unwrap_or(u32::MAX)),
            None => kernel.suggest_group_size(global),
        };
        kernel.state.check_group_size(size)?;
        let remainder = std::array::from_fn(|axis| global[axis] % size[axis]);
        if remainder != [0; 3] {
            require!(
                allows_non_uniform,
                Cause::Runtime(ErrorKind::InvalidGroupSize),
                "groups of {size:?} do not divide {global:?} work-items; for that, build kernel \
                 `{}` with -cl-std=CL3.0 and without -cl-uniform-work-group-size",
                kernel.name()
            );
            kernel.state.check_allows_remainder()?;
        }
        kernel.set_group_size(size)?;
        kernel.state.set_remainder(remainder);
        kernel.state.dimensions = [self.dimensions; 3];
        Ok(std::array::from_fn(|axis| {
            global[axis].div_ceil(size[axis])
        }))
    }

    fn check_size(&self) -> Result<()> {
        let Self { offset, global, .. } = self;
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
}

#[inline(always)]
fn bits([x, y, z]: [usize; 3]) -> usize {
    x | y | z
}

#[inline(always)]
fn divide_evenly(items: u32, size: u32) -> Option<u32> {
    match items.checked_rem(size) {
        Some(0) => Some(items / size),
        _ => None,
    }
}

#[inline(always)]
fn narrow([x, y, z]: [usize; 3]) -> [u32; 3] {
    [x as u32, y as u32, z as u32]
}
