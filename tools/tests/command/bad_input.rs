//! Each mistake gets its exit status and a message, and leaves the files alone.

use std::fs;

use crate::Folder;

const ONE: &str = "--groups 1 --group-size 1";

#[track_caller]
fn refused(line: &str, status: i32, words: &[&str]) {
    let folder = Folder::new();
    folder.write("data", [0; 64]);
    folder.run(line).fails(status, words);
    assert_eq!(folder.names(), ["data"]);
    assert_eq!(folder.read("data"), [0; 64]);
}

#[test]
fn wrong_usage() {
    let add = "run @basic.bmg vector_add";
    refused("", 2, &["Usage"]);
    refused(&format!("{add} --groups 1"), 2, &["--group-size"]);
    refused(
        &format!("{add} --groups 0 --group-size 1"),
        2,
        &["--groups"],
    );
    refused(&format!("{add} {ONE} data"), 2, &["in:FILE"]);
    refused(
        &format!("{add} {ONE} in:data out:x:4 out:./x:4"),
        2,
        &["two arguments"],
    );
    refused("demo --size 17", 2, &["multiple of 16"]);
    refused("info --watchdog soon", 2, &["--watchdog"]);
    refused("info --stepping 7", 2, &["--stepping"]);
    refused("info --workarounds -nonesuch", 2, &["nonesuch"]);
    refused("info --device model:nonesuch", 2, &["nonesuch", "b580"]);
}

#[test]
fn missing_files() {
    let add = format!("run @basic.bmg vector_add {ONE}");
    refused(&format!("run absent.zebin k {ONE}"), 1, &["absent.zebin"]);
    refused(
        &format!("{add} in:data in:absent out:x:4"),
        1,
        &["cannot read absent"],
    );
    refused(
        &format!("{add} in:data in:data out:absent/x:4"),
        1,
        &["cannot write absent/x"],
    );
    refused(&format!("{add} in:data in:data out:.:4"), 1, &["directory"]);
}

#[test]
fn bad_firmware() {
    refused("info --firmware absent.bin", 1, &["absent.bin"]);
    refused("info --firmware data", 1, &["data", "truncated"]);
}

#[test]
fn a_failed_card_is_not_replaced() {
    refused("demo --device model:nonesuch,model:b580", 1, &["nonesuch"]);
}

#[test]
fn bad_modules() {
    refused(&format!("run data k {ONE}"), 1, &["cannot load data"]);
    refused(
        &format!("run @basic.pvc vector_add {ONE}"),
        1,
        &["-device bmg"],
    );
    let folder = Folder::new();
    let zebin = fs::read(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/kernels/demo.bmg.zebin"
    ))
    .unwrap();
    folder.write("cut", &zebin[..zebin.len() / 2]);
    folder
        .run(&format!("run cut reduce {ONE}"))
        .fails(1, &["cannot load cut", "truncated"]);
}

#[test]
fn wrong_kernel_or_arguments() {
    let scale = "run @basic.bmg guarded_scale";
    refused(
        &format!("{scale} {ONE} inout:data i32:1 f32:1"),
        1,
        &["ARG 3", "u32:N"],
    );
    refused(
        &format!("run @basic.bmg vector_sum {ONE}"),
        1,
        &["vector_sum", "vector_add"],
    );
    refused(
        &format!("{scale} {ONE} inout:data i32:1"),
        1,
        &["2 given, 3 needed"],
    );
    refused(
        &format!("{scale} {ONE} inout:data i64:1 u32:1"),
        1,
        &["ARG 2", "int factor: i32:N"],
    );
    refused(
        &format!("{scale} {ONE} u64:1 i32:1 u32:1"),
        1,
        &["ARG 1", "in:FILE"],
    );
    refused(
        &format!("{scale} --groups 1 --group-size 64,64 inout:data i32:1 u32:1"),
        1,
        &["1024"],
    );
    refused(
        &format!("run @local.bmg reverse {ONE} inout:data local:1M"),
        1,
        &["local memory"],
    );
}

#[test]
fn out_of_memory() {
    refused(
        &format!("run @basic.bmg guarded_scale {ONE} out:x:100G i32:1 u32:1"),
        1,
        &["ARG 1", "out of device memory"],
    );
}

#[test]
fn a_kernel_that_faults() {
    refused(
        &format!("run @faulty.bmg store_at {ONE} out:x:4 u64:0x123456000"),
        1,
        &["did not finish", "fault"],
    );
}

#[test]
fn a_kernel_that_never_ends() {
    refused(
        &format!("run @faulty.bmg never_ends {ONE} inout:data --watchdog 50ms"),
        1,
        &["did not finish", "--watchdog"],
    );
}
