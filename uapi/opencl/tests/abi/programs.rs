//! Programs, as far as they need no real compiler. `tests/lab/opencl/programs.c` has the rest.

use std::ffi::CStr;
use std::os::unix::fs::PermissionsExt;

use crate::client::*;

const ZEBIN: &[u8] = include_bytes!("../../../runtime/examples/support/scale.bmg.zebin");
const OTHER_CARDS: &[u8] = include_bytes!("../../../runtime/examples/support/scale.pvc.zebin");
/// A module whose only content is the 32-bit specialisation constant 7, with the value 1.
const SPIRV: [u32; 17] = [
    0x0723_0203,
    0x1_0000,
    0,
    3,
    0,
    0x4_0047,
    2,
    1,
    7,
    0x4_0015,
    1,
    32,
    0,
    0x4_0032,
    1,
    2,
    1,
];

fn of_source(context: Handle, source: &CStr) -> Handle {
    make!(clCreateProgramWithSource(
        context,
        1,
        &mut source.as_ptr(),
        null()
    ))
}

/// The program, its code, and each binary's status.
fn of_binaries(context: Handle, devices: &[Handle], files: &[&[u8]]) -> (Handle, i32, Vec<i32>) {
    let lengths = Vec::from_iter(files.iter().map(|it| it.len()));
    let files = Vec::from_iter(files.iter().map(|it| it.as_ptr()));
    let (count, mut statuses) = (files.len() as u32, vec![1; files.len()]);
    let (program, code) = try_make!(clCreateProgramWithBinary(
        context,
        count,
        devices.as_ptr(),
        lengths.as_ptr(),
        files.as_ptr().cast_mut(),
        statuses.as_mut_ptr()
    ));
    (program, code, statuses)
}

fn build(program: Handle, options: &CStr) -> cl_int {
    cl!(clBuildProgram(
        program,
        0,
        null(),
        options.as_ptr(),
        None,
        NULL
    ))
}

fn query(program: Handle, name: cl_program_info) -> Vec<u8> {
    let (mut bytes, mut size) = (vec![0_u8; 1024], 0);
    ok!(clGetProgramInfo(
        program,
        name,
        bytes.len(),
        bytes.as_mut_ptr().cast(),
        &mut size
    ));
    bytes[..size].to_vec()
}

fn binary(program: Handle) -> Vec<u8> {
    let mut file = vec![0; info!(usize, clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES))];
    let mut to: *mut u8 = file.as_mut_ptr();
    ok!(clGetProgramInfo(
        program,
        CL_PROGRAM_BINARIES,
        8,
        (&raw mut to).cast(),
        null_mut()
    ));
    file
}

fn build_status(program: Handle, device: Handle) -> cl_build_status {
    info!(
        i32,
        clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_STATUS)
    )
}

unsafe extern "C" fn count_call(_: Handle, calls: Handle) {
    unsafe { *calls.cast::<u32>() += 1 }
}

#[test]
fn a_source_is_its_strings_joined_without_zeroes() {
    let fixture = Fixture::new();
    let (strings, lengths) = (
        [c"ab".as_ptr(), c"\xb5d".as_ptr(), c"efg".as_ptr()],
        [3, 0, 1],
    );
    let program = make!(clCreateProgramWithSource(
        fixture.context,
        3,
        strings.as_ptr().cast_mut(),
        lengths.as_ptr()
    ));
    assert_eq!(query(program, CL_PROGRAM_SOURCE), b"ab\xb5de\0");
    assert_eq!(
        (query(program, CL_PROGRAM_IL), binary(program)),
        (vec![], vec![])
    );
    assert_eq!(build_status(program, fixture.device), CL_BUILD_NONE);
    refused!(
        CL_INVALID_PROGRAM_EXECUTABLE,
        "not been built",
        clGetProgramInfo(program, CL_PROGRAM_NUM_KERNELS, 0, NULL, null_mut())
    );
    assert_eq!(build(program, c"-D"), CL_INVALID_BUILD_OPTIONS);
    assert_eq!(build(program, c""), CL_COMPILER_NOT_AVAILABLE);
    assert_eq!(build_status(program, fixture.device), CL_BUILD_ERROR);
    let other = devices()[1];
    refused!(
        CL_INVALID_DEVICE,
        "is not for",
        clBuildProgram(program, 1, &other, null(), None, NULL)
    );
    refused!(
        CL_INVALID_VALUE,
        "disagree",
        clBuildProgram(program, 1, null(), null(), None, NULL)
    );
    ok!(clReleaseProgram(program));
    assert_eq!(build(program, c""), CL_INVALID_PROGRAM);
}

#[test]
fn a_zebin_is_built_and_given_back_as_it_is() {
    let Fixture {
        context, device, ..
    } = &Fixture::new();
    let (program, mut calls) = (of_binaries(*context, &[*device], &[ZEBIN]).0, 0_u32);
    ok!(clBuildProgram(
        program,
        0,
        null(),
        null(),
        Some(count_call),
        (&raw mut calls).cast()
    ));
    assert_eq!(
        (calls, build_status(program, *device)),
        (1, CL_BUILD_SUCCESS)
    );
    assert_eq!(query(program, CL_PROGRAM_KERNEL_NAMES), b"scale\0");
    assert_eq!(binary(program), ZEBIN);
    refused!(
        CL_INVALID_OPERATION,
        "no source",
        clCompileProgram(
            program,
            0,
            null(),
            null(),
            0,
            null(),
            null_mut(),
            None,
            NULL
        )
    );
    let linked = try_make!(clLinkProgram(
        *context,
        0,
        null(),
        null(),
        1,
        &program,
        None,
        NULL
    ));
    assert_eq!(linked, (NULL, CL_INVALID_OPERATION));
    ok!(clReleaseProgram(program));
}

#[test]
fn a_program_is_not_built_again_while_it_has_kernels() {
    let fixture = Fixture::new();
    let program = of_binaries(fixture.context, &[fixture.device], &[ZEBIN]).0;
    assert_eq!(build(program, c""), CL_SUCCESS);
    let kernel = make!(clCreateKernel(program, c"scale".as_ptr()));
    for kernel in [kernel, make!(clCloneKernel(kernel))] {
        assert_eq!(build(program, c""), CL_INVALID_OPERATION);
        assert_eq!(build_status(program, fixture.device), CL_BUILD_SUCCESS);
        ok!(clReleaseKernel(kernel));
    }
    assert_eq!(build(program, c""), CL_SUCCESS);
    ok!(clReleaseProgram(program));
}

#[test]
fn each_bad_binary_has_its_own_status() {
    let (devices, context) = (devices(), context_of(&devices()));
    for (file, code) in [
        (OTHER_CARDS, CL_INVALID_BINARY),
        (&ZEBIN[..ZEBIN.len() / 2], CL_INVALID_BINARY),
        (b"TWOBJECT", CL_INVALID_BINARY),
        (b"", CL_INVALID_VALUE),
    ] {
        let made = of_binaries(context, &devices, &[ZEBIN, file]);
        assert_eq!(made, (NULL, code, vec![CL_SUCCESS, code]));
    }
    ok!(clReleaseContext(context));
}

#[test]
fn an_object_of_spirv_has_its_specialisation_constants() {
    let Fixture {
        context, device, ..
    } = &Fixture::new();
    let (file, nine) = (
        SPIRV.map(u32::to_le_bytes).concat(),
        (&9_u32 as *const u32).cast(),
    );
    let truncated = try_make!(clCreateProgramWithIL(
        *context,
        file.as_ptr().cast(),
        file.len() - 4
    ));
    assert_eq!(truncated, (NULL, CL_INVALID_VALUE));
    let program = make!(clCreateProgramWithIL(
        *context,
        file.as_ptr().cast(),
        file.len()
    ));
    refused!(
        CL_INVALID_SPEC_ID,
        "constant 8",
        clSetProgramSpecializationConstant(program, 8, 4, nine)
    );
    refused!(
        CL_INVALID_VALUE,
        "4 bytes",
        clSetProgramSpecializationConstant(program, 7, 2, nine)
    );
    ok!(clSetProgramSpecializationConstant(program, 7, 4, nine));
    ok!(clCompileProgram(
        program,
        0,
        null(),
        null(),
        0,
        null(),
        null_mut(),
        None,
        NULL
    ));
    assert_eq!(query(program, CL_PROGRAM_IL), file);
    let object = binary(program);
    assert!(object.ends_with(&[2, 0, 0, 0, 9, 0, 0, 0]));
    let copy = of_binaries(*context, &[*device], &[&object]).0;
    let kind = info!(
        u32,
        clGetProgramBuildInfo(copy, *device, CL_PROGRAM_BINARY_TYPE)
    );
    assert_eq!(kind, CL_PROGRAM_BINARY_TYPE_COMPILED_OBJECT);
    for options in [c"-fast", c"-enable-link-options"] {
        let linked = try_make!(clLinkProgram(
            *context,
            0,
            null(),
            options.as_ptr(),
            1,
            &copy,
            None,
            NULL
        ));
        assert_eq!(linked, (NULL, CL_INVALID_LINKER_OPTIONS));
    }
}

#[test]
fn cards_of_one_kind_share_a_compilation() {
    alone("model:b580,model:b580", || {
        let (devices, folder) = (devices(), tempfile::tempdir().unwrap());
        let [compiler, zebin, calls] = ["ocloc", "zebin", "calls"].map(|it| folder.path().join(it));
        let script = "#!/bin/sh\n[ $1 = compile ] || exit 0\n\
                      echo >>\"${0%/*}/calls\"; cp \"${0%/*}/zebin\" module.zebin\n";
        std::fs::write(zebin, ZEBIN).unwrap();
        std::fs::write(&compiler, script).unwrap();
        std::fs::set_permissions(&compiler, PermissionsExt::from_mode(0o755)).unwrap();
        unsafe {
            std::env::set_var("TILEWRIGHT_OCLOC", compiler);
            std::env::set_var("TILEWRIGHT_CACHE", "off");
        }
        let program = of_source(context_of(&devices), c"");
        assert_eq!(build(program, c""), CL_SUCCESS, "{}", last_error());
        for device in devices {
            assert_eq!(build_status(program, device), CL_BUILD_SUCCESS);
        }
        assert_eq!(std::fs::read(calls).unwrap(), b"\n");
    });
}
