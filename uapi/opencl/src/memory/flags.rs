//! The flags of buffers, maps and migrations.

use opencl_sys::*;
use tilewright_runtime::platform::Access;

use crate::status::{Result, fail, require};

/// What kernels may do. An object has at most one of these.
pub const KERNEL_ACCESS: cl_mem_flags = CL_MEM_READ_WRITE | CL_MEM_READ_ONLY | CL_MEM_WRITE_ONLY;
/// The same for the host.
const HOST_ACCESS: cl_mem_flags =
    CL_MEM_HOST_READ_ONLY | CL_MEM_HOST_WRITE_ONLY | CL_MEM_HOST_NO_ACCESS;
const HOST_POINTER: cl_mem_flags =
    CL_MEM_USE_HOST_PTR | CL_MEM_ALLOC_HOST_PTR | CL_MEM_COPY_HOST_PTR;

/// Refuses flags that are not `allowed`, or that exclude each other.
pub fn check(flags: cl_mem_flags, allowed: cl_mem_flags) -> Result {
    require!(
        flags & !allowed == 0,
        CL_INVALID_VALUE,
        "this call does not take the flags {:#x}",
        flags & !allowed
    );
    let groups = [
        KERNEL_ACCESS,
        HOST_ACCESS,
        CL_MEM_USE_HOST_PTR | CL_MEM_ALLOC_HOST_PTR,
        CL_MEM_USE_HOST_PTR | CL_MEM_COPY_HOST_PTR,
    ];
    for given in groups.map(|group| flags & group) {
        require!(
            given.count_ones() <= 1,
            CL_INVALID_VALUE,
            "the flags {given:#x} exclude each other"
        );
    }
    Ok(())
}

pub fn of_buffer(flags: cl_mem_flags) -> Result<cl_mem_flags> {
    check(flags, KERNEL_ACCESS | HOST_ACCESS | HOST_POINTER)?;
    Ok(if flags == 0 { CL_MEM_READ_WRITE } else { flags })
}

/// A sub-buffer may allow less than its buffer, and inherits what it does not say.
pub fn of_sub_buffer(flags: cl_mem_flags, parent: cl_mem_flags) -> Result<cl_mem_flags> {
    check(flags, KERNEL_ACCESS | HOST_ACCESS)?;
    let mut all = parent & HOST_POINTER;
    for group in [KERNEL_ACCESS, HOST_ACCESS] {
        let (own, inherited) = (flags & group, parent & group);
        require!(
            matches!(inherited, 0 | CL_MEM_READ_WRITE)
                || [0, inherited, CL_MEM_HOST_NO_ACCESS].contains(&own),
            CL_INVALID_VALUE,
            "a sub-buffer's flag {own:#x} allows what its buffer's {inherited:#x} does not"
        );
        all |= if own == 0 { inherited } else { own };
    }
    Ok(all)
}

/// A kernel that only writes a buffer may still leave some of it as it was.
pub fn kernel_access(flags: cl_mem_flags) -> Access {
    match flags & CL_MEM_READ_ONLY {
        0 => Access::ReadWrite,
        _ => Access::Read,
    }
}

pub fn check_host_reads(flags: cl_mem_flags) -> Result {
    require!(
        flags & (CL_MEM_HOST_WRITE_ONLY | CL_MEM_HOST_NO_ACCESS) == 0,
        CL_INVALID_OPERATION,
        "the buffer's flags do not let the host read it"
    );
    Ok(())
}

pub fn check_host_writes(flags: cl_mem_flags) -> Result {
    require!(
        flags & (CL_MEM_HOST_READ_ONLY | CL_MEM_HOST_NO_ACCESS) == 0,
        CL_INVALID_OPERATION,
        "the buffer's flags do not let the host write it"
    );
    Ok(())
}

/// With no flag the program has not said, so it may do anything.
pub fn of_map(flags: cl_map_flags) -> Result<Access> {
    match flags {
        CL_MAP_READ => Ok(Access::Read),
        CL_MAP_WRITE_INVALIDATE_REGION => Ok(Access::Overwrite),
        _ if flags & !(CL_MAP_READ | CL_MAP_WRITE) == 0 => Ok(Access::ReadWrite),
        _ => Err(fail(
            CL_INVALID_VALUE,
            format_args!("a map's flags {flags:#x} are unknown, or exclude each other"),
        )),
    }
}

/// What a migration needs of the contents. None if it is to the host, which moves nothing.
pub fn of_migration(flags: cl_mem_migration_flags) -> Result<Option<Access>> {
    require!(
        flags & !(CL_MIGRATE_MEM_OBJECT_HOST | CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED) == 0,
        CL_INVALID_VALUE,
        "a migration's flags {flags:#x} include unknown ones"
    );
    Ok(match flags {
        0 => Some(Access::Read),
        CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED => Some(Access::Overwrite),
        _ => None,
    })
}
