//! Programs: making them here, building them in `build`, and their queries in `info`.

mod build;
mod info;

use std::ffi::{CStr, c_char};

use opencl_sys::*;
use tilewright_runtime as rt;
use tilewright_runtime::platform::{self, Binary};

use crate::abi::{Handle, InArray, Out, OutArray, RawHandle, Shared, Text, object};
use crate::context::Context;
use crate::device::Device;
use crate::icd::{EntryPoints, dispatch, extensions};
use crate::status::{Failure, Listener, Result, call, create, fail, require, retain_and_release};

pub struct Program {
    pub platform: platform::Program,
    /// In the order of `platform`'s.
    pub devices: Vec<Shared<Device>>,
    pub context: Shared<Context>,
}

object!(Program, "cl_program", CL_INVALID_PROGRAM);

impl Listener for Program {
    fn hear(&self, why: &str) {
        self.context.hear(why);
    }
}

impl Program {
    /// A program for all devices of `context`.
    fn in_context(
        context: Shared<Context>,
        make: impl FnOnce(&rt::Context, Vec<rt::Device>) -> Result<platform::Program>,
    ) -> Result<Self> {
        let devices = context.devices.iter().map(|it| it.runtime.clone());
        Ok(Self {
            platform: make(context.platform.address_space(), devices.collect())?,
            devices: context.devices.clone(),
            context,
        })
    }
}

/// The place of `device` among `devices`.
fn position(devices: &[Shared<Device>], device: Handle<Device>) -> Result<usize> {
    let device = device.share()?;
    devices.iter().position(|it| *it == device).ok_or_else(|| {
        let why = format_args!("the program or its context is not for {}", device.runtime);
        fail(CL_INVALID_DEVICE, why)
    })
}

/// The `count` devices of `list`, which must be among `all`. With no list, `all`.
///
/// # Safety
///
/// Unless it is null, `list` must have `count` items.
unsafe fn select(
    all: &[Shared<Device>],
    count: cl_uint,
    list: InArray<Handle<Device>>,
) -> Result<Vec<Shared<Device>>> {
    require!(
        list.is_null() == (count == 0),
        CL_INVALID_VALUE,
        "the list of devices and its length, {count}, disagree"
    );
    if list.is_null() {
        return Ok(all.to_vec());
    }
    // SAFETY: the caller's promise.
    let list = unsafe { list.get(count as usize) }?.iter();
    list.map(|&it| Ok(all[position(all, it)?].clone()))
        .collect()
}

pub fn entry_points(all: &mut EntryPoints) {
    dispatch!(all:
        clCreateProgramWithSource, clCreateProgramWithIL, clCreateProgramWithBinary,
        clCreateProgramWithBuiltInKernels, clRetainProgram, clReleaseProgram,
        clSetProgramSpecializationConstant,
    );
    extensions!(all: clCreateProgramWithILKHR: clCreateProgramWithILKHR_t = clCreateProgramWithIL);
    build::entry_points(all);
    info::entry_points(all);
}

retain_and_release!(Program, clRetainProgram, clReleaseProgram);

unsafe extern "C" fn clCreateProgramWithSource(
    context: Handle<Context>,
    count: cl_uint,
    strings: InArray<*const c_char>,
    lengths: InArray<usize>,
    code: Out<cl_int>,
) -> RawHandle<Program> {
    create(context, code, || {
        let (context, count) = (context.share()?, count as usize);
        require!(count > 0, CL_INVALID_VALUE, "the source has no strings");
        // SAFETY: the caller passes `count` strings, and as many lengths or none.
        let (strings, lengths) = unsafe { (strings.get(count)?, lengths.get(count).ok()) };
        let mut text = Vec::new();
        for (index, &string) in strings.iter().enumerate() {
            require!(
                !string.is_null(),
                CL_INVALID_VALUE,
                "string {index} of the source is null"
            );
            let bytes = match lengths.map_or(0, |lengths| lengths[index]) {
                // SAFETY: a string with no length ends with a zero.
                0 => unsafe { CStr::from_ptr(string) }.to_bytes(),
                // SAFETY: the caller vouches for the length.
                length => unsafe { std::slice::from_raw_parts(string.cast(), length) },
            };
            // Programs often give the size of the array that holds the string.
            text.extend(bytes.iter().take_while(|&&byte| byte != 0));
        }
        Program::in_context(context, |space, devices| {
            Ok(platform::Program::from_source(space, devices, text))
        })
    })
}

unsafe extern "C" fn clCreateProgramWithIL(
    context: Handle<Context>,
    file: InArray<u8>,
    length: usize,
    code: Out<cl_int>,
) -> RawHandle<Program> {
    create(context, code, || {
        Program::in_context(context.share()?, |space, devices| {
            // SAFETY: the caller vouches for the length.
            let file = unsafe { file.get(length) }?;
            platform::Program::from_spirv(space, devices, file)
                .map_err(|error| fail(CL_INVALID_VALUE, error))
        })
    })
}

unsafe extern "C" fn clCreateProgramWithBinary(
    context: Handle<Context>,
    count: cl_uint,
    devices: InArray<Handle<Device>>,
    lengths: InArray<usize>,
    files: InArray<*const u8>,
    statuses: OutArray<cl_int>,
    code: Out<cl_int>,
) -> RawHandle<Program> {
    create(context, code, || {
        let context = context.share()?;
        // SAFETY: each of the caller's arrays has `count` items.
        let (devices, lengths, files) = unsafe {
            (
                select(&context.devices, count, devices.required()?)?,
                lengths.get(count as usize)?,
                files.get(count as usize)?,
            )
        };
        let read = |index: usize| {
            require!(
                lengths[index] > 0 && !files[index].is_null(),
                CL_INVALID_VALUE,
                "binary {index} is null or empty"
            );
            // SAFETY: the caller vouches for the length.
            let file = unsafe { std::slice::from_raw_parts(files[index], lengths[index]) };
            Ok(Binary::read(&devices[index].runtime, file)?)
        };
        let results: Vec<Result<_>> = (0..devices.len()).map(read).collect();
        for (index, result) in results.iter().enumerate() {
            let status = result.as_ref().map_or_else(Failure::code, |_| CL_SUCCESS);
            // SAFETY: the caller passes room for `count` statuses, or none.
            unsafe { statuses.item(index) }.set_if_wanted(status);
        }
        let (mut distinct, mut binaries) = (Vec::new(), Vec::new());
        for (device, result) in devices.into_iter().zip(results) {
            let binary = result?;
            if !distinct.contains(&device) {
                binaries.push((device.runtime.clone(), binary));
                distinct.push(device);
            }
        }
        Ok(Program {
            platform: platform::Program::from_binaries(context.platform.address_space(), binaries),
            devices: distinct,
            context,
        })
    })
}

unsafe extern "C" fn clCreateProgramWithBuiltInKernels(
    context: Handle<Context>,
    count: cl_uint,
    devices: InArray<Handle<Device>>,
    names: Text,
    code: Out<cl_int>,
) -> RawHandle<Program> {
    create(context, code, || {
        // SAFETY: the caller passes `count` devices.
        unsafe { select(&context.get()?.devices, count, devices.required()?) }?;
        let why = format_args!("no device has built-in kernels such as {:?}", names.get()?);
        Err(fail(CL_INVALID_VALUE, why))
    })
}

unsafe extern "C" fn clSetProgramSpecializationConstant(
    program: Handle<Program>,
    id: cl_uint,
    size: usize,
    value: InArray<u8>,
) -> cl_int {
    call(program, || {
        let mut module = (program.get()?.platform.specialised())
            .ok_or_else(|| fail(CL_INVALID_PROGRAM, "the program was not made from SPIR-V"))?;
        let expected = module.constant_size(id).ok_or_else(|| {
            let why = format_args!("the module has no specialisation constant {id}");
            fail(CL_INVALID_SPEC_ID, why)
        })?;
        require!(
            size == expected,
            CL_INVALID_VALUE,
            "specialisation constant {id} takes {expected} bytes, not {size}"
        );
        // SAFETY: the caller vouches for the size.
        Ok(module.set_constant(id, unsafe { value.get(size) }?)?)
    })
}
