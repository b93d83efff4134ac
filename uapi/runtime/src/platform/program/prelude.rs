//! The lines that go before a program's OpenCL C. They make the compiler's macros agree with what
//! the device reports, declare the pipes of reservation sets, and define the options' macros.

use std::collections::BTreeSet;

use super::super::error::Result;
use super::BuildTarget;
use super::options::{Macro, Options};
use crate::PIPE_HEADER;

const SETS_EXTENSION: &str = "cl_mobileye_reservation_sets";
const SETS_FEATURE: &str = "__opencl_c_mobileye_reservation_sets";
/// The names of the extension's type and of both its functions end in this.
pub(super) const PIPE_TYPE: &str = "rs_pipe_mobileye";

/// Clang allows an access qualifier only on an image or a classic pipe, and the devices have neither.
const PIPE_NAMES: &str = "\
typedef rs_pipe rs_pipe_mobileye;
#define read_rs_pipe_mobileye read_rs_pipe
#define write_rs_pipe_mobileye write_rs_pipe
#define read_only
#define __read_only
#define write_only
#define __write_only
";

/// What `ocloc` 26.27 defines for some card and version of the language, though it does not list it
/// for that card.
const UNLISTED_MACROS: [&str; 13] = [
    "__IMAGE_SUPPORT__",
    "__opencl_c_device_enqueue",
    "__opencl_c_ext_fp16_global_atomic_add",
    "__opencl_c_ext_fp16_local_atomic_add",
    "__opencl_c_images",
    "__opencl_c_pipes",
    "__opencl_c_read_write_images",
    "cl_intel_packed_yuv",
    "cl_intel_planar_yuv",
    "cl_khr_3d_image_writes",
    "cl_khr_depth_images",
    "cl_khr_gl_depth_images",
    "cl_khr_gl_msaa_sharing",
];

pub(super) fn offers_pipes(target: &BuildTarget) -> bool {
    target.reported.contains(&SETS_EXTENSION)
}

/// `source` behind its prelude. Messages give the source's own line numbers.
pub(super) fn prepend(
    source: &[u8],
    target: &BuildTarget,
    options: &Options,
    with_pipes: bool,
) -> Result<Vec<u8>> {
    let listed = target.device.compiler_features()?;
    let defined = listed.iter().map(String::as_str).chain(UNLISTED_MACROS);
    let absent: BTreeSet<_> = defined.filter(|it| !target.reported.contains(it)).collect();
    let mut text = String::new();
    if with_pipes {
        text += &format!("#line 1 \"tilewright_pipe.h\"\n{PIPE_HEADER}{PIPE_NAMES}");
    }
    text.extend(absent.iter().map(|name| format!("#undef {name}\n")));
    if offers_pipes(target) {
        text += &format!("#define {SETS_EXTENSION} 1\n#define {SETS_FEATURE} 1\n");
    }
    for definition in &options.macros {
        // Neither an open comment nor a backslash may run on into the next line.
        text += "#line 1 \"<options>\"\n";
        text += &match definition {
            Macro::Define(name, value) => format!("#define {name} {value} /**/\n"),
            Macro::Undefine(name) => format!("#undef {name}\n\n"),
        };
    }
    text += "#line 1 \"<source>\"\n";
    // The compiler takes a byte-order mark only at the very start.
    let source = source.strip_prefix("\u{feff}".as_bytes()).unwrap_or(source);
    Ok([text.as_bytes(), source].concat())
}
