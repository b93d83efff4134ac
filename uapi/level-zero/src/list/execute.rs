//! Executing regular lists, on a queue or on an immediate list.

use std::sync::Arc;

use smallvec::SmallVec;
use tilewright_runtime::{self as rt, Append, Order};

use super::dependencies::Room;
use super::{Kind, List, State};
use crate::abi::{Chain, Handle, InArray};
use crate::event::Event;
use crate::fence::Fence;
use crate::queue::Queue;
use crate::status::{Code, Result, call, fail, require};
use crate::sys::*;

/// The commands of a closed list, if they can run `on` a queue of the group with this ordinal.
fn recording(list: &List, on: &rt::List, ordinal: u32) -> Result<Arc<rt::Recording>> {
    let Kind::Regular { state, mutable, .. } = &list.kind else {
        let why = "an immediate list cannot be executed";
        return Err(fail(ZE_RESULT_ERROR_INVALID_COMMAND_LIST_TYPE, why));
    };
    require!(
        list.ordinal == ordinal,
        ZE_RESULT_ERROR_INVALID_COMMAND_LIST_TYPE,
        "the list is for queue group {}, not {ordinal}",
        list.ordinal
    );
    require!(
        list.context.address_space() == on.context() && list.device == *on.device(),
        ZE_RESULT_ERROR_INVALID_ARGUMENT,
        "the list was made for another device than {}, or in a context that is lost",
        on.device()
    );
    match &*state.lock() {
        State::Closed(recording) => {
            // Intel's driver does not insist that the list is closed again after an update.
            (mutable.iter()).try_for_each(|commands| commands.lock().apply(recording))?;
            Ok(recording.clone())
        }
        _ => Err(fail(
            ZE_RESULT_ERROR_INVALID_ARGUMENT,
            "the list is not closed",
        )),
    }
}

/// Executes closed lists one after another, or none of them if one cannot run here.
fn execute(on: &mut rt::List, ordinal: u32, lists: &[Handle<List>], order: Order) -> Result {
    let recordings = lists.iter().map(|list| recording(list.get()?, on, ordinal));
    let recordings = recordings.collect::<Result<SmallVec<[_; 4]>>>()?;
    let recordings: SmallVec<[_; 4]> = recordings.iter().map(Arc::as_ref).collect();
    Ok(on.execute_all(&recordings, order)?)
}

pub unsafe extern "C" fn zeCommandQueueExecuteCommandLists(
    queue: Handle<Queue>,
    count: u32,
    lists: InArray<Handle<List>>,
    fence: Handle<Fence>,
) -> Code {
    call(|| {
        let queue = queue.get()?;
        // SAFETY: the caller passes `count` lists.
        let lists = unsafe { lists.required()?.get(count as usize) }?;
        require!(
            count > 0,
            ZE_RESULT_ERROR_INVALID_SIZE,
            "there are no lists to execute"
        );
        let fence = fence.optional()?;
        require!(
            fence.is_none_or(|fence| fence.belongs_to(queue)),
            ZE_RESULT_ERROR_INVALID_SYNCHRONIZATION_OBJECT,
            "the fence belongs to another queue"
        );
        let mut on = queue.platform.lock();
        execute(&mut on, queue.ordinal, lists, Order::NONE)?;
        if let Some(fence) = fence {
            fence.arm(&on)?;
        }
        drop(on);
        queue.wait_if_synchronous()
    })
}

pub unsafe extern "C" fn zeCommandListImmediateAppendCommandListsExp(
    list: Handle<List>,
    count: u32,
    lists: InArray<Handle<List>>,
    signal: Handle<Event>,
    wait_count: u32,
    waits: InArray<Handle<Event>>,
) -> Code {
    call(|| {
        let queue = list.get()?.immediate()?;
        // SAFETY: the caller passes `count` lists.
        let lists = unsafe { lists.required()?.get(count as usize) }?;
        let mut room = Room::new();
        // SAFETY: the caller passes `wait_count` events.
        let events = unsafe { room.read(signal, wait_count, waits) }?;
        execute(
            &mut queue.platform.lock(),
            queue.ordinal,
            lists,
            events.order(),
        )?;
        queue.wait_if_synchronous()
    })
}

pub unsafe extern "C" fn zeCommandListImmediateAppendCommandListsWithParameters(
    list: Handle<List>,
    count: u32,
    lists: InArray<Handle<List>>,
    extensions: Chain,
    signal: Handle<Event>,
    wait_count: u32,
    waits: InArray<Handle<Event>>,
) -> Code {
    match call(|| extensions.allow_only(&[])) {
        // SAFETY: the specification asks the same of both calls' arguments.
        ZE_RESULT_SUCCESS => unsafe {
            zeCommandListImmediateAppendCommandListsExp(
                list, count, lists, signal, wait_count, waits,
            )
        },
        refusal => refusal,
    }
}
