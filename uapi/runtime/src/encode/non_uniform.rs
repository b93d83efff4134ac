//! The walkers of a launch with non-uniform groups.

use tilewright_ring::{Encoder, Grid, PostSync};

use super::launcher::{Launcher, retire_surfaces};
use super::payload::write_range;
use crate::error::Result;
use crate::program::{KernelState, Needs};
use crate::submit::CommandBuffer;

impl Launcher {
    /// [`Self::launch`] for a kernel with a remainder. Its walkers run beside each other.
    #[inline(never)]
    pub(super) fn launch_non_uniform(
        &mut self,
        commands: &mut CommandBuffer,
        kernel: &KernelState,
        grid: Grid,
        groups: &[u32; 3],
        post_sync: PostSync,
    ) -> Result<()> {
        let parts = kernel.uniform_parts(grid, *groups);
        let needs = parts.clone().map(|part| kernel.needs_of(part));
        self.prepare(commands, needs.fold(Needs::default(), Needs::and))?;
        commands.reserve(Encoder::ORDER_DWORDS)?;
        commands.order_kernels();
        let mut resized = kernel.clone();
        for part in parts {
            resized.resize_unchecked(part.group_size);
            self.make_room(commands, &resized)?;
            // SAFETY: the room was just made.
            unsafe {
                self.write_launch(
                    commands,
                    &resized,
                    part.grid,
                    groups,
                    PostSync::None,
                    |heap, inline_data| write_range(&resized, kernel, groups, heap, inline_data),
                );
            }
            retire_surfaces(commands, kernel)?;
        }
        // A walker's post-sync would not wait for the other walkers.
        self.launch_nothing(commands, post_sync)
    }
}
