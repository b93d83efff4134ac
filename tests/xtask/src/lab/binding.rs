//! The bring-up tools on Linux itself, while a card goes from xe to vfio-pci and back.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::guest::{Guest, Machine};
use super::image::Image;
use super::report::Report;
use crate::workspace;

const DEADLINE: Duration = Duration::from_secs(300);

/// A check's name, its script, whether the script must succeed, and words that it must print.
type Step = (&'static str, &'static str, bool, &'static [&'static str]);

/// Each starts where the one before ended.
const STEPS: &[Step] = &[
    ("xe has the card", "load_xe probe_display=0", true, &[]),
    (
        "doctor names the cure",
        "tilewright doctor",
        false,
        &["xe, not vfio-pci", "sudo tilewright bind 0000:01:00.0"],
    ),
    (
        "a dry run changes nothing",
        "su user -c '/usr/local/bin/tilewright bind --dry-run'",
        true,
        &[
            "modprobe -a vfio-pci",
            "drivers/xe/unbind",
            "is bound to xe",
        ],
    ),
    (
        "bind needs root",
        "su user -c '/usr/local/bin/tilewright bind'",
        false,
        &["as root", "nothing has changed"],
    ),
    (
        "a card that xe has lent out is refused",
        "tilewright bind 3</dev/dri/renderD128",
        false,
        &["in use by", "--force"],
    ),
    (
        "a failing last step is taken back",
        "modprobe vfio-pci; mount --bind /dev/full /sys/bus/pci/drivers/vfio-pci/bind; tilewright bind",
        false,
        &["vfio-pci/bind` failed", "nothing has changed"],
    ),
    (
        "xe has the card again",
        "umount /sys/bus/pci/drivers/vfio-pci/bind; modprobe vfio_iommu_type1; ls /sys/bus/pci/devices/$(card)/drm",
        true,
        &["renderD"],
    ),
    (
        "bind",
        "tilewright bind 1:0.0 --bar-size max",
        true,
        &["is bound to vfio-pci, with a BAR of 16 GiB"],
    ),
    (
        "doctor finds no problem",
        "tilewright doctor",
        true,
        &["GuC 70."],
    ),
    (
        "selftest passes after xe has had the card",
        "tilewright selftest",
        true,
        &["0000:01:00.0 passed 13 of 13"],
    ),
    (
        "submit",
        "echo 10000002 10000004 0 cafef00d >batch; tilewright submit batch --engine bcs0",
        true,
        &["0x10000004: cafef00d"],
    ),
    (
        "reg attaches to a held card",
        "umask 0; tilewright selftest --until guc --hold card >log 2>&1 & echo $! >holder
         until test -S card; do kill -0 $!; sleep 1; done; tilewright reg --attach card dump",
        true,
        &["UKERNEL=0xf0", "ccs0.RING_HEAD"],
    ),
    (
        "another user may not attach",
        "su user -c '/usr/local/bin/tilewright reg --attach /tmp/card dump'",
        false,
        &["only root"],
    ),
    (
        "a card that VFIO has lent out is refused",
        "tilewright unbind",
        false,
        &["in use by tilewright"],
    ),
    (
        "the holder lets go",
        "kill $(cat holder); while test -L /proc/$(cat holder)/fd/0; do sleep 1; done; test ! -e card",
        true,
        &[],
    ),
    (
        "unbind",
        "tilewright unbind; ls /sys/bus/pci/devices/$(card)/drm",
        true,
        &["is bound to xe", "renderD"],
    ),
];

/// Boots one guest that has both drivers, and takes the steps.
pub fn run() -> Result<()> {
    let mut image = Image::new(&["xe", "vfio_pci", "vfio_iommu_type1"])?;
    image.add_program(&workspace::build("tilewright", "tilewright")?)?;
    let mut guest = Guest::boot("bind", &Machine::with("b580"), &image)?;
    let mut report = Report::new();
    for &(name, script, succeeds, words) in STEPS {
        let outcome = guest.run(script, DEADLINE)?;
        let result = (|| {
            let quiet = outcome.complaints().next().is_none();
            ensure!(quiet && outcome.status == i32::from(!succeeds), "{outcome}");
            outcome.says(words)
        })();
        report.record(name, result);
    }
    guest.finish()?;
    report.conclude()
}
