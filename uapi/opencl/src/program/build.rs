//! Building, compiling and linking. Each is finished, and its callback called, when its call returns.

use std::ffi::{c_char, c_void};

use opencl_sys::*;
use tilewright_runtime::platform::{self, BuildTarget, Cause};
use tilewright_runtime::{ErrorKind, Header};

use super::{Program, select};
use crate::abi::{Handle, InArray, Out, RawHandle, Shared, Text};
use crate::context::Context;
use crate::device::Device;
use crate::icd::{EntryPoints, dispatch};
use crate::platform::Platform;
use crate::status::{Failure, Result, call, fail, require};

type Notify = unsafe extern "C" fn(cl_program, *mut c_void);

struct Callback(Option<Notify>, *mut c_void);

impl Callback {
    fn new(notify: Option<Notify>, data: *mut c_void) -> Result<Self> {
        require!(
            notify.is_some() || data.is_null(),
            CL_INVALID_VALUE,
            "there is user data, but no callback"
        );
        Ok(Self(notify, data))
    }

    fn call(self, program: RawHandle<Program>) {
        if let Some(notify) = self.0 {
            // SAFETY: the program gave the function and its data for this.
            unsafe { notify(program.as_ptr(), self.1) }
        }
    }
}

/// The codes that differ between the three calls.
struct Codes {
    bad_options: cl_int,
    no_compiler: cl_int,
    failed: cl_int,
}

const BUILD: Codes = Codes {
    bad_options: CL_INVALID_BUILD_OPTIONS,
    no_compiler: CL_COMPILER_NOT_AVAILABLE,
    failed: CL_BUILD_PROGRAM_FAILURE,
};
const COMPILE: Codes = Codes {
    bad_options: CL_INVALID_COMPILER_OPTIONS,
    no_compiler: CL_COMPILER_NOT_AVAILABLE,
    failed: CL_COMPILE_PROGRAM_FAILURE,
};
const LINK: Codes = Codes {
    bad_options: CL_INVALID_LINKER_OPTIONS,
    no_compiler: CL_LINKER_NOT_AVAILABLE,
    failed: CL_LINK_PROGRAM_FAILURE,
};

impl Codes {
    fn failure(&self, error: platform::Error) -> Failure {
        match error.cause() {
            Cause::Runtime(ErrorKind::InvalidOption) => fail(self.bad_options, error),
            Cause::Runtime(ErrorKind::NoCompiler) => fail(self.no_compiler, error),
            Cause::Runtime(ErrorKind::BuildFailed) => fail(self.failed, error),
            Cause::Runtime(ErrorKind::OutOfDeviceMemory) => fail(CL_OUT_OF_RESOURCES, error),
            _ => error.into(),
        }
    }

    /// Ends a build or a compilation. The callback hears of one that has begun, however it went.
    fn finish(
        &self,
        program: &Shared<Program>,
        callback: Callback,
        outcome: platform::Result<platform::Result<()>>,
    ) -> Result {
        let outcome = outcome.map_err(|error| self.failure(error))?;
        callback.call(program.handle());
        outcome.map_err(|error| self.failure(error))
    }
}

fn targets(devices: &[Shared<Device>]) -> Vec<BuildTarget> {
    let target = |device: &Shared<Device>| BuildTarget {
        device: device.runtime.clone(),
        reported: device.reported_names(),
    };
    devices.iter().map(target).collect()
}

fn check_context(program: &Program, context: &Shared<Context>) -> Result {
    require!(
        program.context == *context,
        CL_INVALID_CONTEXT,
        "one of the programs belongs to another context"
    );
    Ok(())
}

pub fn entry_points(all: &mut EntryPoints) {
    dispatch!(all:
        clBuildProgram, clCompileProgram, clLinkProgram, clUnloadCompiler, clUnloadPlatformCompiler,
    );
}

unsafe extern "C" fn clBuildProgram(
    program: Handle<Program>,
    count: cl_uint,
    devices: InArray<Handle<Device>>,
    options: Text,
    notify: Option<Notify>,
    data: *mut c_void,
) -> cl_int {
    call(program, || {
        // The callback may release the program.
        let (program, callback) = (program.share()?, Callback::new(notify, data)?);
        // SAFETY: the caller passes `count` devices.
        let targets = targets(&unsafe { select(&program.devices, count, devices) }?);
        let options = options.optional().unwrap_or_default();
        let outcome = program.platform.build(&targets, &options);
        BUILD.finish(&program, callback, outcome)
    })
}

unsafe extern "C" fn clCompileProgram(
    program: Handle<Program>,
    count: cl_uint,
    devices: InArray<Handle<Device>>,
    options: Text,
    header_count: cl_uint,
    headers: InArray<Handle<Program>>,
    names: InArray<*const c_char>,
    notify: Option<Notify>,
    data: *mut c_void,
) -> cl_int {
    call(program, || {
        let (program, callback) = (program.share()?, Callback::new(notify, data)?);
        // SAFETY: the caller passes `count` devices.
        let targets = targets(&unsafe { select(&program.devices, count, devices) }?);
        let headers = match program.platform.spirv() {
            Some(_) => Vec::new(),
            // SAFETY: the caller passes that many headers and names.
            None => unsafe { embedded_headers(&program, header_count, headers, names) }?,
        };
        let options = options.optional().unwrap_or_default();
        let outcome = program.platform.compile(&targets, &options, &headers);
        COMPILE.finish(&program, callback, outcome)
    })
}

/// # Safety
///
/// Unless it is null, each array must have `count` items, and each name must be null or a C string.
unsafe fn embedded_headers<'call>(
    program: &Program,
    count: cl_uint,
    headers: InArray<'call, Handle<'call, Program>>,
    names: InArray<'call, *const c_char>,
) -> Result<Vec<Header<'call>>> {
    require!(
        [headers.is_null(), names.is_null()] == [count == 0; 2],
        CL_INVALID_VALUE,
        "the headers, their names and their number, {count}, disagree"
    );
    // SAFETY: the caller's promise.
    let (headers, names) = unsafe { (headers.get(count as usize)?, names.get(count as usize)?) };
    let header = |(header, &name): (&Handle<'call, Program>, _)| {
        // SAFETY: the caller's promise.
        let (header, name) = (
            header.get()?,
            unsafe { Text::new(name) }.get()?.into_owned(),
        );
        check_context(header, &program.context)?;
        let text = header.platform.source().ok_or_else(|| {
            let why = format_args!("the header {name:?} was not made from source");
            fail(CL_INVALID_OPERATION, why)
        })?;
        Ok(Header { name, text })
    };
    headers.iter().zip(names).map(header).collect()
}

/// A link that fails still gives a program, for its log.
unsafe extern "C" fn clLinkProgram(
    context: Handle<Context>,
    count: cl_uint,
    devices: InArray<Handle<Device>>,
    options: Text,
    input_count: cl_uint,
    inputs: InArray<Handle<Program>>,
    notify: Option<Notify>,
    data: *mut c_void,
    code: Out<cl_int>,
) -> RawHandle<Program> {
    let mut linked = RawHandle::NULL;
    code.set_if_wanted(call(context, || {
        let (context, callback) = (context.share()?, Callback::new(notify, data)?);
        let mut distinct = Vec::new();
        // SAFETY: the caller passes `count` devices.
        for device in unsafe { select(&context.devices, count, devices) }? {
            if !distinct.contains(&device) {
                distinct.push(device);
            }
        }
        require!(
            input_count > 0,
            CL_INVALID_VALUE,
            "there is nothing to link"
        );
        let input = |handle: &Handle<Program>| {
            let program = handle.share()?;
            check_context(&program, &context).map(|()| program)
        };
        // SAFETY: the caller passes that many programs.
        let inputs = unsafe { inputs.get(input_count as usize) }?.iter();
        let inputs = inputs.map(input).collect::<Result<Vec<_>>>()?;
        let (platform, outcome) = platform::Program::link(
            context.platform.address_space(),
            &targets(&distinct),
            &options.optional().unwrap_or_default(),
            &Vec::from_iter(inputs.iter().map(|it| &it.platform)),
        )
        .map_err(|error| LINK.failure(error))?;
        linked = RawHandle::new(Program {
            platform,
            devices: distinct,
            context,
        });
        callback.call(linked);
        outcome.map_err(|error| LINK.failure(error))
    }));
    linked
}

/// The compiler is a process of its own, so nothing of it is ever loaded.
extern "C" fn clUnloadCompiler() -> cl_int {
    CL_SUCCESS
}

extern "C" fn clUnloadPlatformCompiler(platform: Handle<Platform>) -> cl_int {
    call((), || platform.get().map(drop))
}
