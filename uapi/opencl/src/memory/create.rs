//! Making buffers and sub-buffers.

use opencl_sys::*;
use tilewright_runtime::platform::{Cause, HostMemory, MemoryObject};

use super::{Kind, Memory, flags};
use crate::abi::{Handle, InArray, Out, Properties, RawHandle, UserData};
use crate::context::Context;
use crate::icd::{EntryPoints, dispatch};
use crate::status::{Failure, Result, create, require};

pub fn entry_points(all: &mut EntryPoints) {
    dispatch!(all: clCreateBuffer, clCreateBufferWithProperties, clCreateSubBuffer);
}

/// # Safety
///
/// `pointer` must be what `flags` ask for.
unsafe fn buffer(
    context: Handle<Context>,
    flags: cl_mem_flags,
    size: usize,
    pointer: *mut u8,
) -> Result<Memory> {
    let (context, flags) = (context.share()?, flags::of_buffer(flags)?);
    require!(
        pointer.is_null() == (flags & (CL_MEM_USE_HOST_PTR | CL_MEM_COPY_HOST_PTR) == 0),
        CL_INVALID_HOST_PTR,
        "a host pointer goes with CL_MEM_USE_HOST_PTR or CL_MEM_COPY_HOST_PTR, and they need one"
    );
    let host = match flags & CL_MEM_USE_HOST_PTR {
        0 => HostMemory::Own {
            contents: (!pointer.is_null()).then_some(pointer),
            has_shadow: flags & CL_MEM_ALLOC_HOST_PTR != 0,
        },
        _ => HostMemory::Use(pointer),
    };
    // SAFETY: the caller's promise.
    let object =
        unsafe { MemoryObject::new(&context.platform, size, flags::kernel_access(flags), host) };
    let object = object.map_err(|error| match error.cause() {
        Cause::OutOfBounds => Failure::from(error).with_code(CL_INVALID_BUFFER_SIZE),
        _ => error.into(),
    })?;
    let mut memory = Memory::new(context, Kind::Buffer(object), flags);
    if let HostMemory::Use(pointer) = host {
        memory.host_pointer = UserData::new(pointer.cast());
    }
    Ok(memory)
}

unsafe extern "C" fn clCreateBuffer(
    context: Handle<Context>,
    flags: cl_mem_flags,
    size: usize,
    pointer: *mut u8,
    code: Out<cl_int>,
) -> RawHandle<Memory> {
    // SAFETY: the caller vouches for the pointer.
    create(context, code, || unsafe {
        buffer(context, flags, size, pointer)
    })
}

unsafe extern "C" fn clCreateBufferWithProperties(
    context: Handle<Context>,
    properties: InArray<cl_mem_properties>,
    flags: cl_mem_flags,
    size: usize,
    pointer: *mut u8,
    code: Out<cl_int>,
) -> RawHandle<Memory> {
    // SAFETY: the caller ends its properties, and vouches for the pointer.
    create(context, code, || unsafe {
        context.get()?;
        Ok(Memory {
            properties: Properties::read(properties, &[], CL_INVALID_PROPERTY)?,
            ..buffer(context, flags, size, pointer)?
        })
    })
}

unsafe extern "C" fn clCreateSubBuffer(
    handle: Handle<Memory>,
    flags: cl_mem_flags,
    kind: cl_buffer_create_type,
    region: *const u8,
    code: Out<cl_int>,
) -> RawHandle<Memory> {
    create(handle, code, || {
        let parent = handle.share()?;
        let whole = parent.buffer()?;
        require!(
            parent.parent.is_none(),
            CL_INVALID_MEM_OBJECT,
            "a sub-buffer can have no sub-buffers"
        );
        let flags = flags::of_sub_buffer(flags, parent.flags)?;
        require!(
            kind == CL_BUFFER_CREATE_TYPE_REGION && !region.is_null(),
            CL_INVALID_VALUE,
            "a sub-buffer needs CL_BUFFER_CREATE_TYPE_REGION and a region"
        );
        // SAFETY: with that type, the caller passes a region.
        let cl_buffer_region { origin, size } =
            unsafe { region.cast::<cl_buffer_region>().read_unaligned() };
        require!(size > 0, CL_INVALID_BUFFER_SIZE, "the region is empty");
        let object = whole.sub_buffer(origin, size, flags::kernel_access(flags))?;
        require!(
            origin.is_multiple_of(MemoryObject::ALIGNMENT),
            CL_MISALIGNED_SUB_BUFFER_OFFSET,
            "a sub-buffer starts at a multiple of {} bytes, not at {origin}",
            MemoryObject::ALIGNMENT
        );
        let mut memory = Memory::new(parent.context.clone(), Kind::Buffer(object), flags);
        if flags & CL_MEM_USE_HOST_PTR != 0 {
            memory.host_pointer =
                UserData::new(parent.host_pointer.get().wrapping_byte_add(origin));
        }
        memory.parent = Some((parent, origin));
        Ok(memory)
    })
}
