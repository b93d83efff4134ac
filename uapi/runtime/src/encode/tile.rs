//! The work of one engine on each of a device's tiles.

use tilewright_ring::{Grid, PostSync};

use super::launcher::Launcher;
use crate::error::{ErrorKind, Result};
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
        encode(launcher, self.output.as_mut())?;
        Ok(post_sync != PostSync::None)
    }

    /// Runs `grid`, a part of `groups` of one size. Returns whether that writes `post_sync`'s value.
    #[inline(always)]
    pub(super) fn launch(
        &mut self,
        kernel: &KernelState,
        grid: Grid,
        groups: &[u32; 3],
        post_sync: PostSync,
    ) -> Result<bool> {
        self.compute(
            post_sync,
            #[inline(always)]
            |launcher, commands| match grid.cooperative {
                true => launcher.launch_cooperative(commands, kernel, grid, post_sync),
                false => launcher.launch(commands, kernel, grid, groups, post_sync),
            },
        )
    }

    /// [`Self::launch`] for any kernel, even one with non-uniform groups.
    #[inline(always)]
    pub fn launch_share(
        &mut self,
        kernel: &KernelState,
        grid: Grid,
        groups: &[u32; 3],
        post_sync: PostSync,
    ) -> Result<bool> {
        if !kernel.has_several_parts || kernel.is_uniform() {
            return self.launch(kernel, grid, groups, post_sync);
        }
        self.compute(post_sync, |launcher, commands| {
            launcher.launch_non_uniform(commands, kernel, grid, groups, post_sync)
        })
    }

    pub fn runs_kernels(&self) -> bool {
        self.launcher.is_some()
    }

    /// Whether [`Self::get_ready`] has nothing to do.
    ///
    /// # Safety
    ///
    /// It must [run kernels](Self::runs_kernels).
    #[inline(always)]
    pub unsafe fn is_ready(&mut self, kernel: &KernelState) -> bool {
        // SAFETY: the caller's promise.
        let launcher = unsafe { self.launcher.as_ref().unwrap_unchecked() };
        launcher.is_ready(self.output.as_mut(), kernel)
    }

    /// Does all of a launch of `kernel` that can fail.
    pub fn get_ready(&mut self, kernel: &KernelState) -> Result<()> {
        let ready = |it: &mut Launcher, commands: &mut _| it.get_ready(commands, kernel);
        self.compute(PostSync::None, ready).map(drop)
    }

    /// The rest of [`Self::launch`], for all of `groups`.
    ///
    /// # Safety
    ///
    /// As for [`Launcher::launch_when_ready`].
    #[inline(always)]
    pub unsafe fn launch_when_ready(
        &mut self,
        kernel: &KernelState,
        groups: &[u32; 3],
        post_sync: PostSync,
    ) {
        let (commands, grid) = (self.output.as_mut(), whole_grid(groups, false));
        // SAFETY: the caller's promise, and only a tile with a launcher is ever ready.
        unsafe {
            let launcher = self.launcher.as_ref().unwrap_unchecked();
            launcher.launch_when_ready(commands, kernel, grid, groups, post_sync);
        }
    }

    /// Allocates what a launch of `kernel` needs, so that the launch does not fail for lack of it.
    pub fn prepare_launch(&mut self, kernel: &KernelState) -> Result<()> {
        let (Some(launcher), commands) = (&mut self.launcher, self.output.as_mut()) else {
            return Ok(());
        };
        launcher.prepare(commands, kernel.needs)?;
        launcher.memory.provide(commands, kernel)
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
pub(super) fn whole_grid<Count>(groups: Count, cooperative: bool) -> Grid<Count> {
    Grid {
        first: [0; 3],
        count: groups,
        cooperative,
    }
}
