//! One interface to every KEM: ML-KEM is built in, and other families come from a provider.

mod ml_kem;
mod provided;

use serde::{Deserialize, Serialize};

use self::provided::Provided;
pub use self::provided::{Provider, set_provider};
use crate::encoding::StoredBytes;
use crate::error::{Error, Result};
use crate::symmetric::Secret;

pub(crate) trait Kem: Sync {
    fn public_key_length(&self) -> usize;
    fn ciphertext_length(&self) -> usize;
    fn generate(&self) -> Result<(KemSecret, KeyPair)>;
    fn expand(&self, secret: &KemSecret) -> Result<KeyPair>;
    fn encapsulate(&self, public_key: &[u8]) -> Result<(Vec<u8>, Secret)>;
    fn decapsulate(&self, key_pair: &KeyPair, ciphertext: &[u8]) -> Result<Secret>;
}

/// A secret key as it is stored.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum KemSecret {
    /// FIPS 203's `d` and `z`.
    Seed(Secret, Secret),
    Pair(KeyPair),
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct KeyPair {
    pub(crate) public: StoredBytes,
    secret: StoredBytes,
}

/// Suite 1 comes first.
static KEMS: [&dyn Kem; 9] = [
    &ml_kem::ML_KEM_512,
    &ml_kem::ML_KEM_768,
    &ml_kem::ML_KEM_1024,
    &Provided::new("FrodoKEM-976-AES", 15_632, 15_744),
    &Provided::new("HQC-3", 4_514, 8_978),
    &Provided::new("HQC-5", 7_237, 14_421),
    &Provided::new("BIKE-L3", 3_083, 3_115),
    &Provided::new("BIKE-L5", 5_122, 5_154),
    &Provided::new("sntrup761", 1_158, 1_039),
];

/// The KEM that a key or ciphertext belongs to.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(try_from = "u8", into = "u8")]
pub struct Suite {
    id: u8,
    kem: &'static dyn Kem,
}

impl Suite {
    pub(crate) fn kem(self) -> &'static dyn Kem {
        self.kem
    }
}

impl PartialEq for Suite {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl From<Suite> for u8 {
    fn from(suite: Suite) -> Self {
        suite.id
    }
}

impl TryFrom<u8> for Suite {
    type Error = Error;

    fn try_from(id: u8) -> Result<Self> {
        let kem = usize::from(id).checked_sub(1).and_then(|index| KEMS.get(index));
        Ok(Self { id, kem: *kem.ok_or(Error::Unsupported { what: "suite", value: id.into() })? })
    }
}
