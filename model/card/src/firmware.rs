//! The GuC firmware file: a CSS header, the code, and an RSA signature (Linux xe `abi/uc_fw_abi.h`).

const HEADER_DWORDS: u32 = 32;
const MODULE_TYPE: u32 = 6;
const HEADER_VERSION: u32 = 0x1_0000;
const VENDOR: u32 = 0x8086;
const KEY_DWORDS: u32 = 96;

/// Positions in the header, in dwords.
mod field {
    pub const MODULE_TYPE: usize = 0;
    pub const HEADER_SIZE: usize = 1;
    pub const HEADER_VERSION: usize = 2;
    pub const VENDOR: usize = 4;
    pub const DATE: usize = 5;
    pub const SIZE: usize = 6;
    pub const KEY_SIZE: usize = 7;
    pub const MODULUS_SIZE: usize = 8;
    pub const EXPONENT_SIZE: usize = 9;
    pub const RELEASE: usize = 16;
    pub const SUBMISSION_VERSION: usize = 17;
    pub const PRIVATE_DATA_SIZE: usize = 30;
}

const STAND_IN_MARK: &[u8; 32] = b"Tilewright's stand-in for GuC.\n\0";
const STAND_IN_CODE_DWORDS: u32 = 0x4000;

/// A GuC firmware file in the real format that holds no code, for machines without Intel's.
///
/// It claims release 70.53.0 and submission interface 1.26.0. Only the model accepts its signature.
pub fn stand_in_guc_firmware() -> Vec<u8> {
    let header_size = HEADER_DWORDS + 2 * KEY_DWORDS + 1;
    let mut header = [0; HEADER_DWORDS as usize];
    header[field::MODULE_TYPE] = MODULE_TYPE;
    header[field::HEADER_SIZE] = header_size;
    header[field::HEADER_VERSION] = HEADER_VERSION;
    header[field::VENDOR] = VENDOR;
    header[field::DATE] = 0x2026_0101;
    header[field::SIZE] = header_size + STAND_IN_CODE_DWORDS;
    header[field::KEY_SIZE] = KEY_DWORDS;
    header[field::MODULUS_SIZE] = KEY_DWORDS;
    header[field::EXPONENT_SIZE] = 1;
    header[field::RELEASE] = 70 << 16 | 53 << 8;
    header[field::SUBMISSION_VERSION] = 1 << 16 | 26 << 8;
    header[field::PRIVATE_DATA_SIZE] = 0x80_1000;

    let mut file: Vec<u8> = header.iter().flat_map(|word| word.to_le_bytes()).collect();
    file.extend(
        STAND_IN_MARK
            .iter()
            .cycle()
            .take(STAND_IN_CODE_DWORDS as usize * 4),
    );
    file.extend(stand_in_signature(&file));
    file
}

/// A running FNV-1a hash of the header and the code.
fn stand_in_signature(image: &[u8]) -> Vec<u8> {
    let step = |hash: u32, byte: u8| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    let hash = image.iter().copied().fold(0x811c_9dc5, step);
    let words = (0..KEY_DWORDS).map(|index| step(hash, index as u8));
    words.flat_map(u32::to_le_bytes).collect()
}
