//! Turns kernels into commands.
#![allow(missing_docs, clippy::unused_self)]

use tilewright_ring::{GpuAddress, Grid, PostSync, Region};

use crate::context::Member;
use crate::list::Stream;
use crate::{Context, ErrorKind, Result};

pub enum Kernel {}

impl Kernel {
    pub(crate) fn check_launch(&self, _: &Context, _: &Member, _: [u32; 3], _: bool) -> Result<()> {
        match *self {}
    }
}

pub(crate) struct Launcher;

fn unsupported() -> Result<()> {
    Err(ErrorKind::Unsupported.because("compute lists run no kernels"))
}

impl Launcher {
    pub fn new(_: &Context, _: &Member, _tile: u32) -> Self {
        Self
    }
    pub fn launch(
        &mut self,
        _: &mut Stream,
        _: &Kernel,
        _: Grid,
        _: [u32; 3],
        _: PostSync,
    ) -> Result<()> {
        unsupported()
    }
    pub fn copy(
        &mut self,
        _: &mut Stream,
        _: GpuAddress,
        _: GpuAddress,
        _: u64,
        _: PostSync,
    ) -> Result<()> {
        unsupported()
    }
    pub fn copy_region(
        &mut self,
        _: &mut Stream,
        _: Region,
        _: Region,
        _: [u64; 3],
        _: PostSync,
    ) -> Result<()> {
        unsupported()
    }
    pub fn fill(
        &mut self,
        _: &mut Stream,
        _: GpuAddress,
        _: &[u8],
        _: u64,
        _: PostSync,
    ) -> Result<()> {
        unsupported()
    }
    pub fn forget_state(&mut self) {}
}
