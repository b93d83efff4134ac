//! One kernel of a program, with its arguments, for each device that the program is built for.

use smallvec::SmallVec;

use super::argument::ArgumentValue;
use super::range::NdRange;
use super::snapshot::{Launch, check_arguments};
use crate::platform::error::{Cause, Error, Result, require};
use crate::platform::{
    Attachment, CommandQueue, Completion, MemoryObject, Request, WeakMemoryObject, misuse,
};
use crate::{Append, Device, ErrorKind, Kernel};

/// The kernel for one device.
#[derive(Clone)]
struct Instance {
    kernel: Kernel,
    device: Device,
    allows_non_uniform: bool,
}

/// What an argument was last set to, as far as its next value or a launch must know.
#[derive(Clone, Copy)]
enum Binding {
    Memory(WeakMemoryObject),
    Pointer,
    Bytes,
    Other,
}

/// A kernel of a [`Program`](crate::platform::Program). A clone has arguments of its own.
///
/// It does not keep its buffers alive. It passes their addresses, so a buffer's memory stays until
/// the launches before its release are done. A launch after the release is an error.
#[derive(Clone)]
pub struct ProgramKernel {
    /// The one that was used last, and the device that it was used for.
    current: Instance,
    used_for: Device,
    others: Vec<Instance>,
    bindings: Box<[Binding]>,
    /// The groups of the range that was set last.
    groups: [u32; 3],
    /// The count of [releases](WeakMemoryObject::releases) when all its buffers were alive.
    checked_at: u64,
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
            bindings: vec![Binding::Other; first.kernel.arguments().len()].into(),
            used_for: first.device.clone(),
            current: first,
            others,
            groups: [0; 3],
            checked_at: 0,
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
        &self.current.kernel
    }

    /// The kernel that `device` runs.
    pub fn on(&self, device: &Device) -> Result<&Kernel> {
        Ok(&self.instance(device)?.kernel)
    }

    /// A tile with none of its own runs that of its card.
    fn position(&self, device: &Device) -> Result<usize> {
        let of = |device: &Device| {
            let mut all = std::iter::once(&self.current).chain(&self.others);
            all.position(|it| it.device == *device)
        };
        (of(device).or_else(|| of(&device.root_device()?))).ok_or_else(|| {
            let name = self.any().name();
            Cause::NoExecutable.because(format_args!("kernel `{name}` is not built for {device}"))
        })
    }

    fn instance(&self, device: &Device) -> Result<&Instance> {
        let other = self.position(device)?.checked_sub(1);
        Ok(other.map_or(&self.current, |index| &self.others[index]))
    }

    /// Sets an argument for all its devices. An error changes nothing.
    pub fn set_argument(&mut self, index: usize, value: ArgumentValue<'_>) -> Result<()> {
        for instance in std::iter::once(&mut self.current).chain(&mut self.others) {
            value.store(&mut instance.kernel, index)?;
        }
        self.bindings[index] = match value {
            ArgumentValue::Memory(object) => {
                self.may_migrate |= object.fixed_address().is_none();
                Binding::Memory(object.downgrade())
            }
            ArgumentValue::Pointer(_) => Binding::Pointer,
            ArgumentValue::Bytes(_) => Binding::Bytes,
            _ => Binding::Other,
        };
        Ok(())
    }

    /// Whether an argument is set to a buffer.
    #[inline(always)]
    pub fn has_memory(&self, index: usize) -> bool {
        matches!(self.bindings.get(index), Some(Binding::Memory(_)))
    }

    /// [`Self::set_argument`], if the argument has a buffer and that only stores the new address.
    /// Returns whether it is so.
    #[inline(always)]
    pub fn store_memory(&mut self, index: usize, object: &MemoryObject) -> bool {
        if let Some(Binding::Memory(known)) = self.bindings.get_mut(index)
            && self.others.is_empty()
            && let Some(address) = object.fixed_address()
            && self.current.kernel.state.store_pointer(index, address)
        {
            *known = object.downgrade();
            return true;
        }
        false
    }

    /// The same for a value of four or eight bytes.
    ///
    /// # Safety
    ///
    /// `value` must point at `size` bytes.
    #[inline(always)]
    pub unsafe fn store_bytes(&mut self, index: usize, size: usize, value: *const u8) -> bool {
        self.others.is_empty()
            && matches!(self.bindings.get(index), Some(Binding::Bytes))
            // SAFETY: the caller's promise.
            && unsafe { self.current.kernel.state.store_word(index, size, value) }
    }

    /// The same for a pointer.
    #[inline(always)]
    pub fn store_pointer(&mut self, index: usize, pointer: *const u8) -> bool {
        self.others.is_empty()
            && matches!(self.bindings.get(index), Some(Binding::Pointer))
            && self.current.kernel.state.store_pointer(index, pointer)
    }

    /// Says that it may write host memory that none of its arguments names.
    pub fn allow_indirect_host_access(&mut self) {
        for instance in std::iter::once(&mut self.current).chain(&mut self.others) {
            instance.kernel.state.allow_indirect_host_access();
        }
    }

    /// Checks that its arguments allow a launch on `device`.
    pub fn check(&self, device: &Device) -> Result<()> {
        check_arguments(self.on(device)?)?;
        self.check_buffers()
    }

    fn check_buffers(&self) -> Result<()> {
        let is_gone = |it: &Binding| matches!(it, Binding::Memory(it) if !it.is_alive());
        (self.bindings.iter().position(is_gone)).map_or(Ok(()), |index| Err(self.released(index)))
    }

    #[cold]
    fn released(&self, index: usize) -> Error {
        let complaint = format_args!("is a buffer that has been released");
        misuse(self.any(), index, complaint)
    }

    /// A launch with its present arguments, which need not all be [set](Launch::check).
    pub fn snapshot(&self, device: &Device, range: NdRange) -> Result<Launch> {
        let instance = self.instance(device)?;
        let retain = |(index, binding): (usize, &Binding)| match binding {
            Binding::Memory(it) => it.upgrade().map(Some).ok_or_else(|| self.released(index)),
            _ => Ok(None),
        };
        let memory = self.bindings.iter().enumerate().map(retain);
        Launch::new(
            instance.kernel.clone(),
            instance.allows_non_uniform,
            memory.collect::<Result<_>>()?,
            device,
            range,
        )
    }

    /// Sets the work-items of the next [launch](Self::enqueue), which is on `device`.
    #[inline(always)]
    pub fn set_range(&mut self, device: &Device, range: NdRange) -> Result<()> {
        if self.used_for != *device {
            self.use_for(device)?;
        }
        let current = &mut self.current;
        self.groups = range.apply(&mut current.kernel, current.allows_non_uniform)?;
        Ok(())
    }

    /// [`Self::set_range`], if little more than the grid differs from the last launch. Returns
    /// whether it is so.
    #[inline(always)]
    pub fn store_range(&mut self, device: &Device, range: NdRange) -> bool {
        if self.used_for == *device
            && range.has_offset_of(&self.current.kernel)
            && let Some(groups) = range.apply_if_usual(&mut self.current.kernel)
        {
            self.groups = groups;
            return true;
        }
        false
    }

    #[cold]
    fn use_for(&mut self, device: &Device) -> Result<()> {
        if let Some(index) = self.position(device)?.checked_sub(1) {
            std::mem::swap(&mut self.current, &mut self.others[index]);
        }
        self.used_for = device.clone();
        Ok(())
    }

    /// Enqueues a launch with its present arguments, and the range that was just set for the queue's
    /// device. Only one that is held, or whose buffers may migrate, takes a snapshot.
    ///
    /// # Safety
    ///
    /// As for [`Append::launch`].
    #[inline(always)]
    pub unsafe fn enqueue(
        &mut self,
        queue: &CommandQueue,
        request: Request<'_>,
    ) -> Result<Option<Completion>> {
        if self.checked_at != WeakMemoryObject::releases() {
            self.check_buffers_again()?;
        }
        if !self.may_migrate {
            let (kernel, groups) = (&self.current.kernel, &self.groups);
            let submitted = queue.try_submit(
                request,
                #[inline(always)]
                |list, order| {
                    // SAFETY: the caller's promise.
                    let launched = unsafe { list.launch_inline(kernel, groups, order) };
                    launched.map_err(|error| explain(kernel, error))
                },
            );
            if let Some(result) = submitted {
                return result;
            }
        }
        // SAFETY: the caller's promise.
        unsafe { self.enqueue_snapshot(queue, request.after, request.wants_completion) }
    }

    #[cold]
    fn check_buffers_again(&mut self) -> Result<()> {
        let releases = WeakMemoryObject::releases();
        self.check_buffers().map(|()| self.checked_at = releases)
    }

    /// The request comes in parts, so that a usual launch keeps it in registers.
    ///
    /// # Safety
    ///
    /// As for [`Append::launch`].
    #[cold]
    #[inline(never)]
    unsafe fn enqueue_snapshot(
        &self,
        queue: &CommandQueue,
        after: &[&Completion],
        wants_completion: bool,
    ) -> Result<Option<Completion>> {
        let range = NdRange::of(self.any(), self.groups);
        let launch = self.snapshot(queue.device(), range)?;
        launch.check()?;
        launch.kernel().state.check_has_no_pipe()?;
        let request = Request {
            after,
            wants_completion,
        };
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
