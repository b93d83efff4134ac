//! `run`, with good input.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use crate::{Folder, bytes_of};

fn floats(values: impl IntoIterator<Item = u32>) -> Vec<u8> {
    bytes_of(values.into_iter().map(|value| (value as f32).to_bits()))
}

#[test]
fn an_output_is_zeroed_and_then_written() {
    let folder = Folder::new();
    folder.write("a", floats(0..21));
    folder.write("sum", [0xff; 1000]);
    let report = folder
        .run("run @basic.bmg vector_add --groups 3 --group-size 7 in:a in:a out:sum:0x59 --json")
        .json();
    assert_eq!(
        folder.read("sum"),
        [floats((0..21).map(|n| 2 * n)), vec![0; 5]].concat()
    );
    assert_eq!(report["outputs"][0]["bytes"], 0x59);
    assert_eq!(folder.names(), ["a", "sum"]);
}

#[test]
fn a_file_of_several_pieces_changes_in_place_through_a_link() {
    let folder = Folder::new();
    let (data, link) = (folder.0.path().join("data"), folder.0.path().join("link"));
    let mut expected = bytes_of(0..1_100_000);
    folder.write("data", &expected);
    fs::set_permissions(&data, Permissions::from_mode(0o640)).unwrap();
    symlink("data", &link).unwrap();
    folder
        .run("run @basic.bmg guarded_scale inout:link i32:-1 u32:5 --groups 2 --group-size 4")
        .succeeds();
    expected[..20].copy_from_slice(&bytes_of((0..5).map(u32::wrapping_neg)));
    assert!(folder.read("data") == expected);
    assert!(link.is_symlink());
    assert_eq!(data.metadata().unwrap().permissions().mode() & 0o777, 0o640);
}

#[test]
fn an_output_can_be_a_pipe() {
    let folder = Folder::new();
    folder.write("a", floats(0..4));
    let ended = folder
        .run("run @basic.bmg vector_add --groups 1 --group-size 4 in:a in:a out:/dev/stdout:16");
    assert_eq!(ended.succeeds().stdout, floats([0, 2, 4, 6]));
}

#[test]
fn an_empty_file_is_an_empty_buffer() {
    let folder = Folder::new();
    folder.write("data", []);
    folder
        .run("run @basic.bmg guarded_scale --groups 1 --group-size 8 inout:data i32:2 u32:0")
        .succeeds();
    assert!(folder.read("data").is_empty());
}
