//! The checks by which an append becomes a command, for a list or a recorder alike.

use smallvec::SmallVec;

use super::append::Append;
use super::checks::Identity;
use super::immediate::List;
use super::options::Order;
use super::recorder::Recorder;
use super::region::check_region;
use crate::api::{Context, Kernel, Span};
use crate::device::Device;
use crate::encode::{COUNTS_BYTES, Command};
use crate::error::{Result, ensure};
use crate::transfer::{Bytes, Memory, Rows};

/// Where appends go. It cannot be named outside this crate, which seals [`Append`].
pub enum Sink<'a> {
    List(&'a mut List),
    Recorder(&'a mut Recorder),
}

macro_rules! appendable {
    ($($name:ident),+) => {$(
        impl Append for $name {
            #[inline]
            fn sink(&mut self) -> Sink<'_> {
                Sink::$name(self)
            }

            fn context(&self) -> &Context {
                &self.identity.context
            }

            fn device(&self) -> &Device {
                &self.identity.member.device
            }
        }
    )+};
}

appendable!(List, Recorder);

impl Sink<'_> {
    #[inline]
    pub(super) fn identity(&self) -> &Identity {
        match self {
            Self::List(list) => &list.identity,
            Self::Recorder(recorder) => &recorder.identity,
        }
    }

    /// Checks the order, and appends a command that has been checked.
    #[inline]
    pub(super) fn append(self, command: &Command<'_>, order: Order<'_>) -> Result<()> {
        match self {
            Self::List(list) => list.append(command, order),
            Self::Recorder(recorder) => recorder.append(command, order),
        }
    }

    /// [`Self::append`] for the commonest commands, each of which gets its own machine code.
    #[inline(always)]
    fn append_inline(self, command: &Command<'_>, order: Order<'_>) -> Result<()> {
        match self {
            Self::List(list) => list.append_inline(command, order),
            Self::Recorder(recorder) => recorder.append(command, order),
        }
    }

    #[inline(never)]
    pub(super) fn wait(self, order: Order<'_>) -> Result<()> {
        self.append_inline(&Command::Wait, order)
    }

    #[inline(never)]
    pub(super) fn write_timestamp(self, to: Bytes<&Memory>, order: Order<'_>) -> Result<()> {
        self.append_inline(&Command::WriteTimestamp(to), order)
    }

    /// Checks that the engine itself reaches `spans`.
    #[inline(always)]
    pub(super) fn reaching<const N: usize>(self, spans: [Span<'_>; N]) -> Result<Self> {
        for span in spans {
            self.identity().check_span(span)?;
        }
        Ok(self)
    }

    #[inline(always)]
    pub(super) fn launch(self, kernel: &Kernel, groups: &[u32; 3], order: Order<'_>) -> Result<()> {
        match self {
            Self::List(list) => list.launch_grid(kernel, groups, order.after, order.signal),
            sink => sink.append_launch(kernel, groups, false, order),
        }
    }

    /// [`Self::launch`], compiled into its caller.
    #[inline(always)]
    pub(super) fn launch_inline(
        self,
        kernel: &Kernel,
        groups: &[u32; 3],
        order: Order<'_>,
    ) -> Result<()> {
        match self {
            Self::List(list) => list.launch_inline(kernel, groups, order.after, order.signal),
            sink => sink.append_launch(kernel, groups, false, order),
        }
    }

    pub(super) fn launch_cooperative(
        self,
        kernel: &Kernel,
        groups: [u32; 3],
        order: Order<'_>,
    ) -> Result<()> {
        self.append_launch(kernel, &groups, true, order)
    }

    #[inline(never)]
    fn append_launch(
        self,
        kernel: &Kernel,
        groups: &[u32; 3],
        cooperative: bool,
        order: Order<'_>,
    ) -> Result<()> {
        let command = self.identity().launch(&kernel.state, groups, cooperative)?;
        self.append(&command, order)
    }

    pub(super) fn launch_indirect(
        self,
        kernels: &[&Kernel],
        count: Option<Bytes<&Memory>>,
        groups: Bytes<&Memory>,
        order: Order<'_>,
    ) -> Result<()> {
        let count = count.as_ref().map(|it| it.part(0, 4)).transpose()?;
        let groups = groups.part(0, COUNTS_BYTES * kernels.len() as u64)?;
        let (kernels, identity) = (kernels.iter().map(|it| &it.state), self.identity());
        identity.check_runs_kernels()?;
        // Only the engine will see the counts.
        for kernel in kernels.clone() {
            kernel.check_launch(&identity.space, &identity.member, [1; 3], false)?;
            kernel.check_uniform("an indirect launch")?;
        }
        let kernels: SmallVec<[_; 4]> = kernels.collect();
        let command = match &*kernels {
            [] => Command::Barrier,
            kernels => Command::LaunchIndirect {
                kernels,
                count,
                groups,
            },
        };
        self.append(&command, order)
    }

    #[inline(never)]
    pub(super) fn copy(
        self,
        to: Bytes<&Memory>,
        from: Bytes<&Memory>,
        order: Order<'_>,
    ) -> Result<()> {
        ensure!(
            to.size() == from.size(),
            InvalidArgument,
            "a copy needs equal sizes, but the target has {} bytes and the source {}",
            to.size(),
            from.size()
        );
        ensure!(
            to.address().0.abs_diff(from.address().0) >= to.size(),
            InvalidArgument,
            "a copy's source and target overlap"
        );
        let order = Order {
            is_download: to.memory().is_none(),
            ..order
        };
        self.append_inline(&Command::Copy { to, from }, order)
    }

    pub(super) fn copy_region(
        self,
        to: &Rows<&Memory>,
        from: &Rows<&Memory>,
        extent: [u64; 3],
        order: Order<'_>,
    ) -> Result<()> {
        check_region([to, from], extent)?;
        match extent.contains(&0) {
            true => self.append(&Command::Barrier, order),
            false => self.append(&Command::CopyRegion { to, from, extent }, order),
        }
    }

    pub(super) fn fill(self, to: Bytes<&Memory>, pattern: &[u8], order: Order<'_>) -> Result<()> {
        ensure!(
            !pattern.is_empty(),
            InvalidArgument,
            "a fill's pattern is empty"
        );
        self.append(&Command::Fill { to, pattern }, order)
    }
}
