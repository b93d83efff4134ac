//! Copies and fills on a compute engine, by the kernels of `builtin.cl`.

use tilewright_ring::{GpuAddress, Grid, PostSync, Region};

use super::launcher::Launcher;
use crate::device::DeviceSet;
use crate::error::Result;
use crate::program::KernelState;
use crate::submit::CommandBuffer;
use crate::vm::Reach;

/// The bytes that a work-item writes, and the work-items of a group, as in `builtin.cl`.
const BLOCK: u64 = 16;
const GROUP: u64 = 128;

/// One list's instances of the kernels.
pub(super) struct Builtins {
    copy: KernelState,
    copy_region: KernelState,
    fill: KernelState,
    repeat: KernelState,
}

/// The groups that cover a row of `bytes` bytes, `misalignment` bytes into its first block.
fn groups_for(misalignment: u64, bytes: u64) -> u32 {
    // The largest row that this can count is 8 TiB, beyond any allocation.
    u32::try_from((misalignment + bytes).div_ceil(BLOCK * GROUP)).unwrap_or(u32::MAX)
}

impl Launcher {
    /// Copies `bytes` bytes.
    #[inline(always)]
    pub fn copy(
        &mut self,
        commands: &mut CommandBuffer,
        to: GpuAddress,
        from: GpuAddress,
        bytes: u64,
        post_sync: PostSync,
    ) -> Result<()> {
        let groups = [groups_for(to.0 % BLOCK, bytes), 1, 1];
        self.launch_builtin(commands, groups, post_sync, |Builtins { copy, .. }| {
            copy.set_address(0, to, false)?;
            copy.set_address(1, from, false)?;
            copy.set_value(2, bytes)?;
            Ok(copy)
        })
    }

    /// Copies a box of `width` bytes, `height` rows and `depth` slices, each below 2^32.
    pub fn copy_region(
        &mut self,
        commands: &mut CommandBuffer,
        to: Region,
        from: Region,
        [width, height, depth]: [u64; 3],
        post_sync: PostSync,
    ) -> Result<()> {
        let across = if width == 0 {
            0
        } else {
            groups_for(BLOCK - 1, width)
        };
        let groups = [across, height as u32, depth as u32];
        self.launch_builtin(
            commands,
            groups,
            post_sync,
            |Builtins { copy_region, .. }| {
                copy_region.set_address(0, to.start, false)?;
                copy_region.set_address(1, from.start, false)?;
                copy_region.set_value(2, width)?;
                copy_region.set_value(
                    3,
                    [
                        to.row_pitch,
                        to.slice_pitch,
                        from.row_pitch,
                        from.slice_pitch,
                    ],
                )?;
                Ok(copy_region)
            },
        )
    }

    /// Fills `bytes` bytes with `pattern`, which is not empty, repeated and cut short at the end.
    pub fn fill(
        &mut self,
        commands: &mut CommandBuffer,
        to: GpuAddress,
        pattern: &[u8],
        bytes: u64,
        post_sync: PostSync,
    ) -> Result<()> {
        let misalignment = to.0 % BLOCK;
        let groups = [groups_for(misalignment, bytes), 1, 1];
        if BLOCK.is_multiple_of(pattern.len() as u64) {
            let byte =
                |i: usize| pattern[i.wrapping_sub(misalignment as usize) & (pattern.len() - 1)];
            return self.launch_builtin(
                commands,
                groups,
                post_sync,
                |Builtins { fill, .. }| {
                    fill.set_address(0, to, false)?;
                    fill.set_value(1, bytes)?;
                    fill.set_value(2, std::array::from_fn::<u8, { BLOCK as usize }, _>(byte))?;
                    Ok(fill)
                },
            );
        }
        let address = commands.payload_from(pattern, self.units.payload_alignment())?;
        self.launch_builtin(
            commands,
            groups,
            post_sync,
            |Builtins { repeat, .. }| {
                repeat.set_address(0, to, false)?;
                repeat.set_value(1, bytes)?;
                repeat.set_address(2, address, false)?;
                repeat.set_value(3, pattern.len() as u32)?;
                Ok(repeat)
            },
        )
    }

    #[inline]
    fn launch_builtin(
        &mut self,
        commands: &mut CommandBuffer,
        groups: [u32; 3],
        post_sync: PostSync,
        choose: impl FnOnce(&mut Builtins) -> Result<&mut KernelState>,
    ) -> Result<()> {
        if groups.contains(&0) {
            return self.launch_nothing(commands, post_sync);
        }
        let mut builtins = match self.builtins.take() {
            Some(builtins) => builtins,
            None => self.load_builtins()?,
        };
        let grid = Grid {
            first: [0; 3],
            count: groups,
            cooperative: false,
        };
        let launched = choose(&mut builtins)
            .and_then(|kernel| self.launch(commands, kernel, grid, &groups, post_sync));
        self.builtins = Some(builtins);
        launched
    }

    /// Loads the kernels now, if they are not loaded yet.
    pub fn prepare_builtins(&mut self) -> Result<()> {
        if self.builtins.is_none() {
            self.builtins = Some(self.load_builtins()?);
        }
        Ok(())
    }

    #[cold]
    fn load_builtins(&self) -> Result<Box<Builtins>> {
        let module = self.memory.builtin_module()?;
        let kernel = |name| {
            let mut kernel = KernelState::new(module.code(name)?, DeviceSet::ALL)?;
            // Each transfer names the memory that its kernel touches.
            kernel.reach = Reach::Named;
            Ok(kernel)
        };
        Ok(Box::new(Builtins {
            copy: kernel("copy")?,
            copy_region: kernel("copy_region")?,
            fill: kernel("fill")?,
            repeat: kernel("repeat")?,
        }))
    }
}
