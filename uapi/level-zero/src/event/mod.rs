//! Events, and the calls that all their kinds share.

pub mod counter_based;
pub mod pool;
pub mod timestamp;

use tilewright_runtime::platform;
use tilewright_runtime::{self as rt, EventFlags};

use crate::abi::{Chain, Handle, In, Out, RawHandle, Shared, object, timeout};
use crate::status::{Code, Result, call, known, ready, require};
use crate::sys::*;
use pool::EventPool;

pub struct Event {
    pub runtime: rt::Event,
    pool: Option<Shared<EventPool>>,
    /// For signals and for waits. Every signal has the widest scope, whatever these say.
    scopes: [u32; 2],
}

object!(Event: _ze_event_handle_t);

impl Event {
    fn is_counter_based(&self) -> bool {
        self.pool
            .as_ref()
            .is_none_or(|pool| pool.is_counter_based())
    }
}

fn checked_scopes(signal: u32, wait: u32) -> Result<[u32; 2]> {
    known("an event's signal scope", signal, 0x7)?;
    known("an event's wait scope", wait, 0x7)?;
    Ok([signal, wait])
}

/// What a sync-mode descriptor asks for (`docs/events.md`, E16). Host waits sleep in any case.
fn sync_mode(extensions: Chain) -> Result<EventFlags> {
    let mode = extensions.find::<ze_event_sync_mode_desc_t>();
    let mode = mode.map_or(0, |mode| mode.syncModeFlags);
    require!(
        mode & ZE_EVENT_SYNC_MODE_FLAG_EXTERNAL_INTERRUPT_WAIT == 0,
        ZE_RESULT_ERROR_UNSUPPORTED_FEATURE,
        "there are no external interrupts"
    );
    Ok(match mode & ZE_EVENT_SYNC_MODE_FLAG_SIGNAL_INTERRUPT {
        0 => EventFlags::empty(),
        _ => EventFlags::INTERRUPT,
    })
}

pub extern "C" fn zeEventCreate(
    pool: Handle<EventPool>,
    desc: In<ze_event_desc_t>,
    event: Out<RawHandle<Event>>,
) -> Code {
    call(|| {
        let (pool, extensions, desc) = (pool.share()?, Chain::of(desc)?, desc.get()?);
        let scopes = checked_scopes(desc.signal, desc.wait)?;
        require!(
            desc.index < pool.count,
            ZE_RESULT_ERROR_INVALID_ARGUMENT,
            "the pool has {} events, so none has index {}",
            pool.count,
            desc.index
        );
        event.create(|| {
            Ok(Event {
                runtime: pool.event(desc.index, sync_mode(extensions)?)?,
                pool: Some(pool),
                scopes,
            })
        })
    })
}

pub unsafe extern "C" fn zeEventDestroy(event: Handle<Event>) -> Code {
    call(|| {
        // SAFETY: the caller gives up its handle, and no other thread uses it.
        let last = unsafe { event.release_into_value() }?;
        if let Some(Event {
            runtime,
            pool: Some(pool),
            ..
        }) = last
        {
            pool.give_back(runtime);
        }
        Ok(())
    })
}

pub extern "C" fn zeEventHostSignal(event: Handle<Event>) -> Code {
    call(|| Ok(event.get()?.runtime.host_signal()?))
}

pub extern "C" fn zeEventHostReset(event: Handle<Event>) -> Code {
    call(|| Ok(event.get()?.runtime.host_reset()?))
}

pub extern "C" fn zeEventHostSynchronize(event: Handle<Event>, nanoseconds: u64) -> Code {
    call(|| ready(platform::wait(&event.get()?.runtime, timeout(nanoseconds))?))
}

pub extern "C" fn zeEventQueryStatus(event: Handle<Event>) -> Code {
    call(|| ready(event.get()?.runtime.is_complete()?))
}

pub extern "C" fn zeEventGetEventPool(
    event: Handle<Event>,
    pool: Out<RawHandle<EventPool>>,
) -> Code {
    call(|| {
        let own = event.get()?.pool.as_ref();
        pool.set(own.map_or(RawHandle::NULL, Shared::handle))
    })
}

pub extern "C" fn zeEventGetSignalScope(event: Handle<Event>, scope: Out<u32>) -> Code {
    call(|| scope.set(event.get()?.scopes[0]))
}

pub extern "C" fn zeEventGetWaitScope(event: Handle<Event>, scope: Out<u32>) -> Code {
    call(|| scope.set(event.get()?.scopes[1]))
}

pub extern "C" fn zeEventGetCounterBasedFlags(event: Handle<Event>, flags: Out<u32>) -> Code {
    call(|| {
        let event = event.get()?;
        flags.set(match event.is_counter_based() {
            true => event.runtime.flags().bits() & 0x7f,
            false => 0,
        })
    })
}
