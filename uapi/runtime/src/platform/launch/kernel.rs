//! One kernel of a program, with its arguments, for each device that the program is built for.

use smallvec::SmallVec;

use super::argument::ArgumentValue;
use super::range::NdRange;
use super::snapshot::{Launch, check_arguments};
use crate::platform::error::{Cause, Error, Result, require};
use crate::platform::{Attachment, CommandQueue, Completion, Request, WeakMemoryObject, misuse};
use crate::{Append, Device, ErrorKind, Kernel};

/// The kernel for one device.
#[derive(Clone)]
struct Instance {
    kernel: Kernel,
    device: Device,
    allows_non_uniform: bool,
}

/// A kernel of a [`Program`](crate::platform::Program). A clone has arguments of its own.
///
/// It does not keep its buffers alive. It passes their addresses, so a buffer's memory stays until
/// the launches before its release are done. A launch after the release is an error.
#[derive(Clone)]
pub struct ProgramKernel {
    first: Instance,
    others: Vec<Instance>,
    /// The buffer of each argument that has one.
    memory: Box<[Option<WeakMemoryObject>]>,
    /// Whether any of its buffers so far had no fixed address.
    may_migrate: bool,
    _attachment: Attachment,
}

impl ProgramKernel {
    /// With no argument set.
    pub fn new(attachment: &Attachment, name: &str) -> Result<Self> {
        let executables = attachment.executables();
        let kernels = executables.iter().map(|it| it.module.kernel(name));
        let kernels: SmallVec<[_; 1]> = kernels.collect();
        let is_missing = |it: &crate::Result<_>| {
            (it.as_ref()).is_err_and(|error| error.kind() == ErrorKind::UnknownName)
        };
        require!(
            kernels.iter().all(is_missing) || !kernels.iter().any(is_missing),
            Cause::KernelDefinition,
            "kernel `{name}` is built for only some of the program's devices"
        );
        let mut instances = kernels.into_iter().zip(executables).map(|(kernel, it)| {
            kernel.map(|kernel| Instance {
                kernel,
                device: it.module.device().clone(),
                allows_non_uniform: it.allows_non_uniform,
            })
        });
        let first = instances.next().expect("an attachment has an executable")?;
        let others = instances.collect::<crate::Result<Vec<_>>>()?;
        for other in &others {
            require!(
                signature(&other.kernel).eq(signature(&first.kernel)),
                Cause::KernelDefinition,
                "kernel `{name}` has other parameters on {} than on {}",
                other.device,
                first.device
            );
        }
        Ok(Self {
            memory: vec![None; first.kernel.arguments().len()].into(),
            first,
            others,
            may_migrate: false,
            _attachment: attachment.clone(),
        })
    }

    /// Those of a program's kernels that are the same for all its devices.
    pub fn all(attachment: &Attachment) -> Result<Vec<Self>> {
        let names = attachment.executables()[0].module.kernel_names();
        let kernels = names.map(|name| Self::new(attachment, name));
        let differs = |it: &Result<Self>| {
            (it.as_ref()).is_err_and(|error| error.cause() == Cause::KernelDefinition)
        };
        kernels.filter(|it| !differs(it)).collect()
    }

    /// The kernel for one of its devices, for what all have in common.
    #[inline]
    pub fn any(&self) -> &Kernel {
        &self.first.kernel
    }

    /// The kernel that `device` runs.
    pub fn on(&self, device: &Device) -> Result<&Kernel> {
        Ok(&self.instance(device)?.kernel)
    }

    /// A tile with none of its own runs that of its card.
    fn position(&self, device: &Device) -> Result<usize> {
        let of = |device: &Device| {
            let mut all = std::iter::once(&self.first).chain(&self.others);
            all.position(|it| it.device == *device)
        };
        (of(device).or_else(|| of(&device.root_device()?))).ok_or_else(|| {
            let name = self.any().name();
            Cause::NoExecutable.because(format_args!("kernel `{name}` is not built for {device}"))
        })
    }

    fn instance(&self, device: &Device) -> Result<&Instance> {
        let other = self.position(device)?.checked_sub(1);
        Ok(other.map_or(&self.first, |index| &self.others[index]))
    }

    /// Sets an argument for all its devices. An error changes nothing.
    #[inline(always)]
    pub fn set_argument(&mut self, index: usize, value: ArgumentValue<'_>) -> Result<()> {
        value.store(&mut self.first.kernel, index)?;
        if !self.others.is_empty() {
            self.set_in_others(index, value)?;
        }
        match value {
            ArgumentValue::Memory(object) => {
                self.may_migrate |= object.fixed_address().is_none();
                let known = &mut self.memory[index];
                if !known.as_ref().is_some_and(|it| it.is(object)) {
                    *known = Some(object.downgrade());
                }
            }
            ArgumentValue::Pointer(_) => self.memory[index] = None,
            _ => {}
        }
        Ok(())
    }

    #[inline(never)]
    fn set_in_others(&mut self, index: usize, value: ArgumentValue<'_>) -> Result<()> {
        (self.others.iter_mut()).try_for_each(|it| value.store(&mut it.kernel, index))
    }

    /// Says that it may write host memory that none of its arguments names.
    pub fn allow_indirect_host_access(&mut self) {
        for instance in std::iter::once(&mut self.first).chain(&mut self.others) {
            instance.kernel.state.allow_indirect_host_access();
        }
    }

    /// Checks that its arguments allow a launch on `device`.
    pub fn check(&self, device: &Device) -> Result<()> {
        check_arguments(self.on(device)?)?;
        self.check_buffers()
    }

    #[inline(always)]
    fn check_buffers(&self) -> Result<()> {
        let is_gone = |it: &Option<WeakMemoryObject>| it.as_ref().is_some_and(|it| !it.is_alive());
        (self.memory.iter().position(is_gone)).map_or(Ok(()), |index| Err(self.released(index)))
    }

    #[cold]
    fn released(&self, index: usize) -> Error {
        let complaint = format_args!("is a buffer that has been released");
        misuse(self.any(), index, complaint)
    }

    /// A launch with its present arguments, which need not all be [set](Launch::check).
    pub fn snapshot(&self, device: &Device, range: NdRange) -> Result<Launch> {
        let instance = self.instance(device)?;
        let retain = |(index, known): (usize, &Option<WeakMemoryObject>)| {
            let object = known.as_ref().map(WeakMemoryObject::upgrade);
            (object.map(|it| it.ok_or_else(|| self.released(index)))).transpose()
        };
        let memory = self.memory.iter().enumerate().map(retain);
        Launch::new(
            instance.kernel.clone(),
            instance.allows_non_uniform,
            memory.collect::<Result<_>>()?,
            device,
            range,
        )
    }

    /// Enqueues a launch with its present arguments. Only one that is held, or whose buffers may
    /// migrate, takes a [snapshot](Self::snapshot).
    ///
    /// # Safety
    ///
    /// As for [`Append::launch`].
    #[inline(always)]
    pub unsafe fn enqueue(
        &mut self,
        queue: &CommandQueue,
        request: Request<'_>,
        range: &NdRange,
    ) -> Result<Option<Completion>> {
        if !self.may_migrate {
            self.check_buffers()?;
            let instance = match self.first.device == *queue.device() {
                true => &mut self.first,
                false => self.other_instance(queue.device())?,
            };
            let groups = range.apply(&mut instance.kernel, instance.allows_non_uniform)?;
            let kernel = &instance.kernel;
            let submitted = queue.try_submit(
                request,
                #[inline(always)]
                |list, order| {
                    // SAFETY: the caller's promise.
                    let launched = unsafe { list.launch_inline(kernel, &groups, order) };
                    launched.map_err(|error| explain(kernel, error))
                },
            );
            if let Some(result) = submitted {
                return result;
            }
        }
        // SAFETY: the caller's promise.
        unsafe { self.enqueue_snapshot(queue, request, *range) }
    }

    #[inline(never)]
    fn other_instance(&mut self, device: &Device) -> Result<&mut Instance> {
        let other = self.position(device)?.checked_sub(1);
        Ok(other.map_or(&mut self.first, |index| &mut self.others[index]))
    }

    /// # Safety
    ///
    /// As for [`Append::launch`].
    #[cold]
    unsafe fn enqueue_snapshot(
        &self,
        queue: &CommandQueue,
        request: Request<'_>,
        range: NdRange,
    ) -> Result<Option<Completion>> {
        let launch = self.snapshot(queue.device(), range)?;
        launch.check()?;
        launch.kernel().state.check_has_no_pipe()?;
        // SAFETY: the caller's promise.
        queue.enqueue_kernels(request, move |list, order| unsafe {
            launch.run(list, order)
        })
    }
}

fn signature(kernel: &Kernel) -> impl Iterator<Item = impl PartialEq> {
    (kernel.arguments().iter()).map(|it| (it.kind(), it.size(), it.type_name()))
}

#[cold]
fn explain(kernel: &Kernel, error: crate::Error) -> Error {
    check_arguments(kernel)
        .err()
        .unwrap_or_else(|| error.into())
}
