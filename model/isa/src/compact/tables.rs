//! The compaction tables of each generation.
//!
//! Index positions: Mesa src/intel/compiler/brw_inst.h. Entries and where their bits go: IGC
//! visa/iga/GEDLibrary, ged_compaction_tables.cpp and ged_mapping_tables.cpp.

use super::{Compaction, Lookup};
use crate::bits::Field;

pub(crate) const XE_HPG: Compaction = Compaction {
    swsb: Field(15, 8),
    dst_register: Field(23, 16),
    basic: [XE_HPG_CONTROL, XE_HPG_DATA_TYPE, XE_HPG_SUBREGISTER, XE_HPG_SOURCE0],
    source1: XE_HPG_SOURCE1,
    ternary: [XE_HPG_TERNARY_CONTROL, XE_HPG_TERNARY_SOURCE, XE_HPG_TERNARY_SUBREGISTER],
    systolic: [XE_HPG_TERNARY_CONTROL, XE_HPG_TERNARY_SOURCE, XE_HPG_TERNARY_SUBREGISTER],
};

pub(crate) const XE_HPC: Compaction = Compaction {
    swsb: Field(17, 8),
    dst_register: Field(39, 32),
    basic: [XE_HPC_CONTROL, XE_HPC_DATA_TYPE, XE_HPC_SUBREGISTER, XE_HPC_SOURCE0],
    source1: XE_HPC_SOURCE1,
    ternary: [XE_HPC_TERNARY_CONTROL, XE_HPC_TERNARY_SOURCE, XE_HPC_TERNARY_SUBREGISTER],
    systolic: [SYSTOLIC_CONTROL, SYSTOLIC_SOURCE, XE_HPC_TERNARY_SUBREGISTER],
};

pub(crate) const XE2: Compaction = Compaction {
    swsb: Field(17, 8),
    dst_register: Field(39, 32),
    basic: [XE2_CONTROL, XE2_DATA_TYPE, XE2_SUBREGISTER, XE2_SOURCE0],
    source1: XE2_SOURCE1,
    ternary: [XE2_TERNARY_CONTROL, XE2_TERNARY_SOURCE, XE2_TERNARY_SUBREGISTER],
    systolic: [SYSTOLIC_CONTROL, SYSTOLIC_SOURCE, XE2_TERNARY_SUBREGISTER],
};

// `WIDE` marks the layouts of the generations with 64-byte registers.
const DATA_TYPE: &[Field] = &[Field(43, 35), Field(50, 46), Field(66, 66), Field(91, 88), Field(98, 98)];
const TERNARY_SOURCE: &[Field] = &[Field(35, 35), Field(47, 43), Field(66, 64), Field(87, 83), Field(91, 91), Field(98, 96), Field(114, 112)];
const TERNARY_SUBREGISTER: &[Field] = &[Field(55, 51), Field(71, 67), Field(103, 99), Field(119, 115)];
const WIDE_CONTROL: &[Field] = &[Field(28, 18), Field(32, 31), Field(34, 34), Field(95, 92)];
const WIDE_SUBREGISTER: &[Field] = &[Field(33, 33), Field(55, 51), Field(71, 67), Field(87, 87)];
const WIDE_SOURCE0: &[Field] = &[Field(45, 44), Field(65, 64), Field(86, 80)];
const WIDE_SOURCE1: &[Field] = &[Field(97, 96), Field(103, 99), Field(118, 112), Field(121, 120)];
const WIDE_TERNARY_CONTROL: &[Field] = &[Field(28, 18), Field(32, 31), Field(34, 34), Field(42, 36), Field(50, 48), Field(82, 80), Field(90, 88), Field(95, 92)];

const XE_HPG_CONTROL: Lookup = Lookup {
    index: &[Field(28, 24)],
    target: &[Field(28, 16), Field(34, 31), Field(95, 92)],
    entries: &[
        0x00004, 0x00003, 0x02000, 0x02004, 0x02003, 0x80004, 0x00024, 0xa0004,
        0x00000, 0x10004, 0x00013, 0x60004, 0x20004, 0x22004, 0x40004, 0x00104,
        0xa0003, 0x00184, 0x02001, 0x00144, 0x001c4, 0x82004, 0x00023, 0x00033,
        0xa2004, 0x80003, 0x22000, 0x10003, 0xa0084, 0x20003, 0x08003, 0x02024,
    ],
};

const XE_HPG_DATA_TYPE: Lookup = Lookup {
    index: &[Field(34, 30)],
    target: DATA_TYPE,
    entries: &[
        0xd6954, 0x06954, 0x02b54, 0x56d54, 0xd4954, 0xd2954, 0x54d54, 0x00800,
        0xd0954, 0x2eccc, 0xb68cc, 0x52d54, 0x96844, 0x50d54, 0x36ccc, 0x16c44,
        0x07154, 0x2cccc, 0x00822, 0x02844, 0x26c2a, 0x0ec22, 0x97044, 0x0694c,
        0x8c8cc, 0x06854, 0x2ec4c, 0x02822, 0x06834, 0x06814, 0x068d4, 0x02954,
    ],
};

const XE_HPG_SUBREGISTER: Lookup = Lookup {
    index: &[Field(39, 35)],
    target: &[Field(55, 51), Field(71, 67), Field(103, 99)],
    entries: &[
        0x0000, 0x4000, 0x1000, 0x3000, 0x0080, 0x2000, 0x5000, 0x0008,
        0x0100, 0x6000, 0x7000, 0x0200, 0x0004, 0x0300, 0x0280, 0x0180,
        0x0380, 0x001c, 0x0010, 0x000c, 0x0018, 0x0014, 0x0002, 0x0140,
        0x0040, 0x0084, 0x005c, 0x0042, 0x018c, 0x0020, 0x0060, 0x6300,
    ],
};

const XE_HPG_SOURCE0: Lookup = Lookup {
    index: &[Field(51, 48)],
    target: &[Field(45, 44), Field(65, 64), Field(87, 80)],
    entries: &[
        0x100, 0x000, 0x102, 0x101, 0x002, 0x200, 0x240, 0x340,
        0x300, 0x103, 0x001, 0xf10, 0x460, 0x140, 0x448, 0x202,
    ],
};

const XE_HPG_SOURCE1: Lookup = Lookup {
    index: &[Field(55, 52)],
    target: &[Field(97, 96), Field(121, 112)],
    entries: &[
        0x040, 0x000, 0x840, 0x800, 0x440, 0x8d0, 0x080, 0x0d0,
        0x0c0, 0xc40, 0x400, 0xc00, 0x118, 0x880, 0x809, 0x844,
    ],
};

const XE_HPG_TERNARY_CONTROL: Lookup = Lookup {
    index: &[Field(28, 24)],
    target: &[Field(28, 16), Field(34, 31), Field(42, 36), Field(50, 48), Field(82, 80), Field(90, 88), Field(95, 92)],
    entries: &[
        0x094540004, 0x094540003, 0x090540003, 0x094542003,
        0x090542003, 0x090540013, 0x094540013, 0x090542013,
        0x094542013, 0x094542004, 0x090540004, 0x094550004,
        0x094540024, 0x090542004, 0x094542000, 0x094550003,
        0x090542023, 0x090542033, 0x094542023, 0x094542033,
        0x090540033, 0x090540023, 0x027cc0003, 0x007cc4003,
        0x127cc4003, 0x107cc4003, 0x127cc0003, 0x007cc0003,
        0x027cc4003, 0x107cc0003, 0x16f544003, 0x16f540003,
    ],
};

const XE_HPG_TERNARY_SOURCE: Lookup = Lookup {
    index: &[Field(34, 30)],
    target: TERNARY_SOURCE,
    entries: &[
        0x120300, 0x120201, 0x160301, 0x120301, 0x160101, 0x160309, 0x140301, 0x160300,
        0x100300, 0x160b01, 0x162301, 0x160100, 0x100301, 0x122300, 0x122301, 0x120309,
        0x120101, 0x120308, 0x120100, 0x162300, 0x120b00, 0x140300, 0x120b01, 0x160b09,
        0x122100, 0x120900, 0x122900, 0x121100, 0x121900, 0x120500, 0x121500, 0x122500,
    ],
};

const XE_HPG_TERNARY_SUBREGISTER: Lookup = Lookup {
    index: &[Field(39, 35)],
    target: TERNARY_SUBREGISTER,
    entries: &[
        0x00000, 0x20000, 0x00180, 0xa0000, 0x80380, 0x60000, 0x40000, 0x02000,
        0x01000, 0xc0000, 0x80000, 0xe0000, 0x06000, 0x00080, 0x04000, 0x03000,
        0x05000, 0x07000, 0x00100, 0x00200, 0x00300, 0x00280, 0x00380, 0xc0380,
        0x20100, 0x20180, 0x40180, 0x80300, 0x80280, 0x60080, 0xa0380, 0x40080,
    ],
};

const XE_HPC_CONTROL: Lookup = Lookup {
    index: &[Field(22, 18)],
    target: WIDE_CONTROL,
    entries: &[
        0x00004, 0x00800, 0x00084, 0x00000, 0x00802, 0x00005, 0x00803, 0x00804,
        0x14802, 0x10802, 0x00801, 0x10800, 0x14800, 0x14803, 0x14004, 0x10803,
        0x10004, 0x08000, 0x14005, 0x0c000, 0x10005, 0x0c800, 0x04800, 0x00884,
        0x38800, 0x00003, 0x04004, 0x00104, 0x00125, 0x00002, 0x14025, 0x14015,
    ],
};

const XE_HPC_DATA_TYPE: Lookup = Lookup {
    index: &[Field(28, 26), Field(31, 30)],
    target: DATA_TYPE,
    entries: &[
        0xbe8ee, 0x00800, 0x06844, 0xd6954, 0x2ecee, 0x06954, 0x06866, 0x02b54,
        0x36cce, 0xb68cc, 0xde976, 0x07044, 0x2eccc, 0x068cc, 0x02a44, 0x02aac,
        0x2cccc, 0x36cee, 0x068ee, 0x00a40, 0xd4954, 0x08c44, 0x968ee, 0x04844,
        0x8c8cc, 0x07844, 0x0695a, 0x2ec4e, 0x36ccc, 0x0ec44, 0x2ecce, 0x16c44,
    ],
};

const XE_HPC_SUBREGISTER: Lookup = Lookup {
    index: &[Field(51, 48)],
    target: WIDE_SUBREGISTER,
    entries: &[
        0x000, 0x400, 0x080, 0x200, 0x100, 0x004, 0x008, 0x020,
        0x180, 0x010, 0x600, 0x108, 0x500, 0x300, 0x00c, 0x210,
    ],
};

const XE_HPC_SOURCE0: Lookup = Lookup {
    index: &[Field(25, 23)],
    target: WIDE_SOURCE0,
    entries: &[
        0x100, 0x000, 0x200, 0x300, 0x710, 0x102, 0x002, 0x110,
    ],
};

const XE_HPC_SOURCE1: Lookup = Lookup {
    index: &[Field(55, 52)],
    target: WIDE_SOURCE1,
    entries: &[
        0x0000, 0x0800, 0x0010, 0x0050, 0x1000, 0x8800, 0x0040, 0x0020,
        0x0018, 0x0008, 0x0030, 0x0060, 0x0070, 0x0840, 0x0820, 0x1808,
    ],
};

const XE_HPC_TERNARY_CONTROL: Lookup = Lookup {
    index: &[Field(21, 18)],
    target: WIDE_TERNARY_CONTROL,
    entries: &[
        0x1b8ec004, 0x1b8ec084, 0x1b0ec004, 0x128a8005,
        0x120a8005, 0x1b0ec084, 0x128a8004, 0x36998005,
        0x2a8a8004, 0x1b8ec800, 0x1b0ec003, 0x120a8004,
        0x2a0a8004, 0x36998004, 0x2a8b4004, 0x36998800,
    ],
};

const XE_HPC_TERNARY_SOURCE: Lookup = Lookup {
    index: &[Field(25, 22)],
    target: TERNARY_SOURCE,
    entries: &[
        0x160b01, 0x160301, 0x120201, 0x160a01, 0x160201, 0x16e142, 0x14c142, 0x122201,
        0x120100, 0x120301, 0x160001, 0x160101, 0x16c142, 0x120300, 0x122301, 0x140300,
    ],
};

const XE_HPC_TERNARY_SUBREGISTER: Lookup = Lookup {
    index: &[Field(28, 26), Field(31, 30)],
    target: TERNARY_SUBREGISTER,
    entries: &[
        0x00000, 0x80000, 0x04000, 0xe0000, 0x40000, 0xa0000, 0x20000, 0x60000,
        0xc0000, 0x02101, 0x02102, 0x0a103, 0x20806, 0x004e8, 0x20c27, 0x3a101,
        0x22105, 0x29880, 0x00804, 0x00300, 0x01000, 0x00280, 0x02000, 0x10000,
        0x00800, 0xb0000, 0x90000, 0x30000, 0x50000, 0xd0000, 0x70000, 0xf0000,
    ],
};

const XE2_CONTROL: Lookup = Lookup {
    index: &[Field(22, 18)],
    target: WIDE_CONTROL,
    entries: &[
        0x00004, 0x00800, 0x00084, 0x00000, 0x00804, 0x10004, 0x14004, 0x00802,
        0x00005, 0x00803, 0x0c800, 0x02004, 0x04004, 0x00801, 0x0c004, 0x04800,
        0x14802, 0x10800, 0x10802, 0x14800, 0x08004, 0x00124, 0x14803, 0x0011c,
        0x10803, 0x0010c, 0x00114, 0x00134, 0x0013c, 0x0012c, 0x00104, 0x14024,
    ],
};

const XE2_DATA_TYPE: Lookup = Lookup {
    index: &[Field(28, 26), Field(31, 30)],
    target: DATA_TYPE,
    entries: &[
        0xd6954, 0xd4954, 0x06954, 0x06844, 0x56d54, 0xd2954, 0xbe8ee, 0x00800,
        0x56954, 0x02a44, 0x2eccc, 0xd0954, 0x54954, 0x54d54, 0x02b54, 0x068cc,
        0x2ecee, 0x06866, 0x50954, 0xb68cc, 0x52954, 0x07044, 0x36cce, 0x2cccc,
        0xde976, 0x52d54, 0x96844, 0x02844, 0x0ec44, 0x02aac, 0x50d54, 0x04844,
    ],
};

const XE2_SUBREGISTER: Lookup = Lookup {
    index: &[Field(51, 48)],
    target: WIDE_SUBREGISTER,
    entries: &[
        0x000, 0x080, 0x004, 0x400, 0x200, 0x008, 0x100, 0x500,
        0x600, 0x180, 0x010, 0x680, 0x300, 0x700, 0x580, 0x480,
    ],
};

const XE2_SOURCE0: Lookup = Lookup {
    index: &[Field(25, 23)],
    target: WIDE_SOURCE0,
    entries: &[
        0x100, 0x000, 0x200, 0x102, 0x300, 0x101, 0x002, 0x240,
    ],
};

const XE2_SOURCE1: Lookup = Lookup {
    index: &[Field(55, 52)],
    target: WIDE_SOURCE1,
    entries: &[
        0x0800, 0x0000, 0x8800, 0x0010, 0x0008, 0x0018, 0x0050, 0x0040,
        0x0020, 0x0078, 0x0038, 0x0028, 0x0058, 0x0048, 0x0070, 0x0030,
    ],
};

const XE2_TERNARY_CONTROL: Lookup = Lookup {
    index: &[Field(21, 18)],
    target: WIDE_TERNARY_CONTROL,
    entries: &[
        0x128a8004, 0x120a8004, 0x128a8804, 0x120a8804,
        0x1b8ec004, 0x1b8ec084, 0x1b0ec004, 0x128a8005,
        0x120a8005, 0x120aa004, 0x128aa004, 0x1b0ec084,
        0x128a8800, 0x12888004, 0x36998005, 0x1b0ec003,
    ],
};

const XE2_TERNARY_SOURCE: Lookup = Lookup {
    index: &[Field(25, 22)],
    target: TERNARY_SOURCE,
    entries: &[
        0x160301, 0x160201, 0x120300, 0x120201, 0x120301, 0x100300, 0x100301, 0x160b01,
        0x140301, 0x140201, 0x100201, 0x120100, 0x120101, 0x160a01, 0x122301, 0x122201,
    ],
};

const XE2_TERNARY_SUBREGISTER: Lookup = Lookup {
    index: &[Field(28, 26), Field(31, 30)],
    target: TERNARY_SUBREGISTER,
    entries: &[
        0x00000, 0x20000, 0x80000, 0x10000, 0xe0000, 0x50000, 0xb0000, 0x400c0,
        0x60000, 0xa0000, 0xc0000, 0x40000, 0x70180, 0xa0240, 0xd0300, 0x70000,
        0xf0000, 0x90000, 0x30000, 0x20080, 0x10040, 0x300c0, 0xd0000, 0x00040,
        0x05800, 0x04000, 0x00080, 0x00300, 0x00340, 0x06800, 0x00200, 0x003c0,
    ],
};

const SYSTOLIC_CONTROL: Lookup = Lookup {
    index: &[Field(21, 18)],
    target: WIDE_TERNARY_CONTROL,
    entries: &[
        0x00f99004, 0x04f99004, 0x20f99004, 0x24f99004,
        0x00f98004, 0x24f98004, 0x2dea9004, 0x2df69004,
        0x2deb5004, 0x2df75004, 0x2dea8004, 0x09ea9004,
        0x09e69004, 0x09ea5004, 0x09e65004, 0x09ea8004,
    ],
};

const SYSTOLIC_SOURCE: Lookup = Lookup {
    index: &[Field(25, 22)],
    target: TERNARY_SOURCE,
    entries: &[
        0x120100, 0x120500, 0x120900, 0x121100, 0x121500, 0x121900, 0x122100, 0x122500,
        0x122900, 0x120102, 0x120502, 0x121102, 0x121502, 0x122902, 0x12010e, 0x12150e,
    ],
};

