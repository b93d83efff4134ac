//! One command of a graph.

use crate::platform::error::Result;
use crate::platform::{Launch, Transfer};
use crate::{Append, List, MutableLaunch, Order, Recorder, ReservationSet};

pub(super) enum Command {
    /// It only waits.
    Barrier,
    Transfer(Transfer),
    Launch(Box<Launch>),
    /// With the launches that its members were made from.
    Set(Box<ReservationSet>, Vec<Launch>),
}

impl Command {
    pub fn launches(&self) -> &[Launch] {
        match self {
            Self::Barrier | Self::Transfer(_) => &[],
            Self::Launch(launch) => std::slice::from_ref(launch),
            Self::Set(_, members) => members,
        }
    }

    /// Whether [`Self::prepare`] can have anything to do.
    pub fn migrates(&self) -> bool {
        match self {
            Self::Transfer(transfer) => transfer.migrates(),
            _ => self.launches().iter().any(Launch::migrates),
        }
    }

    /// Brings its memory to the device of `list`.
    pub fn prepare(&self, list: &mut List) -> Result<()> {
        match self {
            Self::Transfer(transfer) => transfer.prepare(list),
            _ => self.launches().iter().try_for_each(|it| it.prepare(list)),
        }
    }

    /// Records it, and names it if it `is_mutable`.
    ///
    /// # Safety
    ///
    /// As for [`Append::launch`].
    pub unsafe fn record(
        &self,
        to: &mut Recorder,
        is_mutable: bool,
    ) -> Result<Option<MutableLaunch>> {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Self::Launch(it) if is_mutable => {
                    return Ok(Some(to.launch_mutable(
                        it.kernel(),
                        it.groups(),
                        &[],
                        Order::NONE,
                    )?));
                }
                Self::Set(set, _) if is_mutable => return Ok(Some(to.launch_set_mutable(set)?)),
                Self::Barrier => {}
                Self::Transfer(transfer) => transfer.append(to, Order::NONE)?,
                Self::Launch(launch) => launch.append(to, Order::NONE)?,
                Self::Set(set, _) => to.launch_set(set, Order::NONE)?,
            }
        }
        Ok(None)
    }
}

/// Whether a launch that is in no set has all its arguments. Anything else that is wrong is an error.
pub(super) fn is_complete(launch: &Launch) -> Result<bool> {
    let state = &launch.kernel().state;
    state.check_has_no_pipe()?;
    match state.check_all_set() {
        Ok(()) => launch.check().map(|()| true),
        Err(_) => Ok(false),
    }
}
