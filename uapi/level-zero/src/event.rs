//! Event pools, ordinary events, and counter-based events in their core, pool and `zex` forms.

use std::time::Duration;

use tilewright_runtime::{self as rt, EventFlags, Order};

use crate::abi::{Chain, Extensible, Handle, In, Out, timeout};
use crate::context::Context;
use crate::device::Device;
use crate::driver::Driver;
use crate::status::{Code, Result, call, known, ready, require};
use crate::sys::*;

pub struct EventPool {
    context: Handle<Context>,
    flags: u32,
    count: u32,
    /// The kinds of list that may signal its events, if they are counter-based.
    counter_based: Option<EventFlags>,
}

/// The runtime's event comes first, so an array of handles is an array of references to those.
#[repr(C)]
pub struct Event {
    pub runtime: rt::Event,
    pool: Handle<EventPool>,
    is_counter_based: bool,
    /// For signals and for waits. Every signal has the widest scope, whatever these say.
    scopes: [u32; 2],
}

/// The last three arguments of an append.
#[derive(Clone, Copy)]
pub struct Ordering<'a> {
    pub waits: &'a [&'a rt::Event],
    pub signal: Option<&'a rt::Event>,
}

impl<'a> Ordering<'a> {
    #[inline(always)]
    pub fn new(signal: Handle<Event>, count: u32, waits: In<Handle<Event>>) -> Result<Self> {
        let handles = waits.optional_array(count)?;
        handles.iter().try_for_each(|event| event.get().map(drop))?;
        Ok(Self {
            // SAFETY: no handle is null, and each points at an `Event`, which starts with this type.
            waits: unsafe { std::slice::from_raw_parts(handles.as_ptr().cast(), handles.len()) },
            signal: signal.optional().map(|event| &event.runtime),
        })
    }

    /// For an append that is one of the runtime's.
    #[inline(always)]
    pub fn whole(self) -> Order<'a> {
        Order::new(self.waits, self.signal)
    }

    /// For one of the several that make up an append.
    pub fn part(self, is_first: bool, is_last: bool) -> Order<'a> {
        let waits = if is_first { self.waits } else { &[] };
        Order::new(waits, self.signal.filter(|_| is_last))
    }
}

pub fn wait(event: &rt::Event, timeout: Option<Duration>) -> Result {
    match timeout {
        Some(Duration::ZERO) => ready(event.is_complete()?),
        Some(timeout) => ready(event.wait_timeout(timeout)?),
        None => Ok(event.wait()?),
    }
}

pub extern "C" fn zeEventPoolCreate(
    context: Handle<Context>,
    desc: In<ze_event_pool_desc_t>,
    device_count: u32,
    devices: In<Handle<Device>>,
    pool: Out<Handle<EventPool>>,
) -> Code {
    call(|| {
        let (owner, desc) = (context.get()?, desc.get()?);
        let (flags, count) = (desc.flags, desc.count);
        known("an event pool's flags", flags, 0xf)?;
        require!(
            count > 0,
            ZE_RESULT_ERROR_INVALID_SIZE,
            "a pool needs at least one event"
        );
        for &device in devices.optional_array(device_count)? {
            owner.member(device)?;
        }
        require!(
            flags & ZE_EVENT_POOL_FLAG_IPC == 0,
            ZE_RESULT_ERROR_UNSUPPORTED_FEATURE,
            "a pool cannot be shared with another process; use counter-based events with IPC"
        );
        let extension = desc
            .extensions()
            .find::<ze_event_pool_counter_based_exp_desc_t>();
        let lists = EventFlags::IMMEDIATE | EventFlags::RECORDED;
        require!(
            extension.is_none_or(|it| it.flags == 0 || it.flags & lists.bits() != 0),
            ZE_RESULT_ERROR_INVALID_ARGUMENT,
            "a counter-based pool's flags must include IMMEDIATE or NON_IMMEDIATE"
        );
        let counter_based = extension.map(|it| EventFlags::from_bits_truncate(it.flags) & lists);
        pool.create(|| {
            Ok(EventPool {
                context,
                flags,
                count,
                counter_based,
            })
        })
    })
}

pub extern "C" fn zeEventPoolDestroy(pool: Handle<EventPool>) -> Code {
    call(|| pool.destroy())
}

pub extern "C" fn zeEventPoolGetContextHandle(
    pool: Handle<EventPool>,
    context: Out<Handle<Context>>,
) -> Code {
    call(|| context.set(pool.get()?.context))
}

pub extern "C" fn zeEventPoolGetFlags(pool: Handle<EventPool>, flags: Out<u32>) -> Code {
    call(|| flags.set(pool.get()?.flags))
}

impl Event {
    pub fn counter_based(runtime: rt::Event, scopes: [u32; 2]) -> Self {
        Self {
            runtime,
            pool: Handle::NULL,
            is_counter_based: true,
            scopes,
        }
    }
}

fn checked_scopes(signal: u32, wait: u32) -> Result<[u32; 2]> {
    known("an event's signal scope", signal, 0x7)?;
    known("an event's wait scope", wait, 0x7)?;
    Ok([signal, wait])
}

/// What a sync-mode descriptor asks for (rule E16). Host waits sleep in any case.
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
    pool_handle: Handle<EventPool>,
    desc: In<ze_event_desc_t>,
    event: Out<Handle<Event>>,
) -> Code {
    call(|| {
        let (pool, desc) = (pool_handle.get()?, desc.get()?);
        let scopes = checked_scopes(desc.signal, desc.wait)?;
        require!(
            desc.index < pool.count,
            ZE_RESULT_ERROR_INVALID_ARGUMENT,
            "the pool has {} events, so none has index {}",
            pool.count,
            desc.index
        );
        let mut flags = sync_mode(desc.extensions())?;
        flags.set(
            EventFlags::HOST_VISIBLE,
            pool.flags & ZE_EVENT_POOL_FLAG_HOST_VISIBLE != 0,
        );
        if pool.flags & ZE_EVENT_POOL_FLAG_KERNEL_MAPPED_TIMESTAMP != 0 {
            flags |= EventFlags::HOST_TIMESTAMP;
        } else if pool.flags & ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP != 0 {
            flags |= EventFlags::DEVICE_TIMESTAMP;
        }
        let context = &pool.context.get()?.runtime;
        event.create(|| {
            Ok(Event {
                runtime: match pool.counter_based {
                    Some(lists) => context.event_with(flags | lists)?,
                    None => context.resettable_event(flags)?,
                },
                pool: pool_handle,
                is_counter_based: pool.counter_based.is_some(),
                scopes,
            })
        })
    })
}

/// The caller's own storage for a counter-based event (rules E17 and E21).
enum Storage {
    None,
    External {
        device: *mut u64,
        host: *mut u64,
        target: u64,
    },
    Aggregated {
        word: *mut u64,
        increment: u64,
        target: u64,
    },
}

impl Storage {
    fn find(chain: Chain) -> Result<Self> {
        macro_rules! either {
            ($core:ty, $zex:ty, |$it:ident| $make:expr) => {
                (chain.find::<$core>().map(|$it| $make)).or(chain.find::<$zex>().map(|$it| $make))
            };
        }
        let external = either!(
            ze_event_counter_based_external_sync_allocation_desc_t,
            zex_counter_based_event_external_sync_alloc_properties_t,
            |it| Self::External {
                device: it.deviceAddress,
                host: it.hostAddress,
                target: it.completionValue
            }
        );
        let aggregated = either!(
            ze_event_counter_based_external_aggregate_storage_desc_t,
            zex_counter_based_event_external_storage_properties_t,
            |it| Self::Aggregated {
                word: it.deviceAddress,
                increment: it.incrementValue,
                target: it.completionValue
            }
        );
        require!(
            external.is_none() || aggregated.is_none(),
            ZE_RESULT_ERROR_INVALID_ARGUMENT,
            "an event has external storage or is aggregated, not both"
        );
        Ok(external.or(aggregated).unwrap_or(Self::None))
    }

    fn event(self, context: &Context, flags: EventFlags) -> Result<rt::Event> {
        let word = match self {
            Self::None => return Ok(context.runtime.event_with(flags)?),
            Self::External { device: word, .. } | Self::Aggregated { word, .. } => word,
        };
        require!(
            !word.is_null(),
            ZE_RESULT_ERROR_INVALID_ARGUMENT,
            "the event's device address is null"
        );
        let buffer = Driver::get()?
            .allocations
            .expect_in(context, word.cast())?
            .buffer;
        let span = buffer.slice((word.addr() - buffer.as_ptr().addr()) as u64..)?;
        Ok(match self {
            Self::External { host, target, .. } => {
                // SAFETY: the specification has the caller keep the word while the event uses it.
                let storage =
                    unsafe { rt::ExternalStorage::new(span, target).host_pointer(host.cast()) };
                context.runtime.external_event(storage, flags)?
            }
            Self::Aggregated {
                increment, target, ..
            } => context
                .runtime
                .aggregated_event(span, increment, target, flags)?,
            Self::None => unreachable!("returned above"),
        })
    }
}

/// The `zex` descriptor has the same layout and flags, so this is `zexCounterBasedEventCreate2` too.
pub extern "C" fn zeEventCounterBasedCreate(
    context: Handle<Context>,
    device: Handle<Device>,
    desc: In<ze_event_counter_based_desc_t>,
    event: Out<Handle<Event>>,
) -> Code {
    call(|| {
        let context = context.get()?;
        let (_, desc) = (context.member(device)?, desc.get()?);
        known("a counter-based event's flags", desc.flags, 0x7f)?;
        let scopes = checked_scopes(desc.signal, desc.wait)?;
        let flags = EventFlags::from_bits_retain(desc.flags) | sync_mode(desc.extensions())?;
        let storage = Storage::find(desc.extensions())?;
        event.create(|| Ok(Event::counter_based(storage.event(context, flags)?, scopes)))
    })
}

pub extern "C" fn zexCounterBasedEventCreate(
    context: Handle<Context>,
    device: Handle<Device>,
    device_word: *mut u64,
    host_word: *mut u64,
    target: u64,
    desc: In<ze_event_desc_t>,
    event: Out<Handle<Event>>,
) -> Code {
    call(|| {
        let context = context.get()?;
        let (_, desc) = (context.member(device)?, desc.get()?);
        let scopes = checked_scopes(desc.signal, desc.wait)?;
        let flags = EventFlags::IMMEDIATE | EventFlags::RECORDED | EventFlags::HOST_VISIBLE;
        let storage = match device_word.is_null() && host_word.is_null() {
            true => Storage::None,
            false => Storage::External {
                device: device_word,
                host: host_word,
                target,
            },
        };
        event.create(|| Ok(Event::counter_based(storage.event(context, flags)?, scopes)))
    })
}

pub extern "C" fn zeEventDestroy(event: Handle<Event>) -> Code {
    call(|| event.destroy())
}

pub extern "C" fn zeEventHostSignal(event: Handle<Event>) -> Code {
    call(|| Ok(event.get()?.runtime.host_signal()?))
}

pub extern "C" fn zeEventHostReset(event: Handle<Event>) -> Code {
    call(|| Ok(event.get()?.runtime.host_reset()?))
}

pub extern "C" fn zeEventHostSynchronize(event: Handle<Event>, nanoseconds: u64) -> Code {
    call(|| wait(&event.get()?.runtime, timeout(nanoseconds)))
}

pub extern "C" fn zeEventQueryStatus(event: Handle<Event>) -> Code {
    call(|| ready(event.get()?.runtime.is_complete()?))
}

pub extern "C" fn zeEventCounterBasedGetDeviceAddress(
    event: Handle<Event>,
    target: Out<u64>,
    address: Out<u64>,
) -> Code {
    call(|| {
        let (event, target, address) = (event.get()?, target.get()?, address.get()?);
        let point = event.runtime.point()?;
        (*target, *address) = (point.target, point.address);
        Ok(())
    })
}

pub extern "C" fn zeEventGetEventPool(event: Handle<Event>, pool: Out<Handle<EventPool>>) -> Code {
    call(|| pool.set(event.get()?.pool))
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
        flags.set(match event.is_counter_based {
            true => event.runtime.flags().bits() & 0x7f,
            false => 0,
        })
    })
}
