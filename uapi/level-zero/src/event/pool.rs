//! Event pools: ordinary, counter-based, and shared with other processes.

use tilewright_runtime::platform::{SharedPool, SpareEvents};
use tilewright_runtime::{self as rt, EventFlags, zerocopy::transmute};

use crate::abi::{Chain, Handle, In, InArray, Out, RawHandle, Shared, object, optional_array};
use crate::context::Context;
use crate::device::Device;
use crate::status::{Code, Result, call, fail, known, require};
use crate::sys::*;

pub struct EventPool {
    context: Shared<Context>,
    flags: u32,
    pub(super) count: u32,
    kind: Kind,
}

object!(EventPool: _ze_event_pool_handle_t);

enum Kind {
    Ordinary(SpareEvents),
    /// With the kinds of list that may signal its events.
    CounterBased(EventFlags),
    Exportable(SharedPool),
    Imported(SharedPool),
}

impl Kind {
    fn new(context: &Context, desc: In<ze_event_pool_desc_t>) -> Result<Self> {
        let (extensions, desc) = (Chain::of(desc)?, desc.get()?);
        let is_shared = desc.flags & ZE_EVENT_POOL_FLAG_IPC != 0;
        let extension = extensions.find::<ze_event_pool_counter_based_exp_desc_t>();
        let Some(extension) = extension else {
            return Ok(match is_shared {
                true => Self::Exportable(SharedPool::new(context.address_space(), desc.count)?),
                false => Self::Ordinary(SpareEvents::new(event_flags(desc.flags))),
            });
        };
        require!(
            !is_shared,
            ZE_RESULT_ERROR_UNSUPPORTED_FEATURE,
            "a counter-based pool cannot have IPC; use zeEventCounterBasedCreate"
        );
        let lists = EventFlags::from_bits_truncate(extension.flags)
            & (EventFlags::IMMEDIATE | EventFlags::RECORDED);
        require!(
            extension.flags == 0 || !lists.is_empty(),
            ZE_RESULT_ERROR_INVALID_ARGUMENT,
            "a counter-based pool's flags must include IMMEDIATE or NON_IMMEDIATE"
        );
        Ok(Self::CounterBased(lists))
    }
}

/// What a pool's `flags` give each of its events.
#[inline]
fn event_flags(flags: u32) -> EventFlags {
    let has = |flag| flags & flag != 0;
    let mut given = EventFlags::empty();
    given.set(
        EventFlags::HOST_VISIBLE,
        has(ZE_EVENT_POOL_FLAG_HOST_VISIBLE),
    );
    if has(ZE_EVENT_POOL_FLAG_KERNEL_MAPPED_TIMESTAMP) {
        given |= EventFlags::HOST_TIMESTAMP;
    } else if has(ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP) {
        given |= EventFlags::DEVICE_TIMESTAMP;
    }
    given
}

impl EventPool {
    /// Takes back one of its [events](Self::event).
    #[inline]
    pub(super) fn give_back(&self, event: rt::Event) {
        if let Kind::Ordinary(spares) = &self.kind {
            spares.give(event);
        }
    }

    pub(super) fn is_counter_based(&self) -> bool {
        matches!(self.kind, Kind::CounterBased(_))
    }

    /// The runtime's event for the slot with this index.
    #[inline]
    pub(super) fn event(&self, index: u32, flags: EventFlags) -> Result<rt::Event> {
        let flags = flags | event_flags(self.flags);
        let context = self.context.address_space();
        Ok(match &self.kind {
            Kind::Ordinary(spares) => spares.take(context, flags)?,
            Kind::CounterBased(lists) => context.event_with(flags | *lists)?,
            Kind::Exportable(shared) => {
                let event = shared.events().event(index, flags)?;
                event.host_reset()?;
                event
            }
            // The exporter may have signalled it already.
            Kind::Imported(shared) => shared.events().event(index, flags)?,
        })
    }
}

pub unsafe extern "C" fn zeEventPoolCreate(
    context: Handle<Context>,
    desc: In<ze_event_pool_desc_t>,
    device_count: u32,
    devices: InArray<Handle<Device>>,
    pool: Out<RawHandle<EventPool>>,
) -> Code {
    call(|| {
        let context = context.share()?;
        let &ze_event_pool_desc_t { flags, count, .. } = desc.get()?;
        known("an event pool's flags", flags, 0xf)?;
        require!(
            count > 0,
            ZE_RESULT_ERROR_INVALID_SIZE,
            "a pool needs at least one event"
        );
        // SAFETY: the caller passes `device_count` devices.
        for &device in unsafe { optional_array(devices, device_count) }? {
            context.member(device)?;
        }
        pool.create(|| {
            Ok(EventPool {
                kind: Kind::new(&context, desc)?,
                context,
                flags,
                count,
            })
        })
    })
}

pub unsafe extern "C" fn zeEventPoolDestroy(pool: Handle<EventPool>) -> Code {
    // SAFETY: the caller gives up its handle, and no other thread uses it.
    call(|| unsafe { pool.release() })
}

pub extern "C" fn zeEventPoolGetContextHandle(
    pool: Handle<EventPool>,
    context: Out<RawHandle<Context>>,
) -> Code {
    call(|| context.set(pool.get()?.context.handle()))
}

pub extern "C" fn zeEventPoolGetFlags(pool: Handle<EventPool>, flags: Out<u32>) -> Code {
    call(|| flags.set(pool.get()?.flags))
}

pub extern "C" fn zeEventPoolGetIpcHandle(
    pool: Handle<EventPool>,
    handle: Out<ze_ipc_event_pool_handle_t>,
) -> Code {
    call(|| {
        let (pool, handle) = (pool.get()?, handle.required()?);
        let (Kind::Exportable(shared) | Kind::Imported(shared)) = &pool.kind else {
            let why = "only a pool made with ZE_EVENT_POOL_FLAG_IPC can be shared";
            return Err(fail(ZE_RESULT_ERROR_INVALID_SYNCHRONIZATION_OBJECT, why));
        };
        let data = transmute!(shared.handle()?);
        handle.set(ze_ipc_event_pool_handle_t { data });
        Ok(())
    })
}

/// A handle and its descriptor end with the pool.
pub extern "C" fn zeEventPoolPutIpcHandle(
    context: Handle<Context>,
    _handle: ze_ipc_event_pool_handle_t,
) -> Code {
    call(|| context.get().map(drop))
}

/// Timestamps are not shared, so the imported pool has none.
pub extern "C" fn zeEventPoolOpenIpcHandle(
    context: Handle<Context>,
    handle: ze_ipc_event_pool_handle_t,
    pool: Out<RawHandle<EventPool>>,
) -> Code {
    call(|| {
        let context = context.share()?;
        pool.create(|| {
            let shared = SharedPool::open(context.address_space(), transmute!(handle.data))?;
            Ok(EventPool {
                context,
                flags: ZE_EVENT_POOL_FLAG_IPC | ZE_EVENT_POOL_FLAG_HOST_VISIBLE,
                count: shared.events().count(),
                kind: Kind::Imported(shared),
            })
        })
    })
}

pub unsafe extern "C" fn zeEventPoolCloseIpcHandle(pool: Handle<EventPool>) -> Code {
    call(|| {
        require!(
            matches!(pool.get()?.kind, Kind::Imported(_)),
            ZE_RESULT_ERROR_INVALID_ARGUMENT,
            "the pool was not opened from a handle; use zeEventPoolDestroy"
        );
        // SAFETY: the caller gives up its handle, and no other thread uses it.
        unsafe { pool.release() }
    })
}
