//! The platform, contexts, and the life of handles.

use std::sync::Mutex;

use crate::client::*;

#[test]
fn with_no_card_the_platform_quietly_lists_no_device() {
    let printed = alone("model:b580", || {
        platform();
        unsafe { std::env::set_var("ZE_AFFINITY_MASK", "7") };
        let (all, mut count) = (CL_DEVICE_TYPE_ALL, 9);
        let code = cl!(clGetDeviceIDs(platform(), all, 0, null_mut(), &mut count));
        assert_eq!((code, count), (CL_DEVICE_NOT_FOUND, 0));
    });
    assert_eq!(printed.unwrap_or_default(), "");
}

#[test]
fn a_card_that_was_asked_for_and_fails_is_told_of_once() {
    let printed = alone("model:b999", || {
        for _ in 0..2 {
            let code = cl!(clGetDeviceIDs(
                NULL,
                CL_DEVICE_TYPE_GPU,
                0,
                null_mut(),
                &mut 0
            ));
            assert_eq!(code, CL_DEVICE_NOT_FOUND);
        }
    });
    if let Some(printed) = printed {
        assert_eq!(printed.matches("tilewright: ").count(), 1, "{printed}");
        assert!(printed.contains("b999"), "{printed}");
    }
}

#[test]
fn a_released_handle_is_refused() {
    // No other test may release enough objects for these handles to name new ones.
    alone("model:b580", || {
        let fixture = Fixture::new();
        let (queue, event) = (fixture.queue_with(0), fixture.user_event());
        ok!(clReleaseCommandQueue(queue));
        ok!(clReleaseEvent(event));
        for _ in 0..100 {
            ok!(clReleaseEvent(fixture.user_event()));
        }
        let live = fixture.user_event();
        assert_ne!(live, event);
        assert_eq!(cl!(clFinish(queue)), CL_INVALID_COMMAND_QUEUE);
        assert_eq!(cl!(clRetainEvent(event)), CL_INVALID_EVENT);
        assert_eq!(cl!(clReleaseEvent(event)), CL_INVALID_EVENT);
        assert_eq!(cl!(clFinish(live)), CL_INVALID_COMMAND_QUEUE);
        refused!(
            CL_INVALID_EVENT_WAIT_LIST,
            "a cl_event has been released",
            clEnqueueMarkerWithWaitList(fixture.queue, 1, &event, null_mut())
        );
    });
}

#[test]
fn a_context_lasts_while_a_queue_needs_it_even_if_released_too_often() {
    static ENDED: Mutex<Vec<usize>> = Mutex::new(Vec::new());
    unsafe extern "C" fn ended(_: Handle, data: Handle) {
        ENDED.lock().unwrap().push(data.addr());
    }
    let device = devices()[0];
    let context = context_of(&[device, device]);
    assert_eq!(
        info!(u32, clGetContextInfo(context, CL_CONTEXT_NUM_DEVICES)),
        1
    );
    for data in [1, 2] {
        ok!(clSetContextDestructorCallback(
            context,
            Some(ended),
            data as Handle
        ));
    }
    let queue = make!(clCreateCommandQueue(context, device, 0));
    ok!(clReleaseContext(context));
    refused!(CL_INVALID_CONTEXT, "released", clReleaseContext(context));
    assert_eq!(
        info!(Handle, clGetCommandQueueInfo(queue, CL_QUEUE_CONTEXT)),
        context
    );
    ok!(clFinish(queue));
    assert!(ENDED.lock().unwrap().is_empty());
    ok!(clReleaseCommandQueue(queue));
    assert_eq!(*ENDED.lock().unwrap(), [2, 1]);
}

#[test]
fn a_context_refuses_the_devices_and_events_of_another() {
    let (ours, theirs) = (Fixture::new(), Fixture::new());
    let refusal = try_make!(clCreateCommandQueue(ours.context, devices()[1], 0));
    assert_eq!(refusal, (NULL, CL_INVALID_DEVICE));
    assert!(last_error().contains("was not made with"));
    refused!(
        CL_INVALID_CONTEXT,
        "another context",
        clEnqueueMarkerWithWaitList(ours.queue, 1, &theirs.user_event(), null_mut())
    );
}
