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
/// It claims release 70.54.0 and submission interface 1.26.0. Only the model accepts its signature.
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
    header[field::RELEASE] = 70 << 16 | 54 << 8;
    header[field::SUBMISSION_VERSION] = 1 << 16 | 26 << 8;
    header[field::PRIVATE_DATA_SIZE] = 0x80_1000;

    let mut file = header.to_vec();
    file.extend(stand_in_mark().cycle().take(STAND_IN_CODE_DWORDS as usize));
    file.extend(stand_in_signature(&file));
    file.into_iter().flat_map(u32::to_le_bytes).collect()
}

fn stand_in_mark() -> impl Iterator<Item = u32> + Clone {
    STAND_IN_MARK
        .as_chunks()
        .0
        .iter()
        .copied()
        .map(u32::from_le_bytes)
}

/// An FNV-1a hash of the header and the code, drawn out to the length of a key.
fn stand_in_signature(image: &[u32]) -> Vec<u32> {
    let step = |hash: u32, word: u32| (hash ^ word).wrapping_mul(0x0100_0193);
    let hash = image.iter().copied().fold(0x811c_9dc5, step);
    (0..KEY_DWORDS).map(|index| step(hash, index)).collect()
}

/// Checks the signature of a header and code.
///
/// Intel's key is not public, so a real file's signature passes if it looks like one: varied, and
/// not a piece of the file's start.
pub(crate) fn is_signed(image: &[u32], signature: &[u32]) -> bool {
    let code = &image[HEADER_DWORDS as usize..];
    if code
        .iter()
        .take(STAND_IN_MARK.len())
        .any(|word| stand_in_mark().any(|mark| mark == *word))
    {
        return signature == stand_in_signature(image);
    }
    signature.windows(2).all(|pair| pair[0] != pair[1]) && !image.starts_with(signature)
}

/// What the boot ROM takes from a header.
pub(crate) struct Header {
    /// The header and the code.
    pub upload_dwords: u64,
    pub signature_dwords: u32,
    pub private_data_bytes: u32,
}

impl Header {
    pub fn parse(image: &[u32]) -> Option<Self> {
        let header = image.get(..HEADER_DWORDS as usize)?;
        let wide = |index: usize| u64::from(header[index]);
        let keys = wide(field::KEY_SIZE) + wide(field::MODULUS_SIZE) + wide(field::EXPONENT_SIZE);
        let valid = header[field::MODULE_TYPE] == MODULE_TYPE
            && header[field::HEADER_VERSION] == HEADER_VERSION
            && header[field::VENDOR] == VENDOR
            && header[field::KEY_SIZE] <= KEY_DWORDS
            && wide(field::HEADER_SIZE) == u64::from(HEADER_DWORDS) + keys;
        let code = wide(field::SIZE).checked_sub(wide(field::HEADER_SIZE))?;
        valid.then_some(Self {
            upload_dwords: u64::from(HEADER_DWORDS) + code,
            signature_dwords: header[field::KEY_SIZE],
            private_data_bytes: header[field::PRIVATE_DATA_SIZE],
        })
    }
}
