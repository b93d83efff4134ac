//! Kernels, and their launches.

pub mod argument;
pub mod exec_info;
mod info;
mod launch;
pub mod range;

use opencl_sys::*;
use tilewright_fork::sync::Mutex;
use tilewright_runtime::platform::{Attachment, Launch, NdRange, ProgramKernel};

use crate::abi::{Handle, Out, OutArray, RawHandle, Shared, Text, object};
use crate::context::Context;
use crate::icd::{EntryPoints, dispatch};
use crate::program::Program;
use crate::queue::Queue;
use crate::status::{Failure, Listener, Result, call, create, require, retain_and_release};

pub struct Kernel {
    /// A launch sets the range in it, and several threads may enqueue one kernel at once.
    pub runtime: Mutex<ProgramKernel>,
    program: Shared<Program>,
    /// Its program's.
    pub context: Shared<Context>,
}

object!(Kernel, "cl_kernel", CL_INVALID_KERNEL);

impl Listener for Kernel {
    fn hear(&self, why: &str) {
        self.context.hear(why);
    }
}

impl Kernel {
    fn new(program: Shared<Program>, runtime: ProgramKernel) -> Self {
        Self {
            runtime: Mutex::new(runtime),
            context: program.context.clone(),
            program,
        }
    }

    #[inline(always)]
    fn check_queue(&self, queue: &Queue) -> Result {
        require!(
            self.context == queue.context,
            CL_INVALID_CONTEXT,
            "the kernel belongs to another context than the queue"
        );
        Ok(())
    }

    /// A launch on `queue`'s device with its present arguments, which need not all be set.
    pub fn snapshot(&self, queue: &Queue, range: NdRange) -> Result<Launch> {
        self.check_queue(queue)?;
        Ok((self.runtime.lock()).snapshot(queue.runtime.device(), range)?)
    }
}

pub fn entry_points(all: &mut EntryPoints) {
    dispatch!(all:
        clCreateKernel, clCreateKernelsInProgram, clCloneKernel, clRetainKernel, clReleaseKernel,
    );
    argument::entry_points(all);
    exec_info::entry_points(all);
    info::entry_points(all);
    launch::entry_points(all);
}

retain_and_release!(Kernel, clRetainKernel, clReleaseKernel);

fn attach(program: &Program) -> Result<Attachment> {
    (program.platform.attach())
        .map_err(|it| Failure::from(it).with_code(CL_INVALID_PROGRAM_EXECUTABLE))
}

extern "C" fn clCreateKernel(
    program: Handle<Program>,
    name: Text,
    code: Out<cl_int>,
) -> RawHandle<Kernel> {
    create(program, code, || {
        let (program, name) = (program.share()?, name.get());
        let runtime = ProgramKernel::new(&attach(&program)?, &name?)?;
        Ok(Kernel::new(program, runtime))
    })
}

unsafe extern "C" fn clCreateKernelsInProgram(
    program: Handle<Program>,
    room: cl_uint,
    kernels: OutArray<RawHandle<Kernel>>,
    count: Out<cl_uint>,
) -> cl_int {
    call(program, || {
        let program = program.share()?;
        let all = ProgramKernel::all(&attach(&program)?)?;
        let total = all.len() as cl_uint;
        if !kernels.is_null() {
            require!(
                total <= room,
                CL_INVALID_VALUE,
                "the program has {total} kernels, and there is room for {room}"
            );
            let handle = |runtime| RawHandle::new(Kernel::new(program.clone(), runtime));
            // SAFETY: the caller passes room for so many.
            unsafe { kernels.write(&Vec::from_iter(all.into_iter().map(handle))) }?;
        }
        count.set_if_wanted(total);
        Ok(())
    })
}

extern "C" fn clCloneKernel(source: Handle<Kernel>, code: Out<cl_int>) -> RawHandle<Kernel> {
    create(source, code, || {
        let source = source.get()?;
        let runtime = source.runtime.lock().clone();
        Ok(Kernel::new(source.program.clone(), runtime))
    })
}
