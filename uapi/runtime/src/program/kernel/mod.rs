//! A kernel with its arguments and group size, kept in the form that a launch copies.

mod arguments;
mod checks;
mod group;
mod needs;
mod residency;
mod suggestion;

use std::ptr::NonNull;
use std::sync::Arc;

use tilewright_ring::{LocalMemorySplit, Walker};
use zerocopy::IntoBytes;

pub use arguments::Pipe;
pub(crate) use arguments::{Setting, misuse};
pub(crate) use checks::is_usual_grid;
pub(crate) use group::HeapLayout;
pub(crate) use needs::Needs;
pub(crate) use residency::Footprint;
pub use residency::RootGroupQuery;

use self::arguments::Slot;
use super::image::Code;
use super::zebin::{Argument, ArgumentKind, KernelLayout, Segment, Vector};
use crate::device::DeviceSet;
use crate::error::{Result, ensure};
use crate::submit::CommandBuffer;
use crate::vm::{Allocation, Marks, Reach, Space};

/// The unit that payloads are copied in.
pub(crate) type Block = [u32; 8];
/// The blocks of a cache line.
const LINE_BLOCKS: usize = 2;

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

/// A kernel with the arguments and group size of its next launch.
#[derive(Clone)]
pub(crate) struct KernelState {
    pub walker: Walker,
    pub code: Arc<Code>,
    space: Arc<Space>,
    /// The devices that may use the module, and those of them that may use all the buffers.
    module_users: DeviceSet,
    users: DeviceSet,
    /// Those users if its arguments allow an ordinary launch, and otherwise none.
    ready_users: DeviceSet,
    /// The buffer of each argument that was given one, with the devices that may use that.
    buffers: Box<[Option<(Allocation, DeviceSet)>]>,
    /// Who has marked its module and all its present buffers.
    marked: Marks,
    /// Which other memory it may touch.
    pub reach: Reach,
    pub heap_layout: HeapLayout,
    /// The values that all threads share, and then each thread's local IDs. Padded so that what
    /// goes to the heap is whole lines, and at least one.
    pub payload: Vec<Block>,
    /// The blocks of it that go to the heap.
    pub heap_blocks: std::ops::Range<usize>,
    pub settings: Box<[Setting]>,
    slots: Box<[Slot]>,
    /// How many arguments are unset or are pipes. Either stops an ordinary launch.
    unready: usize,
    /// How many pointer arguments may lead to host memory, and one if it follows other pointers.
    pub host_pointers: usize,
    pub needs: Needs,
    /// Whether a launch must fill in more than its grid, or do anything after the kernel.
    pub has_late_values: bool,
    /// The most work-items of a group for which a new size, with the present kind of local IDs,
    /// leaves the payload's layout as it is. Zero if none does.
    resizable_items: u32,
    pub group_size: [u32; 3],
    pub global_offset: [u32; 3],
    /// The bytes of local memory that a group uses, with the local arguments set so far.
    pub local_memory: u32,
    /// The index of the last local argument that is set.
    last_local: usize,
    /// Whether local memory is more than a group can have.
    too_much_local_memory: bool,
    split: LocalMemorySplit,
}

impl KernelState {
    /// With no argument set. The devices `users` may use its module.
    pub fn new(code: Arc<Code>, users: DeviceSet) -> Result<Self> {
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
            space: code.image.code.space().clone(),
            marked: Marks::default(),
            reach: reach_of(layout),
            module_users: users,
            users,
            ready_users: DeviceSet(0),
            buffers: vec![None; layout.arguments.len()].into(),
            heap_layout: HeapLayout::default(),
            payload: Vec::new(),
            heap_blocks: 0..0,
            settings: vec![Setting::Unset; layout.arguments.len()].into(),
            slots: vec![Slot::OTHER; layout.arguments.len()].into(),
            unready: layout.arguments.len(),
            host_pointers: layout.follows_pointers.into(),
            needs: Needs::default(),
            has_late_values: !layout.late.is_empty() || layout.implicit.is_some() || layout.prints,
            resizable_items: 0,
            group_size: [0; 3],
            global_offset: [0; 3],
            local_memory: layout.static_local_memory,
            last_local: 0,
            too_much_local_memory: false,
            split,
            code,
        };
        kernel.set_group_size(group_size)?;
        kernel.update_ready_users();
        for &(at, segment) in &kernel.code.layout.segments {
            let address = kernel.start_of(segment);
            kernel.payload.as_mut_bytes()[at..][..8].copy_from_slice(address.as_bytes());
        }
        Ok(kernel)
    }

    pub fn name(&self) -> &str {
        &self.code.name
    }

    #[inline]
    pub fn layout(&self) -> &KernelLayout {
        &self.code.layout
    }

    /// Copies the payload's first block to `inline_data`, and those that go to the heap to `heap`.
    ///
    /// # Safety
    ///
    /// `heap` must have room for [`Self::payload_bytes`].
    #[inline(always)]
    pub unsafe fn copy_payload(&self, inline_data: &mut Block, heap: NonNull<Block>) {
        let (payload, heap) = (self.payload.as_ptr(), heap.as_ptr());
        // SAFETY: the payload and its room in the heap both end with a whole line, and have at
        // least one. Most have one or two, which are not worth a call.
        unsafe {
            *inline_data = *payload;
            let from = payload.add(self.heap_blocks.start);
            heap.copy_from_nonoverlapping(from, LINE_BLOCKS);
            let (to, from) = (heap.add(LINE_BLOCKS), from.add(LINE_BLOCKS));
            match self.heap_blocks.end - self.heap_blocks.start {
                ..=LINE_BLOCKS => {}
                all if all <= 2 * LINE_BLOCKS => to.copy_from_nonoverlapping(from, LINE_BLOCKS),
                all => to.copy_from_nonoverlapping(from, all - LINE_BLOCKS),
            }
        }
    }

    /// The address at which `segment` starts.
    #[inline(always)]
    pub fn start_of(&self, segment: Segment) -> u64 {
        match segment {
            Segment::Constants => self.code.image.constants().0,
            Segment::Globals => self.code.image.globals().0,
            Segment::Argument(index) => self.pointer(index),
        }
    }

    /// Whether a launch's post-sync waits for all work so far.
    #[inline(always)]
    pub fn stalls_to_signal(&self) -> bool {
        self.walker.stalls_to_signal(self.host_pointers > 0)
    }

    /// Keeps all that a launch may touch, for the launch that `commands` gets next.
    #[inline(always)]
    pub fn use_in(&self, commands: &mut CommandBuffer) {
        self.mark_for(commands);
        commands.log_launch(self.reach);
    }

    /// The part of [`Self::use_in`] that lasts from one launch to the next.
    #[inline(always)]
    pub fn mark_for(&self, commands: &mut CommandBuffer) {
        if !self.is_marked_for(commands) {
            self.mark_memory(commands);
        }
    }

    #[inline(always)]
    pub fn is_marked_for(&self, commands: &CommandBuffer) -> bool {
        self.marked.has(commands.mark())
    }

    #[inline(never)]
    fn mark_memory(&self, commands: &mut CommandBuffer) {
        let image = &self.code.image;
        commands.uses(&image.code);
        if let Some(data) = &image.data {
            commands.uses(data);
        }
        for (buffer, _) in self.buffers.iter().flatten() {
            commands.uses(buffer);
        }
        commands.record_reach(self.reach);
        self.marked.add(commands.mark());
    }

    /// Sets what `get_global_offset` gives, and global IDs start from.
    pub fn set_global_offset(&mut self, offset: [u32; 3]) {
        self.global_offset = offset;
        write_vectors(
            &mut self.payload,
            &self.code.layout.global_offset_at,
            offset,
        );
    }

    pub fn set_split(&mut self, split: LocalMemorySplit) {
        self.split = split;
        self.walker.set_local_memory(self.local_memory, split);
    }
}

impl CacheConfig {
    pub(crate) fn split(self) -> LocalMemorySplit {
        match self {
            Self::LargeLocalMemory => LocalMemorySplit::ManyGroups,
            Self::LargeCache => LocalMemorySplit::OneGroup,
        }
    }
}

/// `places` are of the layout that `payload` has.
#[inline(always)]
fn write_vectors(payload: &mut [Block], places: &[Vector], value: [u32; 3]) {
    let words = payload.as_flattened_mut();
    for place in places {
        // SAFETY: the layout has counted each vector among the shared values.
        place.for_each(|index, axis| unsafe { *words.get_unchecked_mut(index) = value[axis] });
    }
}

/// How far a kernel reaches before any raw pointer is set.
fn reach_of(layout: &KernelLayout) -> Reach {
    let may_hold_pointer =
        |it: &Argument| it.kind() == ArgumentKind::Value && it.size() >= size_of::<u64>();
    match layout.arguments.iter().any(may_hold_pointer) {
        _ if layout.follows_pointers => Reach::Any,
        true => Reach::Existing,
        false => Reach::Named,
    }
}
