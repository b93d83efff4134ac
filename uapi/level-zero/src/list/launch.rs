//! Launches. None looks anything up.

use tilewright_runtime::platform;
use tilewright_runtime::{Append, Order};

use super::dependencies::Room;
use super::{Kind, List, append};
use crate::abi::{Chain, Handle, In, InArray, Tagged, optional_array};
use crate::event::Event;
use crate::kernel::Kernel;
use crate::status::{Code, Result, call};
use crate::sys::*;

type Cooperation = ze_command_list_append_launch_kernel_param_cooperative_desc_t;

#[inline(always)]
pub(super) fn counts(groups: &ze_group_count_t) -> &[u32; 3] {
    const { assert!(size_of::<ze_group_count_t>() == size_of::<[u32; 3]>()) };
    // SAFETY: it is a C structure of three `uint32_t`.
    unsafe { &*std::ptr::from_ref(groups).cast() }
}

/// Appends an ordinary launch, and drops `held` before a synchronous list waits.
///
/// # Safety
///
/// As for [`Append::launch`], and there must be as many waits as their count says.
#[inline(always)]
unsafe fn launch<T>(
    list: &List,
    kernel: &Kernel,
    groups: &[u32; 3],
    signal: Handle<Event>,
    wait_count: u32,
    waits: InArray<Handle<Event>>,
    held: T,
) -> Result {
    // The runtime's launch is compiled into the entry point for a list that needs no more.
    if wait_count <= 1
        && kernel.scope.allows_any_device()
        && let Some(mut list) = list.try_lock_asynchronous()
    {
        let signal = signal.optional()?.map(|event| &event.runtime);
        let awaited;
        let after: &[_] = match wait_count {
            0 => &[],
            _ => {
                // SAFETY: the caller vouches for the count.
                awaited = [&unsafe { optional_array(waits, 1) }?[0].get()?.runtime];
                &awaited
            }
        };
        let order = Order::new(after, signal);
        // SAFETY: the caller vouches for the kernel.
        return Ok(unsafe { list.launch_inline(&kernel.runtime, groups, order) }?);
    }
    std::hint::cold_path();
    // SAFETY: the caller's promise.
    unsafe { launch_any(list, kernel, groups, false, signal, wait_count, waits, held) }
}

/// # Safety
///
/// As for [`launch`].
#[inline(never)]
#[expect(
    clippy::too_many_arguments,
    reason = "a tuple would be built for every launch"
)]
unsafe fn launch_any<T>(
    list: &List,
    kernel: &Kernel,
    groups: &[u32; 3],
    cooperative: bool,
    signal: Handle<Event>,
    wait_count: u32,
    waits: InArray<Handle<Event>>,
    held: T,
) -> Result {
    let mut room = Room::new();
    // SAFETY: the caller vouches for the count.
    let events = unsafe { room.read(signal, wait_count, waits) }?;
    kernel.scope.check_device(&list.device)?;
    if let Kind::Regular {
        state,
        mutable: Some(commands),
        ..
    } = &list.kind
    {
        let (mut state, kernel, order) = (state.lock(), &kernel.runtime, events.order());
        let on = state.recorder()?;
        // SAFETY: the caller vouches for the kernel.
        return Ok(unsafe { (commands.lock()).launch(on, kernel, *groups, cooperative, order) }?);
    }
    append!(list, |on| {
        let _held = held;
        // SAFETY: the caller vouches for the kernel.
        unsafe {
            match cooperative {
                true => on.launch_cooperative(&kernel.runtime, *groups, events.order()),
                false => on.launch(&kernel.runtime, *groups, events.order()),
            }
        }
    })
}

/// # Safety
///
/// As for [`launch`].
#[inline(always)]
#[expect(clippy::too_many_arguments, reason = "as for `launch_any`")]
unsafe fn launch_with<T>(
    list: &List,
    kernel: &Kernel,
    groups: &[u32; 3],
    extensions: Chain,
    signal: Handle<Event>,
    wait_count: u32,
    waits: InArray<Handle<Event>>,
    held: T,
) -> Result {
    if extensions.is_empty() {
        // SAFETY: the caller's promise.
        return unsafe { launch(list, kernel, groups, signal, wait_count, waits, held) };
    }
    std::hint::cold_path();
    extensions.allow_only(&[Cooperation::STYPE])?;
    let cooperative = (extensions.find::<Cooperation>()).is_some_and(|it| it.isCooperative != 0);
    // SAFETY: the caller's promise.
    unsafe {
        launch_any(
            list,
            kernel,
            groups,
            cooperative,
            signal,
            wait_count,
            waits,
            held,
        )
    }
}

pub unsafe extern "C" fn zeCommandListAppendLaunchKernel(
    list: Handle<List>,
    kernel: Handle<Kernel>,
    groups: In<ze_group_count_t>,
    signal: Handle<Event>,
    wait_count: u32,
    waits: InArray<Handle<Event>>,
) -> Code {
    call(|| {
        let (list, kernel, groups) = (list.get()?, kernel.get()?, counts(groups.get()?));
        // SAFETY: the caller passes `wait_count` events, and answers for what the kernel does.
        unsafe { launch(list, kernel, groups, signal, wait_count, waits, ()) }
    })
}

pub unsafe extern "C" fn zeCommandListAppendLaunchCooperativeKernel(
    list: Handle<List>,
    kernel: Handle<Kernel>,
    groups: In<ze_group_count_t>,
    signal: Handle<Event>,
    wait_count: u32,
    waits: InArray<Handle<Event>>,
) -> Code {
    call(|| {
        let (list, kernel, groups) = (list.get()?, kernel.get()?, counts(groups.get()?));
        // SAFETY: the caller passes `wait_count` events, and answers for what the kernel does.
        unsafe { launch_any(list, kernel, groups, true, signal, wait_count, waits, ()) }
    })
}

pub unsafe extern "C" fn zeCommandListAppendLaunchKernelWithParameters(
    list: Handle<List>,
    kernel: Handle<Kernel>,
    groups: In<ze_group_count_t>,
    extensions: Chain,
    signal: Handle<Event>,
    wait_count: u32,
    waits: InArray<Handle<Event>>,
) -> Code {
    call(|| {
        let (list, kernel, groups) = (list.get()?, kernel.get()?, counts(groups.get()?));
        // SAFETY: the caller passes `wait_count` events, and answers for what the kernel does.
        unsafe {
            launch_with(
                list,
                kernel,
                groups,
                extensions,
                signal,
                wait_count,
                waits,
                (),
            )
        }
    })
}

pub unsafe extern "C" fn zeCommandListAppendLaunchKernelWithArguments(
    list: Handle<List>,
    kernel: Handle<Kernel>,
    groups: ze_group_count_t,
    size: ze_group_size_t,
    values: InArray<*const u8>,
    extensions: Chain,
    signal: Handle<Event>,
    wait_count: u32,
    waits: InArray<Handle<Event>>,
) -> Code {
    call(|| {
        let (list, kernel) = (list.get()?, kernel.get()?);
        let guard = kernel.launch_lock.lock();
        // SAFETY: the lock keeps other calls of this function off the kernel, and the specification
        // forbids any other call on it meanwhile.
        let settings = unsafe { kernel.runtime.get_mut() };
        settings.set_group_size([size.groupSizeX, size.groupSizeY, size.groupSizeZ])?;
        // SAFETY: the specification has the caller pass all the kernel's arguments so.
        unsafe { platform::set_arguments(settings, values.get(settings.arguments().len())?) }?;
        // SAFETY: the caller passes `wait_count` events, and answers for what the kernel does.
        unsafe {
            launch_with(
                list,
                kernel,
                counts(&groups),
                extensions,
                signal,
                wait_count,
                waits,
                guard,
            )
        }
    })
}
