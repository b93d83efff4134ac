//! The parameters that give a launch its work-items.

use opencl_sys::*;
use tilewright_runtime::platform::NdRange;

use crate::abi::InArray;
use crate::status::{Result, require};

/// A null `global` size means no work-items.
///
/// # Safety
///
/// Each array must be null, or have `dimensions` items.
#[inline(always)]
pub unsafe fn read(
    dimensions: cl_uint,
    offset: InArray<usize>,
    global: InArray<usize>,
    local: InArray<usize>,
) -> Result<NdRange> {
    require!(
        (1..=3).contains(&dimensions),
        CL_INVALID_WORK_DIMENSION,
        "a launch has one to three dimensions, not {dimensions}"
    );
    // SAFETY: the caller's promise.
    unsafe {
        Ok(NdRange {
            dimensions: dimensions as u8,
            offset: axes(dimensions, offset, 0).unwrap_or([0; 3]),
            global: axes(dimensions, global, 1).unwrap_or([0; 3]),
            local: axes(dimensions, local, 1),
        })
    }
}

/// The items of `array`, unless it is null, with `beyond` for the axes that it does not have.
///
/// # Safety
///
/// As for [`read`], with one to three `dimensions`.
#[inline(always)]
pub unsafe fn axes(
    dimensions: cl_uint,
    array: InArray<usize>,
    beyond: usize,
) -> Option<[usize; 3]> {
    // SAFETY: the caller's promise.
    let item = |axis| unsafe { array.as_ptr().add(axis).read() };
    match dimensions {
        _ if array.is_null() => None,
        1 => Some([item(0), beyond, beyond]),
        2 => Some([item(0), item(1), beyond]),
        _ => Some([item(0), item(1), item(2)]),
    }
}
