//! Immediate and regular command lists. Their appends are in the files of this folder.

pub mod barrier;
pub mod copy;
mod dependencies;
pub mod execute;
pub mod fill;
pub mod hint;
pub mod indirect;
pub mod launch;
pub mod mutable;
pub mod region;
pub mod reservation_set;
pub mod timestamp;

use std::sync::Arc;

use tilewright_fork::sync::{Mutex, MutexGuard};
use tilewright_runtime as rt;

use crate::abi::{Chain, Handle, In, Out, RawHandle, Shared, object, timeout};
use crate::context::Context;
use crate::device::Device;
use crate::queue::Queue;
use crate::status::{Code, Result, call, fail, known};
use crate::sys::*;

pub struct List {
    kind: Kind,
    context: Shared<Context>,
    device: rt::Device,
    ordinal: u32,
}

object!(List: _ze_command_list_handle_t);

enum Kind {
    Immediate(Queue),
    Regular {
        flags: u32,
        options: rt::ListOptions,
        state: Mutex<State>,
        /// None unless the list is mutable. It is locked after the state.
        mutable: Option<Mutex<mutable::Commands>>,
    },
}

enum State {
    Open(Box<rt::Recorder>),
    Closed(Arc<rt::Recording>),
    /// Closing it failed.
    Broken,
}

/// Runs `$body` with `$to` as the list's [`rt::Append`], of either kind.
macro_rules! append {
    ($list:expr, |$to:ident| $body:expr) => {
        match &$list.kind {
            $crate::list::Kind::Immediate(queue) => {
                {
                    let $to = &mut *queue.platform.lock();
                    $body?;
                }
                queue.wait_if_synchronous()
            }
            $crate::list::Kind::Regular { state, .. } => {
                let mut state = state.lock();
                let $to = state.recorder()?;
                $body?;
                Ok(())
            }
        }
    };
}
use append;

impl State {
    fn recorder(&mut self) -> Result<&mut rt::Recorder> {
        match self {
            Self::Open(recorder) => Ok(recorder),
            _ => Err(fail(
                ZE_RESULT_ERROR_INVALID_ARGUMENT,
                "the list is closed; reset it first",
            )),
        }
    }
}

impl List {
    /// The runtime's list, if it is immediate and asynchronous, and no other thread has it.
    #[inline(always)]
    fn try_lock_asynchronous(&self) -> Option<MutexGuard<'_, rt::List>> {
        match &self.kind {
            Kind::Immediate(queue) if !queue.is_synchronous() => queue.platform.try_lock(),
            _ => None,
        }
    }

    /// The queue of an immediate list.
    fn immediate(&self) -> Result<&Queue> {
        match &self.kind {
            Kind::Immediate(queue) => Ok(queue),
            _ => Err(fail(
                ZE_RESULT_ERROR_INVALID_ARGUMENT,
                "the call needs an immediate list",
            )),
        }
    }
}

pub extern "C" fn zeCommandListCreate(
    context: Handle<Context>,
    device: Handle<Device>,
    desc: In<ze_command_list_desc_t>,
    list: Out<RawHandle<List>>,
) -> Code {
    call(|| {
        let context = context.share()?;
        let (device, extensions) = (context.member(device)?, Chain::of(desc)?);
        let is_mutable = (extensions.find::<ze_mutable_command_list_exp_desc_t>()).is_some();
        let desc = desc.get()?;
        let (ordinal, flags) = (desc.commandQueueGroupOrdinal, desc.flags);
        known("a list's flags", flags, 0x3f)?;
        let options = device.list_options(ordinal, flags & ZE_COMMAND_LIST_FLAG_IN_ORDER != 0)?;
        list.create(|| {
            let recorder = context.address_space().recorder(&device.runtime, options)?;
            let state = Mutex::new(State::Open(Box::new(recorder)));
            Ok(List {
                kind: Kind::Regular {
                    flags,
                    options,
                    state,
                    mutable: is_mutable.then(Mutex::default),
                },
                context,
                device: device.runtime.clone(),
                ordinal,
            })
        })
    })
}

pub extern "C" fn zeCommandListCreateImmediate(
    context: Handle<Context>,
    device: Handle<Device>,
    desc: In<ze_command_queue_desc_t>,
    list: Out<RawHandle<List>>,
) -> Code {
    call(|| {
        let (context, _) = (context.share()?, device.get()?);
        let &ze_command_queue_desc_t { flags, ordinal, .. } = desc.get()?;
        let in_order = flags & ZE_COMMAND_QUEUE_FLAG_IN_ORDER != 0;
        list.create(|| {
            Ok(List {
                kind: Kind::Immediate(Queue::new(&context, device, desc, in_order)?),
                context,
                device: device.get()?.runtime.clone(),
                ordinal,
            })
        })
    })
}

pub unsafe extern "C" fn zeCommandListDestroy(list: Handle<List>) -> Code {
    // SAFETY: the caller gives up its handle, and no other thread uses it.
    call(|| unsafe { list.release() })
}

pub extern "C" fn zeCommandListClose(list: Handle<List>) -> Code {
    call(|| {
        let Kind::Regular { state, mutable, .. } = &list.get()?.kind else {
            return Ok(());
        };
        let mut state = state.lock();
        *state = match std::mem::replace(&mut *state, State::Broken) {
            State::Open(recorder) => State::Closed(Arc::new(recorder.finish()?)),
            closed @ State::Closed(_) => closed,
            State::Broken => {
                let why = "closing the list failed before; reset it";
                return Err(fail(ZE_RESULT_ERROR_INVALID_ARGUMENT, why));
            }
        };
        match (&*state, mutable) {
            (State::Closed(recording), Some(commands)) => commands.lock().apply(recording),
            _ => Ok(()),
        }
    })
}

pub extern "C" fn zeCommandListReset(list: Handle<List>) -> Code {
    call(|| {
        let list = list.get()?;
        if let Kind::Regular {
            options,
            state,
            mutable,
            ..
        } = &list.kind
        {
            let mut state = state.lock();
            let recorder = match &*state {
                State::Open(recorder) => recorder.replacement(),
                State::Closed(recording) => recording.replacement(),
                State::Broken => (list.context.address_space()).recorder(&list.device, *options),
            };
            *state = State::Open(Box::new(recorder?));
            if let Some(commands) = mutable {
                *commands.lock() = mutable::Commands::default();
            }
        }
        Ok(())
    })
}

pub extern "C" fn zeCommandListHostSynchronize(list: Handle<List>, nanoseconds: u64) -> Code {
    call(|| list.get()?.immediate()?.synchronize(timeout(nanoseconds)))
}

pub extern "C" fn zeCommandListGetDeviceHandle(
    list: Handle<List>,
    device: Out<RawHandle<Device>>,
) -> Code {
    call(|| device.set(Device::handle_of(Some(&list.get()?.device))?))
}

pub extern "C" fn zeCommandListGetContextHandle(
    list: Handle<List>,
    context: Out<RawHandle<Context>>,
) -> Code {
    call(|| context.set(list.get()?.context.handle()))
}

pub extern "C" fn zeCommandListGetOrdinal(list: Handle<List>, ordinal: Out<u32>) -> Code {
    call(|| ordinal.set(list.get()?.ordinal))
}

pub extern "C" fn zeCommandListIsImmediate(list: Handle<List>, answer: Out<u8>) -> Code {
    call(|| answer.set(matches!(list.get()?.kind, Kind::Immediate(_)).into()))
}

pub extern "C" fn zeCommandListGetFlags(list: Handle<List>, to: Out<u32>) -> Code {
    call(|| match &list.get()?.kind {
        Kind::Regular { flags, .. } => to.set(*flags),
        Kind::Immediate(_) => Err(fail(
            ZE_RESULT_ERROR_INVALID_ARGUMENT,
            "the call needs a regular list",
        )),
    })
}

pub extern "C" fn zeCommandListImmediateGetIndex(list: Handle<List>, index: Out<u32>) -> Code {
    call(|| index.set(list.get()?.immediate()?.index))
}

pub extern "C" fn zeCommandListImmediateGetFlags(list: Handle<List>, flags: Out<u32>) -> Code {
    call(|| flags.set(list.get()?.immediate()?.flags))
}

pub extern "C" fn zeCommandListImmediateGetMode(list: Handle<List>, mode: Out<u32>) -> Code {
    call(|| mode.set(list.get()?.immediate()?.mode))
}

pub extern "C" fn zeCommandListImmediateGetPriority(
    list: Handle<List>,
    priority: Out<u32>,
) -> Code {
    call(|| priority.set(list.get()?.immediate()?.priority))
}
