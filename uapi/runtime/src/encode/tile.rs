//! The work of one engine on each of a device's tiles.

use tilewright_ring::{Grid, PostSync};

use super::launcher::Launcher;
use crate::error::{ErrorKind, Result, likely};
use crate::program::KernelState;
use crate::submit::{CommandBuffer, Ring, Transfer};
use crate::transfer::CopyEngine;

/// Writes one tile's work to `output`: a ring, or a recording's command buffer.
pub(crate) struct TileEncoder<O> {
    pub output: O,
    /// None on a copy engine.
    pub(super) launcher: Option<Launcher>,
}

impl<O: AsMut<CommandBuffer>> TileEncoder<O> {
    pub fn new(output: O, launcher: Option<Launcher>) -> Self {
        Self { output, launcher }
    }

    #[inline(always)]
    pub fn commands(&mut self) -> &mut CommandBuffer {
        self.output.as_mut()
    }

    /// Runs kernels through `encode`. Returns whether they write `post_sync`'s value.
    #[inline(always)]
    pub(super) fn compute(
        &mut self,
        post_sync: PostSync,
        encode: impl FnOnce(&mut Launcher, &mut CommandBuffer) -> Result<()>,
    ) -> Result<bool> {
        let Some(launcher) = &mut self.launcher else {
            let why = "a list on a copy engine cannot run kernels";
            return Err(ErrorKind::Unsupported.because(why));
        };
        let (commands, has_post_sync) = (self.output.as_mut(), post_sync != PostSync::None);
        commands.before_kernels()?;
        encode(launcher, commands)?;
        commands.after_kernels(has_post_sync);
        Ok(has_post_sync)
    }

    /// Runs `grid`, a part of `groups`. Returns whether that writes `post_sync`'s value.
    #[inline(always)]
    pub fn launch(
        &mut self,
        kernel: &KernelState,
        grid: Grid,
        groups: [u32; 3],
        post_sync: PostSync,
    ) -> Result<bool> {
        let has_signalled = self.compute(
            post_sync,
            #[inline(always)]
            |launcher, commands| launcher.launch(commands, kernel, grid, groups, post_sync),
        )?;
        if has_signalled && kernel.stalls_to_signal() {
            self.commands().after_stall();
        }
        Ok(has_signalled)
    }

    /// [`Self::launch`] on a ring, for a whole grid with work, a kernel with no
    /// [late values](KernelState::has_late_values) and a post-sync. If anything must come first,
    /// this writes nothing and gives `None`.
    #[inline(always)]
    pub fn launch_if_ready(
        &mut self,
        kernel: &KernelState,
        grid: Grid,
        post_sync: PostSync,
    ) -> Option<()> {
        let commands = self.output.as_mut();
        likely(self.launcher.is_some())?;
        let launcher = self.launcher.as_ref()?;
        launcher.is_ready(commands, kernel)?;
        commands.order_kernels();
        commands.after_flushing_kernels();
        // SAFETY: being ready includes the room, beyond that for the barrier.
        if unsafe { launcher.write_launch(commands, kernel, grid, grid.count, post_sync) } {
            commands.after_stall();
        }
        Some(())
    }

    /// Allocates what a launch of `kernel` needs, so that the launch does not fail for lack of it.
    pub fn prepare_launch(&mut self, kernel: &KernelState) -> Result<()> {
        let (Some(launcher), commands) = (&mut self.launcher, self.output.as_mut()) else {
            return Ok(());
        };
        launcher.prepare(commands, kernel.needs)?;
        launcher.memory.provide(commands, kernel).map(drop)
    }

    /// Returns whether the transfer writes `post_sync`'s value.
    #[inline]
    pub(super) fn encode_transfer(
        &mut self,
        transfer: Transfer<'_>,
        post_sync: PostSync,
    ) -> Result<bool> {
        if self.launcher.is_none() {
            return self.commands().blit(transfer).map(|()| false);
        }
        self.compute(post_sync, |launcher, commands| match transfer {
            Transfer::Copy { to, from, bytes } => {
                launcher.copy(commands, to, from, bytes, post_sync)
            }
            Transfer::Region { to, from, extent } => {
                launcher.copy_region(commands, to, from, extent, post_sync)
            }
            Transfer::Fill { to, pattern, bytes } => {
                launcher.fill(commands, to, pattern, bytes, post_sync)
            }
        })
    }

    /// Call this when commands from elsewhere have run on the engine.
    pub fn forget_state(&mut self) {
        self.commands().forget_engine_state();
        if let Some(launcher) = &mut self.launcher {
            launcher.forget_state();
        }
    }
}

impl CopyEngine for TileEncoder<Ring> {
    #[inline]
    fn ring(&mut self) -> &mut Ring {
        &mut self.output
    }

    fn prepare_transfers(&mut self) -> Result<()> {
        (self.launcher.as_mut()).map_or(Ok(()), Launcher::prepare_builtins)
    }

    fn transfer(&mut self, transfer: Transfer<'_>, post_sync: PostSync) -> Result<bool> {
        self.encode_transfer(transfer, post_sync)
    }
}

/// The tiles of a device. A root device's secondary tiles take part only in ordinary launches.
pub(crate) struct Tiles<O> {
    pub first: TileEncoder<O>,
    pub secondary: Vec<TileEncoder<O>>,
}

impl<O: AsMut<CommandBuffer>> Tiles<O> {
    /// From at least one tile.
    pub fn new(tiles: impl Iterator<Item = Result<TileEncoder<O>>>) -> Result<Self> {
        let mut secondary = tiles.collect::<Result<Vec<_>>>()?;
        let first = secondary.remove(0);
        Ok(Self { first, secondary })
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut TileEncoder<O>> {
        std::iter::once(&mut self.first).chain(&mut self.secondary)
    }

    /// Takes back the commands that are not final yet.
    #[cold]
    pub fn roll_back(&mut self) {
        for tile in self.iter_mut() {
            tile.commands().roll_back();
            tile.forget_state();
        }
    }
}

#[inline]
pub(crate) fn whole_grid(groups: [u32; 3], cooperative: bool) -> Grid {
    Grid {
        first: [0; 3],
        count: groups,
        cooperative,
    }
}
