//! A kernel with its arguments and group size, kept in the form that a launch copies.

mod group;
mod limits;
mod residency;

use std::fmt;
use std::sync::Arc;

use tilewright_ring::{GpuAddress, LocalMemorySplit, Walker};
use zerocopy::{Immutable, IntoBytes};

pub(crate) use group::HeapLayout;
pub use limits::KernelLimits;
pub(crate) use residency::Footprint;
pub use residency::RootGroupQuery;

use crate::context::{DeviceSet, Member};
use crate::error::ensure;
use crate::launch::Needs;
use crate::list::Stream;
use crate::module::{Code, compute_units};
use crate::zebin::{Argument, ArgumentKind, KernelLayout, Piece};
use crate::{Buffer, Context, Error, ErrorKind, Pipe, Result, Span};

/// The unit that payloads are copied in.
pub(crate) type Block = [u32; 8];

/// The alignment of OpenCL C's widest type, and so the most that local memory is padded to.
const LOCAL_PADDING: u32 = 128;

/// Which of an Xe core's two uses of its memory a kernel prefers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum CacheConfig {
    /// Local memory for as many groups as can run there.
    #[default]
    LargeLocalMemory,
    /// Local memory for one group, and the rest as L1 cache.
    LargeCache,
}

/// What an argument was last set to, as far as a launch must know.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Setting {
    Unset,
    Value,
    Pointer { address: GpuAddress, in_vram: bool },
    Local { bytes: u32 },
    Pipe(Pipe),
}

impl Setting {
    #[inline]
    fn may_reach_host(self) -> bool {
        matches!(self, Self::Pointer { in_vram: false, .. })
    }
}

/// One kernel of a [`Module`](crate::Module), with the arguments and group size of its next launch.
///
/// A launch copies them, so they may change at once. A clone has settings of its own.
#[derive(Clone)]
pub struct Kernel {
    pub(crate) walker: Walker,
    pub(crate) code: Arc<Code>,
    context: Context,
    /// The devices that may use the module, and those of them that may use all the buffers.
    module_users: DeviceSet,
    users: DeviceSet,
    /// The buffer of each argument that was given one.
    buffers: Box<[Option<Buffer>]>,
    pub(crate) heap_layout: HeapLayout,
    /// The values that all threads share, and then each thread's local IDs. Never empty.
    pub(crate) payload: Vec<Block>,
    /// The blocks of it that go to the heap.
    pub(crate) heap_blocks: std::ops::Range<usize>,
    pub(crate) settings: Box<[Setting]>,
    /// How many arguments are unset or are pipes. Either stops an ordinary launch.
    unready: usize,
    /// How many pointer arguments may lead to host memory, and one if it follows other pointers.
    pub(crate) host_pointers: usize,
    pub(crate) needs: Needs,
    /// Whether a launch has nothing to fill in.
    pub(crate) complete: bool,
    group_size: [u32; 3],
    global_offset: [u32; 3],
    local_memory: u32,
    /// Whether that is more than a group can have.
    too_much_local_memory: bool,
    split: LocalMemorySplit,
}

impl Kernel {
    pub(crate) fn new(code: Arc<Code>, context: &Context, users: DeviceSet) -> Result<Self> {
        let layout = &code.layout;
        let group_size = layout.required_group_size.unwrap_or([1; 3]);
        let most = code.units.max_local_memory();
        ensure!(
            layout.static_local_memory <= most && layout.barriers <= code.units.max_barriers(),
            Unsupported,
            "kernel `{}` needs {} bytes of local memory and {} barriers, and the device has {most} \
             and {}",
            code.name,
            layout.static_local_memory,
            layout.barriers,
            code.units.max_barriers()
        );
        let split = LocalMemorySplit::ManyGroups;
        let shape = group::shape(&code, [1; 3], layout.static_local_memory, split);
        let mut kernel = Self {
            walker: Walker::new(&code.units, &shape),
            context: context.clone(),
            module_users: users,
            users,
            buffers: vec![None; layout.arguments.len()].into(),
            heap_layout: HeapLayout::default(),
            payload: Vec::new(),
            heap_blocks: 0..0,
            settings: vec![Setting::Unset; layout.arguments.len()].into(),
            unready: layout.arguments.len(),
            host_pointers: layout.follows_pointers.into(),
            needs: Needs::of(layout),
            complete: layout.late.is_empty() && layout.implicit.is_none(),
            group_size: [0; 3],
            global_offset: [0; 3],
            local_memory: layout.static_local_memory,
            too_much_local_memory: false,
            split,
            code,
        };
        kernel.set_group_size(group_size)?;
        Ok(kernel)
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.code.name
    }

    /// Its parameters, in order.
    pub fn arguments(&self) -> &[Argument] {
        &self.layout().arguments
    }

    /// The work-items of a sub-group.
    pub fn sub_group_size(&self) -> u32 {
        self.layout().simd
    }

    /// The bytes of local memory that a group uses, with the local arguments set so far.
    pub fn local_memory_bytes(&self) -> u32 {
        self.local_memory
    }

    /// The bytes of private memory that a hardware thread uses, outside its registers.
    pub fn private_memory_bytes(&self) -> u32 {
        self.layout()
            .private_memory
            .saturating_add(self.layout().scratch[1])
    }

    /// The bytes that a hardware thread may spill from its registers.
    pub fn spill_bytes(&self) -> u32 {
        self.layout().scratch[0]
    }

    /// Whether it calls `printf`; see [`Module::take_printed`](crate::Module::take_printed).
    pub fn prints(&self) -> bool {
        self.layout().prints
    }

    /// The size that `intel_reqd_sub_group_size` demands.
    pub fn required_sub_group_size(&self) -> Option<u32> {
        self.layout().required_sub_group_size
    }

    /// The attributes in its source, as OpenCL's `CL_KERNEL_ATTRIBUTES` gives them.
    pub fn attributes(&self) -> &str {
        &self.layout().attributes
    }

    /// Checks now what a later launch on `device` would: all but its group counts.
    pub fn check_ready(&self, context: &Context, device: &crate::Device) -> Result<()> {
        self.check_launch(context, context.member(device)?, [1; 3], false)
    }

    /// Whether it contains `global_barrier()`, which only a cooperative launch may reach.
    pub fn has_root_barrier(&self) -> bool {
        self.layout().uses_sync_buffer
    }

    #[inline]
    pub(crate) fn layout(&self) -> &KernelLayout {
        &self.code.layout
    }

    /// Sets a pointer argument to the start of a buffer or a span. The kernel keeps the buffer
    /// alive until the argument changes, and a launch until it has ended.
    #[inline]
    pub fn set_buffer<'a>(&mut self, index: usize, span: impl Into<Span<'a>>) -> Result<()> {
        let span = span.into();
        let buffer = span.buffer();
        let argument = expect(&self.code, index, ArgumentKind::Pointer)?;
        if *buffer.context() != self.context {
            return Err(misuse(
                &self.code,
                index,
                format_args!("was given a buffer of another context"),
            ));
        }
        if argument.bindless && span.size() > u32::MAX.into() {
            let complaint = format_args!(
                "reaches only 4 GiB; compile with `-options -cl-intel-greater-than-4GB-buffer-required`"
            );
            return Err(misuse(&self.code, index, complaint));
        }
        self.set_address(index, span.address(), buffer.device().is_some())?;
        if self.buffers[index].as_ref() != Some(buffer) {
            self.hold(index, Some(buffer.clone()));
        }
        Ok(())
    }

    /// Sets a pointer argument to an address in the context, or to null. Nothing checks it, or
    /// keeps its memory alive.
    #[inline(always)]
    pub fn set_pointer<T>(&mut self, index: usize, pointer: *const T) -> Result<()> {
        let in_vram = crate::is_device_pointer(pointer);
        self.set_address(index, GpuAddress(pointer.addr() as u64), in_vram)?;
        if self.buffers[index].is_some() {
            self.hold(index, None);
        }
        Ok(())
    }

    #[inline(never)]
    fn hold(&mut self, index: usize, buffer: Option<Buffer>) {
        let users =
            |buffer: &Option<Buffer>| buffer.as_ref().map_or(DeviceSet::ALL, Buffer::users).0;
        let old = std::mem::replace(&mut self.buffers[index], buffer);
        if users(&old) != users(&self.buffers[index]) {
            self.users = DeviceSet(
                self.buffers
                    .iter()
                    .map(users)
                    .fold(self.module_users.0, |a, b| a & b),
            );
        }
    }

    /// Has a recording keep its code and buffers alive.
    #[inline(never)]
    pub(crate) fn keep_in(&self, stream: &mut Stream) {
        stream.keep(&self.code);
        self.buffers
            .iter()
            .flatten()
            .for_each(|buffer| buffer.keep_in(stream));
    }

    #[inline(always)]
    pub(crate) fn set_address(
        &mut self,
        index: usize,
        address: GpuAddress,
        in_vram: bool,
    ) -> Result<()> {
        let argument = expect(&self.code, index, ArgumentKind::Pointer)?;
        scatter(self.payload.as_mut_bytes(), argument, address.0.as_bytes());
        self.record(index, Setting::Pointer { address, in_vram });
        Ok(())
    }

    /// Sets a scalar, vector or structure argument. A vector of three has the size of one of four.
    #[inline]
    pub fn set_value<T: IntoBytes + Immutable>(&mut self, index: usize, value: T) -> Result<()> {
        self.set_bytes(index, value.as_bytes())
    }

    /// [`Self::set_value`], from the value's bytes.
    #[inline(always)]
    pub fn set_bytes(&mut self, index: usize, value: &[u8]) -> Result<()> {
        let argument = expect(&self.code, index, ArgumentKind::Value)?;
        let size = argument.size();
        if value.len() != size && (argument.size_is_exact || value.len() < size) {
            let complaint = format_args!("takes {size} bytes, not {}", value.len());
            return Err(misuse(&self.code, index, complaint));
        }
        scatter(self.payload.as_mut_bytes(), argument, value);
        self.record(index, Setting::Value);
        Ok(())
    }

    /// Gives a `local` argument `bytes` bytes in each group.
    pub fn set_local(&mut self, index: usize, bytes: usize) -> Result<()> {
        expect(&self.code, index, ArgumentKind::Local)?;
        let most = self.code.units.max_local_memory();
        if !(1..=most as usize).contains(&bytes) {
            let complaint = format_args!("takes 1 to {most} bytes of local memory, not {bytes}");
            return Err(misuse(&self.code, index, complaint));
        }
        let setting = Setting::Local {
            bytes: bytes as u32,
        };
        if self.settings[index] != setting {
            self.record(index, setting);
            self.lay_out_local_memory();
        }
        Ok(())
    }

    /// Sets an `rs_pipe` argument. The kernel can then run only in the pipe's set.
    pub fn set_pipe(&mut self, index: usize, pipe: Pipe) -> Result<()> {
        expect(&self.code, index, ArgumentKind::Pipe)?;
        self.settings[index] = Setting::Pipe(pipe);
        Ok(())
    }

    /// Puts the `rs_pipe` that a wave's groups will use in place of each pipe argument.
    pub(crate) fn bind_pipes<T: IntoBytes + Immutable>(&mut self, describe: impl Fn(Pipe) -> T) {
        for (argument, setting) in self.code.layout.arguments.iter().zip(&self.settings) {
            if let Setting::Pipe(pipe) = *setting {
                scatter(
                    self.payload.as_mut_bytes(),
                    argument,
                    describe(pipe).as_bytes(),
                );
            }
        }
    }

    #[inline]
    fn record(&mut self, index: usize, setting: Setting) {
        let old = std::mem::replace(&mut self.settings[index], setting);
        self.unready -= usize::from(matches!(old, Setting::Unset));
        self.host_pointers += usize::from(setting.may_reach_host());
        self.host_pointers -= usize::from(old.may_reach_host());
    }

    /// Gives each local argument its offset, in the order of the parameters.
    fn lay_out_local_memory(&mut self) {
        let layout = &self.code.layout;
        let fixed = layout.static_local_memory.next_multiple_of(LOCAL_PADDING);
        let (mut end, hidden) = if layout.local_offsets_are_absolute {
            (fixed, 0)
        } else {
            (0, fixed)
        };
        for (argument, setting) in layout.arguments.iter().zip(&self.settings) {
            if let Setting::Local { bytes } = *setting {
                let offset = end.next_multiple_of(argument.local_alignment);
                scatter(
                    self.payload.as_mut_bytes(),
                    argument,
                    u64::from(offset).as_bytes(),
                );
                end = offset + bytes;
            }
        }
        self.local_memory = end + hidden;
        self.too_much_local_memory = self.local_memory > self.code.units.max_local_memory();
        self.rebuild_walker();
    }

    /// Sets what `get_global_offset` gives, and global IDs start from.
    pub fn set_global_offset(&mut self, offset: [u32; 3]) {
        self.global_offset = offset;
        for &(at, axis) in &self.code.layout.global_offset_at {
            self.payload.as_flattened_mut()[at / 4] = offset[axis];
        }
    }

    /// What global IDs start from.
    pub fn global_offset(&self) -> [u32; 3] {
        self.global_offset
    }

    /// Sets how Xe cores divide their memory while it runs.
    pub fn set_cache_config(&mut self, config: CacheConfig) {
        self.set_split(config.split());
    }

    pub(crate) fn set_split(&mut self, split: LocalMemorySplit) {
        self.split = split;
        self.rebuild_walker();
    }

    /// Whether `devices` can launch any grid of it, with nothing to fill in.
    #[inline(always)]
    pub(crate) fn is_ready_on(&self, context: &Context, devices: DeviceSet) -> bool {
        let allowed = self.context == *context && self.users.includes(devices);
        allowed && self.unready == 0 && !self.too_much_local_memory && self.complete
    }

    /// Checks all that can be wrong with a launch on `member`, before any command is written.
    #[inline(always)]
    pub(crate) fn check_launch(
        &self,
        context: &Context,
        member: &Member,
        groups: [u32; 3],
        cooperative: bool,
    ) -> Result<()> {
        if self.is_ready_on(context, member.bit) && !cooperative {
            return Ok(());
        }
        self.check_launch_fully(context, member, groups, cooperative)
    }

    /// Checks that `member` may run the kernel and use its buffers (rule H10).
    pub(crate) fn check_user(&self, context: &Context, member: &Member) -> Result<()> {
        ensure!(
            self.context == *context && self.module_users.includes(member.bit),
            InvalidArgument,
            "kernel `{}` was loaded for another context or device than {}",
            self.name(),
            member.device
        );
        let foreign = |held: &Option<Buffer>| {
            held.as_ref()
                .is_some_and(|b| !b.users().includes(member.bit))
        };
        if !self.users.includes(member.bit)
            && let Some(index) = self.buffers.iter().position(foreign)
        {
            let complaint = format_args!("is a buffer that {} may not use", member.device);
            return Err(misuse(&self.code, index, complaint));
        }
        Ok(())
    }

    #[inline(never)]
    fn check_launch_fully(
        &self,
        context: &Context,
        member: &Member,
        groups: [u32; 3],
        cooperative: bool,
    ) -> Result<()> {
        self.check_user(context, member)?;
        self.check_settings(groups)?;
        if cooperative {
            let units = compute_units(&member.device, member.device.first_tile());
            self.check_root_group(&units, groups)?;
        }
        if self.unready > 0
            && let Some(index) = self
                .settings
                .iter()
                .position(|s| matches!(s, Setting::Pipe(_)))
        {
            let complaint = format_args!("is a pipe, so the kernel runs only in a reservation set");
            return Err(misuse(&self.code, index, complaint));
        }
        Ok(())
    }

    pub(crate) fn check_settings(&self, groups: [u32; 3]) -> Result<()> {
        if self.unready > 0
            && let Some(index) = self.settings.iter().position(|&s| s == Setting::Unset)
        {
            return Err(misuse(&self.code, index, format_args!("is not set")));
        }
        ensure!(
            !self.too_much_local_memory,
            InvalidKernelArgument,
            "kernel `{}` and its local arguments take {} bytes of local memory, and a group can \
             have {}",
            self.name(),
            self.local_memory,
            self.code.units.max_local_memory()
        );
        let fits = |axis: usize| groups[axis].checked_mul(self.group_size[axis]).is_some();
        ensure!(
            !self.layout().reads_global_size || (0..3).all(fits),
            Limit,
            "kernel `{}` reads its global size as 32 bits, and {groups:?} groups of {:?} exceed that",
            self.name(),
            self.group_size
        );
        Ok(())
    }
}

impl CacheConfig {
    fn split(self) -> LocalMemorySplit {
        match self {
            Self::LargeLocalMemory => LocalMemorySplit::ManyGroups,
            Self::LargeCache => LocalMemorySplit::OneGroup,
        }
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Kernel")
            .field("name", &self.name())
            .field("group_size", &self.group_size)
            .field("arguments", &self.settings)
            .finish_non_exhaustive()
    }
}

#[inline(always)]
fn scatter(payload: &mut [u8], argument: &Argument, value: &[u8]) {
    match argument.pieces[..] {
        // With the usual single piece, a value of known size is copied without a call.
        [Piece { to, bytes, .. }] if bytes == value.len() => {
            payload[to..][..value.len()].copy_from_slice(value)
        }
        _ => scatter_pieces(payload, argument, value),
    }
}

#[cold]
fn scatter_pieces(payload: &mut [u8], argument: &Argument, value: &[u8]) {
    for &Piece { from, to, bytes } in &argument.pieces {
        if bytes == value.len() {
            payload[to..to + bytes].copy_from_slice(value);
        } else if let Some(piece) = value.get(from..from + bytes) {
            payload[to..to + bytes].copy_from_slice(piece);
        }
    }
}

#[inline]
fn expect(code: &Code, index: usize, kind: ArgumentKind) -> Result<&Argument> {
    match code.layout.arguments.get(index) {
        Some(argument) if argument.kind() == kind => Ok(argument),
        _ => Err(wrong_argument(code, index, kind)),
    }
}

#[cold]
fn wrong_argument(code: &Code, index: usize, given: ArgumentKind) -> Error {
    let describe = |kind| match kind {
        ArgumentKind::Pointer => "a buffer",
        ArgumentKind::Local => "a size of local memory",
        ArgumentKind::Value => "a value",
        ArgumentKind::Pipe => "a pipe",
    };
    let Some(argument) = code.layout.arguments.get(index) else {
        return ErrorKind::InvalidKernelArgument.because(format_args!(
            "kernel `{}` has {} arguments, so none has index {index}",
            code.name,
            code.layout.arguments.len()
        ));
    };
    let (wanted, given) = (describe(argument.kind()), describe(given));
    misuse(code, index, format_args!("takes {wanted}, not {given}"))
}

#[cold]
pub(crate) fn misuse(code: &Code, index: usize, complaint: fmt::Arguments) -> Error {
    let argument = &code.layout.arguments[index];
    let declaration = match argument.name() {
        "" => String::new(),
        name => format!(" (`{} {name}`)", argument.type_name()),
    };
    ErrorKind::InvalidKernelArgument.because(format_args!(
        "argument {index}{declaration} of kernel `{}` {complaint}",
        code.name
    ))
}
