//! User events, held commands, failure, callbacks and profiling.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use crate::client::*;

const OUT_OF_ORDER: u64 = CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE;
const CANCELLED: cl_int = CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST;

fn marker(queue: Handle, after: &[Handle]) -> Handle {
    let ((count, after), mut event) = (wait_list(after), NULL);
    ok!(clEnqueueMarkerWithWaitList(queue, count, after, &mut event));
    event
}

fn wait(event: Handle) -> cl_int {
    cl!(clWaitForEvents(1, &event))
}

/// Gives the status with which the callback is called.
fn listen(event: Handle, at: cl_int) -> Receiver<cl_int> {
    unsafe extern "C" fn send(_: Handle, status: cl_int, sender: Handle) {
        let _ = unsafe { Box::from_raw(sender.cast::<Sender<cl_int>>()) }.send(status);
    }
    let (sender, receiver) = channel::<cl_int>();
    let sender = Box::into_raw(Box::new(sender)).cast();
    ok!(clSetEventCallback(event, at, Some(send), sender));
    receiver
}

fn heard(receiver: &Receiver<cl_int>) -> cl_int {
    receiver.recv_timeout(Duration::from_secs(60)).unwrap()
}

#[test]
fn a_user_event_holds_its_dependants_and_no_other_queue() {
    let fixture = Fixture::new();
    let (gate, other, free) = (
        fixture.user_event(),
        fixture.queue_with(0),
        fixture.queue_with(0),
    );
    let first = marker(fixture.queue, &[gate]);
    let held = [first, marker(fixture.queue, &[]), marker(other, &[first])];
    assert_eq!(wait(marker(free, &[])), 0);
    assert_eq!(held.map(status), [CL_QUEUED; 3]);
    assert_eq!(status(gate), CL_SUBMITTED);
    ok!(clSetUserEventStatus(gate, CL_COMPLETE));
    ok!(clFinish(fixture.queue));
    ok!(clFinish(other));
    assert_eq!(held.map(status), [CL_COMPLETE; 3]);
    refused!(
        CL_INVALID_OPERATION,
        "set already",
        clSetUserEventStatus(gate, -1)
    );
}

#[test]
fn on_an_out_of_order_queue_only_a_barrier_holds_later_commands() {
    let fixture = Fixture::new();
    let queue = fixture.queue_with(OUT_OF_ORDER);
    let [gate, second_gate, open] = [(); 3].map(|()| fixture.user_event());
    ok!(clSetUserEventStatus(open, CL_COMPLETE));
    let (held, all) = (marker(queue, &[gate]), marker(queue, &[]));
    assert_eq!(wait(marker(queue, &[open])), 0);
    ok!(clEnqueueBarrierWithWaitList(
        queue,
        1,
        &second_gate,
        null_mut()
    ));
    let behind = marker(queue, &[open]);
    assert_eq!([held, all, behind].map(status), [CL_QUEUED; 3]);
    ok!(clSetUserEventStatus(second_gate, CL_COMPLETE));
    assert_eq!(wait(behind), 0);
    assert_eq!([held, all].map(status), [CL_QUEUED; 2]);
    ok!(clSetUserEventStatus(gate, CL_COMPLETE));
    ok!(clFinish(queue));
    assert_eq!([held, all].map(status), [CL_COMPLETE; 2]);
}

#[test]
fn a_failed_user_event_cancels_a_long_chain_and_the_queue_goes_on() {
    let fixture = Fixture::new();
    let gate = fixture.user_event();
    let mut last = marker(fixture.queue, &[gate]);
    for _ in 0..20_000 {
        ok!(clReleaseEvent(std::mem::replace(
            &mut last,
            marker(fixture.queue, &[])
        )));
    }
    let (of_gate, of_last) = (listen(gate, CL_COMPLETE), listen(last, CL_COMPLETE));
    ok!(clSetUserEventStatus(gate, -77));
    assert_eq!([gate, last].map(status), [-77, CANCELLED]);
    assert_eq!([heard(&of_gate), heard(&of_last)], [-77, CANCELLED]);
    assert_eq!(wait(last), CANCELLED);
    assert_eq!(status(marker(fixture.queue, &[gate])), CANCELLED);
    assert_eq!(wait(marker(fixture.queue, &[])), 0);
}

#[test]
fn releasing_an_unset_user_event_cancels_its_dependants() {
    let fixture = Fixture::new();
    let gate = fixture.user_event();
    let held = marker(fixture.queue, &[gate]);
    let callback = listen(gate, CL_COMPLETE);
    ok!(clReleaseEvent(gate));
    assert_eq!(heard(&callback), CL_INVALID_EVENT);
    ok!(clFinish(fixture.queue));
    assert_eq!(status(held), CANCELLED);
}

#[test]
fn finish_waits_for_a_command_that_another_thread_releases() {
    let fixture = Fixture::new();
    let gate = fixture.user_event();
    let held = marker(fixture.queue, &[gate]);
    let (queue, held) = (fixture.queue as usize, held as usize);
    let waiter = std::thread::spawn(move || {
        ok!(clFinish(queue as Handle));
        status(held as Handle)
    });
    std::thread::sleep(Duration::from_millis(20));
    ok!(clSetUserEventStatus(gate, CL_COMPLETE));
    assert_eq!(waiter.join().unwrap(), CL_COMPLETE);
}

#[test]
fn callbacks_come_with_no_further_call_after_all_is_released() {
    let fixture = Fixture::new();
    let gate = fixture.user_event();
    let event = marker(fixture.queue, &[gate]);
    let statuses = [CL_SUBMITTED, CL_RUNNING, CL_COMPLETE];
    let receivers = statuses.map(|it| listen(event, it));
    ok!(clReleaseEvent(event));
    drop(fixture);
    assert!(receivers.iter().all(|it| it.try_recv().is_err()));
    ok!(clSetUserEventStatus(gate, CL_COMPLETE));
    ok!(clReleaseEvent(gate));
    assert_eq!(receivers.each_ref().map(heard), statuses);
}

#[test]
fn a_command_has_four_rising_times_once_it_is_complete() {
    let fixture = Fixture::new();
    let (queue, gate) = (
        fixture.queue_with(CL_QUEUE_PROFILING_ENABLE),
        fixture.user_event(),
    );
    let (earlier, event) = (marker(queue, &[]), marker(queue, &[gate]));
    for (event, name) in [
        (event, CL_PROFILING_COMMAND_QUEUED),
        (gate, CL_PROFILING_COMMAND_END),
    ] {
        let code = cl!(clGetEventProfilingInfo(event, name, 0, NULL, &mut 0));
        assert_eq!(code, CL_PROFILING_INFO_NOT_AVAILABLE);
    }
    ok!(clSetUserEventStatus(gate, CL_COMPLETE));
    ok!(clFinish(queue));
    let times = |event| {
        let names = CL_PROFILING_COMMAND_QUEUED..=CL_PROFILING_COMMAND_END;
        Vec::from_iter(names.map(|name| info!(u64, clGetEventProfilingInfo(event, name))))
    };
    let (earlier, later) = (times(earlier), times(event));
    assert!(
        earlier.is_sorted() && later.is_sorted(),
        "{earlier:?} {later:?}"
    );
    assert!(
        0 < earlier[0] && earlier[3] < later[3],
        "{earlier:?} {later:?}"
    );
    assert_eq!(times(event), later);
}
