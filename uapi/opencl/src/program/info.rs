//! Queries of a program, and of its build for one device.

use opencl_sys::*;
use tilewright_runtime::Module;
use tilewright_runtime::platform::{Binary, BinaryKind, Build, BuildStatus};

use super::{Program, position};
use crate::abi::{Handle, Out, OutArray, Shared};
use crate::device::Device;
use crate::icd::{EntryPoints, dispatch};
use crate::info::Answer;
use crate::status::{Result, call, fail, require};

pub fn entry_points(all: &mut EntryPoints) {
    dispatch!(all: clGetProgramInfo, clGetProgramBuildInfo);
}

/// The module of the first device that has an executable.
fn first_module(program: &Program) -> Result<Module> {
    let mut builds = program.platform.builds().into_iter();
    let executable = builds.find_map(|build| build.executable).ok_or_else(|| {
        let why = "the program has not been built as an executable for any device";
        fail(CL_INVALID_PROGRAM_EXECUTABLE, why)
    })?;
    Ok(executable.module)
}

fn file(build: &Build) -> &[u8] {
    build.binary.as_ref().map_or(&[], Binary::file)
}

unsafe extern "C" fn clGetProgramInfo(
    handle: Handle<Program>,
    name: cl_program_info,
    room: usize,
    value: OutArray<u8>,
    size: Out<usize>,
) -> cl_int {
    call(handle, || {
        let program = handle.get()?;
        let (platform, devices) = (&program.platform, &program.devices);
        if name == CL_PROGRAM_BINARIES {
            // SAFETY: the caller passes a pointer for each device, with the room that it has asked.
            return unsafe { copy_binaries(&platform.builds(), room, value, size) };
        }
        // SAFETY: the caller vouches for the room.
        let answer = unsafe { Answer::new(room, value, size) };
        match name {
            CL_PROGRAM_REFERENCE_COUNT => answer.value(handle.reference_count()?),
            CL_PROGRAM_CONTEXT => answer.value(program.context.handle()),
            CL_PROGRAM_NUM_DEVICES => answer.value(devices.len() as cl_uint),
            CL_PROGRAM_DEVICES => answer.array(&Vec::from_iter(devices.iter().map(Shared::handle))),
            CL_PROGRAM_SOURCE => {
                answer.array(&[platform.source().unwrap_or_default(), &[0]].concat())
            }
            CL_PROGRAM_IL => answer.array(platform.spirv().unwrap_or_default()),
            CL_PROGRAM_BINARY_SIZES => {
                let builds = platform.builds();
                answer.array(&Vec::from_iter(builds.iter().map(|it| file(it).len())))
            }
            CL_PROGRAM_NUM_KERNELS => answer.value(first_module(program)?.kernel_names().len()),
            CL_PROGRAM_KERNEL_NAMES => {
                answer.text(&Vec::from_iter(first_module(program)?.kernel_names()).join(";"))
            }
            CL_PROGRAM_SCOPE_GLOBAL_CTORS_PRESENT | CL_PROGRAM_SCOPE_GLOBAL_DTORS_PRESENT => {
                first_module(program).and_then(|_| answer.boolean(false))
            }
            _ => answer.unknown(name),
        }
    })
}

/// Unlike any other query, this one reads its room: there lie pointers, which may be null.
///
/// # Safety
///
/// Unless it is null, `value` must have `room` bytes, and each pointer in it that is not null must
/// lead to room for its device's binary.
unsafe fn copy_binaries(
    builds: &[Build],
    room: usize,
    value: OutArray<u8>,
    size: Out<usize>,
) -> Result {
    let bytes = builds.len() * size_of::<*mut u8>();
    // SAFETY: no item but the first is asked for.
    if let Some(pointers) = unsafe { value.item(0) }.optional() {
        require!(
            bytes <= room,
            CL_INVALID_VALUE,
            "the devices need {bytes} bytes of pointers, and there are {room}"
        );
        for (index, file) in builds.iter().map(file).enumerate() {
            // SAFETY: the pointer lies within the room, and leads to room for the file.
            unsafe {
                let to = (pointers.as_ptr().cast::<*mut u8>().add(index)).read_unaligned();
                if !to.is_null() {
                    to.copy_from_nonoverlapping(file.as_ptr(), file.len());
                }
            }
        }
    }
    size.set_if_wanted(bytes);
    Ok(())
}

unsafe extern "C" fn clGetProgramBuildInfo(
    handle: Handle<Program>,
    device: Handle<Device>,
    name: cl_program_build_info,
    room: usize,
    value: OutArray<u8>,
    size: Out<usize>,
) -> cl_int {
    call(handle, || {
        // SAFETY: the caller vouches for the room.
        let (program, answer) = (handle.get()?, unsafe { Answer::new(room, value, size) });
        let build = (program.platform).build_in_force(position(&program.devices, device)?);
        match name {
            CL_PROGRAM_BUILD_STATUS => answer.value::<cl_build_status>(match build.status {
                BuildStatus::NotStarted => CL_BUILD_NONE,
                BuildStatus::InProgress => CL_BUILD_IN_PROGRESS,
                BuildStatus::Failed => CL_BUILD_ERROR,
                BuildStatus::Succeeded => CL_BUILD_SUCCESS,
            }),
            CL_PROGRAM_BUILD_OPTIONS => answer.text(&build.options),
            CL_PROGRAM_BUILD_LOG => answer.text(&build.log),
            CL_PROGRAM_BINARY_TYPE => {
                let kind = build.binary.as_ref().map(Binary::kind);
                answer.value::<cl_program_binary_type>(match kind {
                    None => CL_PROGRAM_BINARY_TYPE_NONE,
                    Some(BinaryKind::Object) => CL_PROGRAM_BINARY_TYPE_COMPILED_OBJECT,
                    Some(BinaryKind::Library) => CL_PROGRAM_BINARY_TYPE_LIBRARY,
                    Some(BinaryKind::Executable) => CL_PROGRAM_BINARY_TYPE_EXECUTABLE,
                })
            }
            CL_PROGRAM_BUILD_GLOBAL_VARIABLE_TOTAL_SIZE => {
                let bytes = (build.executable.as_ref()).map(|it| it.module.global_variable_bytes());
                answer.value(bytes.unwrap_or(0) as usize)
            }
            _ => answer.unknown(name),
        }
    })
}
