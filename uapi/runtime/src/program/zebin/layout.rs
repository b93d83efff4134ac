//! What a kernel needs from a launch, checked, with the place of each value in its payload.

use std::collections::{HashMap, HashSet};

use tilewright_ring::{ComputeUnits, Generation, Walker};

use super::damaged;
use super::info::{self, Environment, PayloadArgument, Signature, ZeInfo};
use super::target::Notes;
use crate::error;

/// The pseudo-kernel whose section holds the functions that kernels call by address.
pub(super) const FUNCTIONS: &str = "Intel_Symbol_Table_Void_Program";
/// How the names of the empty kernels that linking adds start. No source can spell it.
pub(crate) const PLACEHOLDER_PREFIX: &str = "tilewright.placeholder.";
const MAX_ARGUMENTS: usize = 2048;
/// Of all a module's kernels together. One line of a description can declare a kernel's 2,048.
const MAX_MODULE_ARGUMENTS: usize = 1 << 20;
/// The most bytes of arguments. A thread's registers could not hold more.
const MAX_CROSS_THREAD_BYTES: usize = 8 << 10;

/// The most surfaces of a kernel, as many as a binding table could hold.
const MAX_SURFACES: usize = 255;
/// The size of `rs_pipe`.
pub(crate) const PIPE_BYTES: usize = 32;

/// Why a kernel cannot run here. Its module's other kernels still can.
type Refusal = String;

/// What a kernel's argument takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ArgumentKind {
    /// A pointer to global or constant memory.
    Pointer,
    /// A size of local memory.
    Local,
    /// A scalar, a vector or a structure.
    Value,
    /// A pipe of a reservation set: the `rs_pipe` of `tilewright_pipe.h`.
    Pipe,
}

/// Bytes of an argument, and where they go in the payload.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Piece {
    pub from: usize,
    pub to: usize,
    pub bytes: usize,
}

/// What the source says of the memory behind a pointer argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Qualifiers {
    /// It lies in the `constant` address space.
    pub is_in_constant_memory: bool,
    /// It is `const`, or lies there.
    pub is_const: bool,
    /// The pointer is `restrict`.
    pub is_restrict: bool,
    /// It is `volatile`.
    pub is_volatile: bool,
}

/// One parameter of a kernel.
#[derive(Clone, Debug)]
pub struct Argument {
    name: String,
    type_name: String,
    kind: ArgumentKind,
    size: usize,
    /// None if the compiler left them out.
    pub(crate) qualifiers: Option<Qualifiers>,
    /// Whether the source's type gave the size. Otherwise a value may be longer.
    pub(crate) size_is_exact: bool,
    /// Empty if the kernel never reads it.
    pub(crate) pieces: Vec<Piece>,
    pub(crate) local_alignment: u32,
    /// Whether the kernel reaches it through a surface, and so with 32-bit offsets.
    pub(crate) bindless: bool,
}

impl Argument {
    /// Its name in the source, or nothing if the compiler left that out.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its type in the source, such as `float*`, or nothing if the compiler left that out.
    pub fn type_name(&self) -> &str {
        &self.type_name
    }

    /// What it takes.
    pub fn kind(&self) -> ArgumentKind {
        self.kind
    }

    /// The size of its value in bytes; 8 for a pointer.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Its qualifiers in the source, unless the compiler left them out.
    pub fn qualifiers(&self) -> Option<Qualifiers> {
        self.qualifiers
    }
}

/// Memory that a kernel may reach through a surface.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Segment {
    Argument(usize),
    Constants,
    Globals,
}

/// The place in the payload of a value that has a word for each dimension, or for the first few.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Vector {
    first_word: u16,
    words: u8,
}

impl Vector {
    /// Its first word, if it has all three dimensions.
    #[inline(always)]
    pub fn whole_at(self) -> Option<u16> {
        (self.words == 3).then_some(self.first_word)
    }

    /// Calls `visit` with the index of each word, and its dimension.
    #[inline(always)]
    pub fn for_each(self, mut visit: impl FnMut(usize, usize)) {
        let first = usize::from(self.first_word);
        match self.words {
            3 => (0..3).for_each(|axis| visit(first + axis, axis)),
            words => (0..usize::from(words.min(2))).for_each(|axis| visit(first + axis, axis)),
        }
    }
}

/// A [`Vector`] that follows from a launch's grid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum GridValue {
    GroupCount,
    GlobalSize,
}

impl GridValue {
    pub const ALL: [Self; 2] = [Self::GroupCount, Self::GlobalSize];

    /// What it is along an axis with so many groups of this size.
    #[inline(always)]
    pub fn of(self, groups: u32, size: u32) -> u32 {
        match self {
            Self::GroupCount => groups,
            Self::GlobalSize => groups.wrapping_mul(size),
        }
    }
}

/// Any other value of the payload that is filled in at each launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Late {
    /// One axis of a value.
    Grid(GridValue, usize),
    Dimensions,
    PrivateMemory,
    SyncBuffer,
    PrintBuffer,
    ImplicitArguments,
}

/// A word of the payload that follows from the start of a segment with a surface.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SurfaceWord {
    pub word: u16,
    pub segment: Segment,
    /// The offset of that start in the payload, if it is there too.
    pub address_at: Option<u16>,
}

/// The structure before the payload from which called functions learn of the launch
/// (intel/compute-runtime `kernel/implicit_args_base.h`).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ImplicitArguments {
    Version0,
    Version1,
}

impl ImplicitArguments {
    /// The room that it takes.
    pub fn bytes(self) -> usize {
        match self {
            Self::Version0 => 128,
            Self::Version1 => 192,
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct KernelLayout {
    pub arguments: Vec<Argument>,
    /// The size of the values that all threads share, a multiple of 32.
    pub cross_thread_bytes: usize,
    /// How much of their start travels in the walker.
    pub inline_bytes: usize,
    pub group_size_at: Vec<Vector>,
    /// Those of them that have the size that was asked for, even in a smaller group.
    pub enqueued_size_at: Vec<Vector>,
    pub global_size_at: Vec<Vector>,
    pub global_offset_at: Vec<Vector>,
    /// The first word of each [`GridValue`], if it is whole and lies in the heap, as is usual.
    /// Any other place of one is among `late`.
    pub grid_values: [Option<u16>; 2],
    /// The offsets of pointers to the module's variables.
    pub segments: Vec<(usize, Segment)>,
    pub late: Vec<(usize, Late)>,
    pub surface_handles: Vec<SurfaceWord>,
    /// Each has the bytes from a surface's aligned start to the pointer.
    pub surface_remainders: Vec<SurfaceWord>,
    /// Whether each handle lies in the heap, and each remainder is of a surface.
    pub has_usual_surfaces: bool,
    pub implicit: Option<ImplicitArguments>,
    pub simd: u32,
    pub local_id_dimensions: u32,
    /// The dimensions, from the one that varies fastest among a thread's lanes.
    pub walk_order: [usize; 3],
    /// The offset of the entry that expects local IDs from the hardware.
    pub entry_with_generated_ids: u32,
    pub required_group_size: Option<[u32; 3]>,
    pub required_sub_group_size: Option<u32>,
    pub attributes: String,
    pub static_local_memory: u32,
    /// Whether the offsets of local arguments must count the static local memory.
    pub local_offsets_are_absolute: bool,
    pub barriers: u32,
    pub large_registers: bool,
    pub systolic: bool,
    pub unfused: bool,
    /// Bytes a thread, in each scratch slot.
    pub scratch: [u32; 2],
    /// Bytes a thread, in global memory.
    pub private_memory: u32,
    pub uses_sync_buffer: bool,
    pub prints: bool,
    /// Whether it follows pointers that are not its pointer arguments.
    pub follows_pointers: bool,
}

/// The kernels of a zebin, and its variables' second names.
pub(super) struct Kernels {
    pub layouts: Vec<(String, Result<KernelLayout, Refusal>)>,
    pub host_names: Vec<(String, String)>,
}

pub(super) fn of_all(
    info: &ZeInfo,
    notes: &Notes,
    generation: Generation,
) -> error::Result<Kernels> {
    let signatures: HashMap<_, _> = info
        .kernels_misc_info
        .iter()
        .map(|s| (&s.name, s))
        .collect();
    // Which functions a kernel calls is not known, so it gets what any of them needs.
    let mut called = Environment::default();
    for function in info
        .functions
        .iter()
        .map(|function| &function.execution_env)
    {
        called.barrier_count = called.barrier_count.max(function.barrier_count);
        called.has_printf_calls |= function.has_printf_calls;
        called.require_sync_buffer |= function.require_sync_buffer;
    }
    let kernels = info
        .kernels
        .iter()
        .filter(|kernel| kernel.name != FUNCTIONS && !kernel.name.starts_with(PLACEHOLDER_PREFIX));
    let (mut layouts, mut seen, mut arguments) = (Vec::new(), HashSet::new(), 0);
    for kernel in kernels {
        let name = &kernel.name;
        if !seen.insert(name) {
            return Err(damaged(format_args!("kernel `{name}` is described twice")));
        }
        let signature = signatures.get(name).copied();
        let layout = KernelLayout::new(kernel, signature, &called, notes, generation);
        arguments += layout.as_ref().map_or(0, |layout| layout.arguments.len());
        error::ensure!(
            arguments <= MAX_MODULE_ARGUMENTS,
            Limit,
            "the module's kernels have over {MAX_MODULE_ARGUMENTS} arguments in all; split it"
        );
        layouts.push((name.clone(), layout));
    }
    let names = info.global_host_access_table.iter();
    Ok(Kernels {
        layouts,
        host_names: names
            .map(|name| (name.host_name.clone(), name.device_name.clone()))
            .collect(),
    })
}

fn require(holds: bool, refusal: impl FnOnce() -> Refusal) -> Result<(), Refusal> {
    if holds { Ok(()) } else { Err(refusal()) }
}

fn malformed(what: &str) -> Refusal {
    format!("its description has a malformed {what}; compile it again")
}

impl KernelLayout {
    fn new(
        kernel: &info::Kernel,
        signature: Option<&Signature>,
        called: &Environment,
        notes: &Notes,
        generation: Generation,
    ) -> Result<Self, Refusal> {
        let environment = &kernel.execution_env;
        if let Some(reason) = &kernel.user_attributes.invalid_kernel {
            return Err(format!("the compiler marked it invalid ({reason})"));
        }
        let mut layout = Self::from_environment(environment)?;
        layout.required_sub_group_size = kernel.user_attributes.intel_reqd_sub_group_size;
        layout.attributes = kernel.user_attributes.source_text();
        for parameter in signature.iter().flat_map(|signature| &signature.args_info) {
            layout.declare(parameter)?;
        }
        for argument in &kernel.payload_arguments {
            layout.place(argument)?;
        }
        for argument in &mut layout.arguments {
            let value = argument.kind == ArgumentKind::Value;
            let is_named_pipe = matches!(&*argument.type_name, "rs_pipe" | "rs_pipe_mobileye");
            if value && is_named_pipe && argument.size == PIPE_BYTES {
                argument.kind = ArgumentKind::Pipe;
            }
        }
        for surface in &mut layout.surface_handles {
            if let Segment::Argument(index) = surface.segment
                && layout.arguments[index].kind == ArgumentKind::Pointer
                && let [
                    Piece {
                        from: 0,
                        to,
                        bytes: 8,
                    },
                ] = layout.arguments[index].pieces[..]
            {
                surface.address_at = to.try_into().ok();
            }
        }
        let has_surface = |it: &SurfaceWord| {
            (layout.surface_handles.iter()).any(|handle| handle.segment == it.segment)
        };
        let is_in_heap = |it: &SurfaceWord| 4 * usize::from(it.word) >= layout.inline_bytes;
        layout.has_usual_surfaces = layout.surface_remainders.iter().all(has_surface)
            && layout.surface_handles.iter().all(is_in_heap);
        layout.cross_thread_bytes = layout.cross_thread_bytes.next_multiple_of(32);
        layout.inline_bytes = layout.inline_bytes.min(layout.cross_thread_bytes);
        for argument in &kernel.per_thread_payload_arguments {
            layout.place_local_ids(argument, generation)?;
        }
        for buffer in &kernel.per_thread_memory_buffers {
            layout.add_buffer(buffer)?;
        }

        let mut analyses = kernel.experimental_properties.iter();
        layout.follows_pointers |=
            !notes.flags_indirect_access() || analyses.any(|it| *it != Default::default());
        let calls = environment.has_stack_calls || environment.has_indirect_calls;
        if calls {
            layout.barriers = layout.barriers.max(called.barrier_count);
            layout.prints |= called.has_printf_calls;
            layout.uses_sync_buffer |= called.require_sync_buffer;
            layout.follows_pointers = true;
        }
        let points_to_them = layout
            .late
            .iter()
            .any(|&(_, late)| late == Late::ImplicitArguments);
        if environment.has_stack_calls || environment.require_iab || points_to_them {
            layout.implicit = Some(match notes.implicit_arguments_version {
                0 => ImplicitArguments::Version0,
                1 => ImplicitArguments::Version1,
                other => return Err(format!("it needs implicit arguments of version {other}")),
            });
        }
        Ok(layout)
    }

    fn from_environment(environment: &Environment) -> Result<Self, Refusal> {
        require(!environment.has_rtcalls, || "it uses ray tracing".into())?;
        require(matches!(environment.simd_size, 1 | 8 | 16 | 32), || {
            malformed("SIMD size")
        })?;
        require(environment.grf_count <= 256, || malformed("register count"))?;
        let inline_bytes = environment.inline_data_payload_size as usize;
        require(matches!(inline_bytes, 0 | Walker::INLINE_BYTES), || {
            malformed("inline size")
        })?;
        let entry = environment.offset_to_skip_per_thread_data_load;
        require(entry.is_multiple_of(64), || malformed("entry point"))?;

        // Dimensions that the kernel does not use are written as zero.
        let mut order = Vec::new();
        for axis in environment
            .work_group_walk_order_dimensions
            .into_iter()
            .chain(0..3)
        {
            if axis < 3 && !order.contains(&(axis as usize)) {
                order.push(axis as usize);
            }
        }
        let required = environment.required_work_group_size;
        Ok(Self {
            inline_bytes,
            simd: environment.simd_size,
            walk_order: [order[0], order[1], order[2]],
            entry_with_generated_ids: entry,
            required_group_size: (required != [0; 3]).then_some(required),
            static_local_memory: environment.slm_size,
            local_offsets_are_absolute: environment.slm_alloc_mode == 1,
            barriers: environment.barrier_count,
            large_registers: environment.grf_count > 128,
            systolic: environment.has_dpas,
            unfused: environment.require_disable_eufusion,
            uses_sync_buffer: environment.require_sync_buffer,
            prints: environment.has_printf_calls,
            follows_pointers: environment.indirect_stateless_count > 0,
            ..Self::default()
        })
    }

    #[inline(always)]
    pub fn has_surfaces(&self) -> bool {
        !self.surface_handles.is_empty() || !self.surface_remainders.is_empty()
    }

    /// Whether a launch fills in more than its grid and its surfaces.
    #[inline(always)]
    pub fn has_late_values(&self) -> bool {
        !self.late.is_empty() || self.implicit.is_some()
    }

    /// The offset of each thread's local IDs from the start of the shared values in the heap.
    pub fn per_thread_offset(&self) -> usize {
        self.cross_thread_bytes - self.inline_bytes
    }

    fn argument(&mut self, index: Option<u16>) -> Result<&mut Argument, Refusal> {
        let index = usize::from(index.ok_or_else(|| malformed("argument"))?);
        require(index < MAX_ARGUMENTS, || {
            format!("it has over {MAX_ARGUMENTS} arguments")
        })?;
        if self.arguments.len() <= index {
            let unread = Argument {
                name: String::new(),
                type_name: String::new(),
                kind: ArgumentKind::Value,
                size: 0,
                qualifiers: None,
                size_is_exact: false,
                pieces: Vec::new(),
                local_alignment: 1,
                bindless: false,
            };
            self.arguments.resize(index + 1, unread);
        }
        Ok(&mut self.arguments[index])
    }

    fn declare(&mut self, parameter: &info::Parameter) -> Result<(), Refusal> {
        let argument = self.argument(Some(parameter.index))?;
        let (name, size) = parameter.type_name.rsplit_once(';').unwrap_or_default();
        argument.name.clone_from(&parameter.name);
        argument.type_name = name.into();
        if let Ok(size @ 1..) = size.parse::<u16>() {
            (argument.size, argument.size_is_exact) = (size.into(), true);
        }
        let has = |word| parameter.type_qualifiers.split(' ').any(|it| it == word);
        let is_in_constant_memory = parameter.address_qualifier == "__constant";
        argument.qualifiers = Some(Qualifiers {
            is_in_constant_memory,
            is_const: is_in_constant_memory || has("const"),
            is_restrict: has("restrict"),
            is_volatile: has("volatile"),
        });
        argument.kind = match parameter.address_qualifier.as_str() {
            "__global" | "__constant" => ArgumentKind::Pointer,
            "__local" => ArgumentKind::Local,
            _ => ArgumentKind::Value,
        };
        Ok(())
    }

    fn place(&mut self, given: &PayloadArgument) -> Result<(), Refusal> {
        let (offset, size) = (usize::from(given.offset), usize::from(given.size));
        self.cross_thread_bytes = self.cross_thread_bytes.max(offset + size);
        require(self.cross_thread_bytes <= MAX_CROSS_THREAD_BYTES, || {
            format!("its arguments take over {MAX_CROSS_THREAD_BYTES} bytes")
        })?;
        require(given.addrmode != "stateful", || {
            "it uses binding tables; compile it with \
             `-options -cl-intel-greater-than-4GB-buffer-required`"
                .into()
        })?;
        require(
            !matches!(given.addrspace.as_str(), "image" | "sampler"),
            || "it uses images or samplers, and only buffers are supported".into(),
        )?;

        let name = given.arg_type.as_str();
        // A value, or a module's variables, may hold pointers.
        self.follows_pointers |= given.is_ptr && name != "arg_bypointer";
        if name == "arg_byvalue" {
            let from = given.source_offset.max(0) as usize;
            let argument = self.argument(given.arg_index)?;
            argument.kind = ArgumentKind::Value;
            if !argument.size_is_exact {
                argument.size = argument.size.max(from + size);
            }
            // A piece may be padded past the end of its value.
            let bytes = size.min(argument.size.saturating_sub(from));
            match argument.pieces.last_mut() {
                _ if bytes == 0 => {}
                Some(last) if (last.from + last.bytes, last.to + last.bytes) == (from, offset) => {
                    last.bytes += bytes
                }
                _ => argument.pieces.push(Piece {
                    from,
                    to: offset,
                    bytes,
                }),
            }
            return Ok(());
        }

        require(offset.is_multiple_of(4), || malformed(name))?;
        let vector = Vector {
            first_word: given.offset / 4,
            words: (size / 4).min(3) as u8,
        };
        match name {
            "local_size" => self.group_size_at.push(vector),
            "enqueued_local_size" => {
                self.group_size_at.push(vector);
                self.enqueued_size_at.push(vector);
            }
            "global_id_offset" => self.global_offset_at.push(vector),
            "group_count" => self.place_grid_value(vector, GridValue::GroupCount),
            "global_size" => {
                self.global_size_at.push(vector);
                self.place_grid_value(vector, GridValue::GlobalSize);
            }
            _ => self.place_scalar(given)?,
        }
        Ok(())
    }

    fn place_grid_value(&mut self, place: Vector, value: GridValue) {
        let inline_words = (self.inline_bytes / 4) as u16;
        let usual = &mut self.grid_values[value as usize];
        match place.whole_at() {
            Some(first) if usual.is_none() && first >= inline_words => *usual = Some(first),
            _ => place.for_each(|word, axis| self.late.push((4 * word, Late::Grid(value, axis)))),
        }
    }

    fn place_scalar(&mut self, given: &PayloadArgument) -> Result<(), Refusal> {
        let name = given.arg_type.as_str();
        let bindless = given.addrmode == "bindless";
        let segment = match name {
            "const_base" => Segment::Constants,
            _ => Segment::Globals,
        };
        let (late, bytes) = match name {
            "arg_bypointer" | "buffer_address" if !bindless => return self.place_pointer(given),
            "arg_bypointer" | "buffer_offset" => {
                let argument = self.argument(given.arg_index)?;
                (argument.kind, argument.size) = (ArgumentKind::Pointer, 8);
                argument.bindless = true;
                let segment = Segment::Argument(given.arg_index.unwrap_or(0).into());
                return self.place_surface_word(given, segment, bindless);
            }
            "work_dimensions" => (Late::Dimensions, 4),
            "private_base_stateless" => (Late::PrivateMemory, 8),
            "sync_buffer" => (Late::SyncBuffer, 8),
            "printf_buffer" => (Late::PrintBuffer, 8),
            "implicit_arg_buffer" => (Late::ImplicitArguments, 8),
            "const_base" | "global_base" if bindless => {
                return self.place_surface_word(given, segment, true);
            }
            "const_base" | "global_base" => {
                self.segments.push((given.offset.into(), segment));
                return require(given.size >= 8, || malformed(name));
            }
            other => {
                return Err(format!(
                    "it needs `{other}`, which this driver does not give"
                ));
            }
        };
        require(given.size >= bytes, || malformed(name))?;
        self.uses_sync_buffer |= late == Late::SyncBuffer;
        self.prints |= late == Late::PrintBuffer;
        self.late.push((given.offset.into(), late));
        Ok(())
    }

    fn place_surface_word(
        &mut self,
        given: &PayloadArgument,
        segment: Segment,
        is_handle: bool,
    ) -> Result<(), Refusal> {
        require(given.size >= 4, || malformed(&given.arg_type))?;
        let words = match is_handle {
            true => &mut self.surface_handles,
            false => &mut self.surface_remainders,
        };
        words.push(SurfaceWord {
            word: given.offset / 4,
            segment,
            address_at: None,
        });
        require(words.len() <= MAX_SURFACES, || {
            format!("it has over {MAX_SURFACES} bindless buffers")
        })
    }

    fn place_pointer(&mut self, given: &PayloadArgument) -> Result<(), Refusal> {
        let alignment = u32::from(given.slm_alignment.max(1));
        require(given.size <= 8 && alignment.is_power_of_two(), || {
            malformed("pointer")
        })?;
        let argument = self.argument(given.arg_index)?;
        argument.kind = match given.addrmode.as_str() {
            "slm" => ArgumentKind::Local,
            _ => ArgumentKind::Pointer,
        };
        argument.size = 8;
        argument.local_alignment = alignment;
        argument.pieces.push(Piece {
            from: 0,
            to: given.offset.into(),
            bytes: given.size.into(),
        });
        Ok(())
    }

    fn place_local_ids(
        &mut self,
        given: &PayloadArgument,
        generation: Generation,
    ) -> Result<(), Refusal> {
        let dimension_bytes = match given.arg_type.as_str() {
            "local_id" if self.simd > 1 => {
                (2 * self.simd).max(ComputeUnits::register_bytes(generation))
            }
            "packed_local_ids" => {
                self.simd = 1;
                2
            }
            other => {
                return Err(format!(
                    "it needs `{other}`, which this driver does not give"
                ));
            }
        };
        self.local_id_dimensions = u32::from(given.size) / dimension_bytes;
        let valid = given.offset == 0 && (1..=3).contains(&self.local_id_dimensions);
        require(valid, || malformed("local ID"))
    }

    fn add_buffer(&mut self, buffer: &info::ThreadBuffer) -> Result<(), Refusal> {
        const MIN_SCRATCH: u32 = 64;
        const MAX_SCRATCH: u32 = ComputeUnits::MAX_SCRATCH_PER_THREAD;
        let lanes = if buffer.is_simt_thread { self.simd } else { 1 };
        let bytes = buffer.size.saturating_mul(lanes);
        match (
            buffer.r#type.as_str(),
            self.scratch.get_mut(usize::from(buffer.slot)),
        ) {
            ("global", _) => self.private_memory = bytes,
            ("scratch", Some(slot)) => {
                require(bytes <= MAX_SCRATCH, || {
                    format!(
                        "a thread needs {bytes} bytes of scratch, and the limit is {MAX_SCRATCH}"
                    )
                })?;
                *slot = bytes.max(MIN_SCRATCH).next_power_of_two();
            }
            _ => return Err(malformed("thread buffer")),
        }
        Ok(())
    }
}
