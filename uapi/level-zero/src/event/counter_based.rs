//! Counter-based events in their core and `zex` forms, and sharing them with other processes.

use std::mem::offset_of;

use tilewright_runtime::{self as rt, EventFlags, zerocopy::transmute};

use super::Event;
use super::{checked_scopes, sync_mode};
use crate::abi::{Chain, Handle, In, Out, RawHandle};
use crate::context::Context;
use crate::device::Device;
use crate::status::{Code, Result, call, known, require};
use crate::sys::*;

/// The caller's own storage for a counter-based event (`docs/events.md`, E17 and E21).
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

    /// # Safety
    ///
    /// A host word must be null, or stay valid while the event uses it.
    #[inline]
    unsafe fn event(self, context: &Context, flags: EventFlags) -> Result<rt::Event> {
        match self {
            Self::None => Ok(context.address_space().event_with(flags)?),
            // SAFETY: the caller's promise.
            Self::External { device: word, .. } | Self::Aggregated { word, .. } => unsafe {
                self.event_on(word, context, flags)
            },
        }
    }

    /// [`Self::event`], for storage with this device `word`.
    ///
    /// # Safety
    ///
    /// As for [`Self::event`].
    unsafe fn event_on(
        self,
        word: *mut u64,
        context: &Context,
        flags: EventFlags,
    ) -> Result<rt::Event> {
        let address_space = context.address_space();
        require!(
            !word.is_null(),
            ZE_RESULT_ERROR_INVALID_ARGUMENT,
            "the event's device address is null"
        );
        let buffer = context.platform.allocation(word.cast())?.buffer;
        let span = buffer.slice((word.addr() - buffer.as_ptr().addr()) as u64..)?;
        Ok(match self {
            Self::External { host, target, .. } => {
                // SAFETY: the caller vouches for the word.
                let storage =
                    unsafe { rt::ExternalStorage::new(span, target).host_pointer(host.cast()) };
                address_space.external_event(storage, flags)?
            }
            Self::Aggregated {
                increment, target, ..
            } => address_space.aggregated_event(span, increment, target, flags)?,
            Self::None => unreachable!("it has no word"),
        })
    }
}

fn without_pool(runtime: rt::Event, scopes: [u32; 2]) -> Event {
    Event {
        runtime,
        pool: None,
        scopes,
    }
}

type CoreDesc = ze_event_counter_based_desc_t;
type ZexDesc = zex_counter_based_event_desc_t;

const _: () = assert!(
    size_of::<CoreDesc>() == size_of::<ZexDesc>()
        && offset_of!(CoreDesc, pNext) == offset_of!(ZexDesc, pNext)
        && offset_of!(CoreDesc, flags) == offset_of!(ZexDesc, flags)
        && offset_of!(CoreDesc, signal) == offset_of!(ZexDesc, signalScope)
        && offset_of!(CoreDesc, wait) == offset_of!(ZexDesc, waitScope)
);

// SAFETY: the two have one layout, as checked above.
unsafe impl tilewright_ffi::Abi<'_, ZexDesc> for CoreDesc {}

/// The `zex` descriptor has the same layout and flags, so this is `zexCounterBasedEventCreate2`
/// too.
pub unsafe extern "C" fn zeEventCounterBasedCreate(
    context: Handle<Context>,
    device: Handle<Device>,
    desc: In<ze_event_counter_based_desc_t>,
    event: Out<RawHandle<Event>>,
) -> Code {
    call(|| {
        let context = context.get()?;
        let (_, extensions, desc) = (context.member(device)?, Chain::of(desc)?, desc.get()?);
        known("a counter-based event's flags", desc.flags, 0x7f)?;
        let scopes = checked_scopes(desc.signal, desc.wait)?;
        let flags = EventFlags::from_bits_retain(desc.flags) | sync_mode(extensions)?;
        let storage = Storage::find(extensions)?;
        event.create(|| {
            // SAFETY: the specification has the caller keep a host word while the event uses it.
            let runtime = unsafe { storage.event(context, flags) }?;
            Ok(without_pool(runtime, scopes))
        })
    })
}

pub unsafe extern "C" fn zexCounterBasedEventCreate(
    context: Handle<Context>,
    device: Handle<Device>,
    device_word: *mut u64,
    host_word: *mut u64,
    target: u64,
    desc: In<ze_event_desc_t>,
    event: Out<RawHandle<Event>>,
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
        event.create(|| {
            // SAFETY: the specification has the caller keep a host word while the event uses it.
            let runtime = unsafe { storage.event(context, flags) }?;
            Ok(without_pool(runtime, scopes))
        })
    })
}

pub extern "C" fn zeEventCounterBasedGetDeviceAddress(
    event: Handle<Event>,
    target: Out<u64>,
    address: Out<u64>,
) -> Code {
    call(|| {
        let (event, target, address) = (event.get()?, target.required()?, address.required()?);
        let point = event.runtime.point()?;
        target.set(point.target);
        address.set(point.address);
        Ok(())
    })
}

pub extern "C" fn zeEventCounterBasedGetIpcHandle(
    event: Handle<Event>,
    handle: Out<ze_ipc_event_counter_based_handle_t>,
) -> Code {
    call(|| {
        let (event, handle) = (event.get()?, handle.required()?);
        let data = transmute!(event.runtime.export()?.to_bytes());
        handle.set(ze_ipc_event_counter_based_handle_t { data });
        Ok(())
    })
}

pub extern "C" fn zeEventCounterBasedOpenIpcHandle(
    context: Handle<Context>,
    handle: ze_ipc_event_counter_based_handle_t,
    event: Out<RawHandle<Event>>,
) -> Code {
    call(|| {
        let address_space = context.get()?.address_space();
        let handle = rt::IpcHandle::from_bytes(transmute!(handle.data));
        event.create(|| Ok(without_pool(address_space.import_event(&handle)?, [0; 2])))
    })
}

pub unsafe extern "C" fn zeEventCounterBasedCloseIpcHandle(event: Handle<Event>) -> Code {
    // SAFETY: the caller gives up its handle, and no other thread uses it.
    call(|| unsafe { event.release() })
}
