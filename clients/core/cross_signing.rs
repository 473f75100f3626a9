//! Matrix's cross-signing keys, and the secret storage (`m.secret_storage.v1.aes-hmac-sha2`) that holds them.
//!
//! ```text
//! AES key || MAC key = HKDF-SHA256(salt = 0x00 * 32, storage key, the secret's name, 64)
//! ciphertext         = AES-256-CTR(AES key, iv, secret), mac = HMAC-SHA256(MAC key, ciphertext)
//! ```

use std::num::NonZeroU32;

use aws_lc_rs::cipher::{AES_256, EncryptingKey, EncryptionContext, UnboundCipherKey};
use aws_lc_rs::{hmac, pbkdf2};
use vodozemac::Ed25519SecretKey;
use zeroize::Zeroizing;

use crate::error::{Error, Result};
use crate::symmetric::{Secret, hkdf_pair, random};

/// An encrypted secret: the IV, the ciphertext and the MAC.
pub type Encrypted = ([u8; 16], Vec<u8>, Vec<u8>);

/// The key behind a user's recovery key.
pub struct StorageKey(Secret);

impl StorageKey {
    /// From the 32 bytes inside a recovery key.
    pub fn new(bytes: &[u8]) -> Result<Self> {
        Secret::from_slice(bytes).map(Self)
    }

    /// From a security phrase, by `m.pbkdf2`.
    pub fn from_passphrase(passphrase: &str, salt: &str, rounds: NonZeroU32) -> Result<Self> {
        Secret::filled(|key| {
            pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA512, rounds, salt.as_bytes(), passphrase.as_bytes(), key);
            Ok(())
        })
        .map(Self)
    }

    pub(crate) fn expose(&self) -> &[u8; 32] {
        self.0.expose()
    }

    /// The IV and MAC by which other clients tell whether a recovery key is the right one.
    pub fn check_value(&self) -> Result<Encrypted> {
        self.encrypt("", &[0; 32])
    }

    /// Checks this key against a published check value.
    pub fn check(&self, iv: [u8; 16], mac: &[u8]) -> Result<()> {
        let (cipher, mac_key) = self.keys("")?;
        hmac::verify(&mac_key, &counter_mode(&cipher, iv, &[0; 32])?, mac)
            .map_err(|_| Error::Unauthentic("storage key"))
    }

    /// Encrypts a cross-signing key under the name of its account data.
    pub fn store(&self, name: &str, key: &Ed25519SecretKey) -> Result<Encrypted> {
        self.encrypt(name, Zeroizing::new(key.to_base64()).as_bytes())
    }

    /// The inverse of [`StorageKey::store`].
    pub fn load(&self, name: &str, (iv, ciphertext, mac): &Encrypted) -> Result<Ed25519SecretKey> {
        const MALFORMED: Error = Error::Malformed("cross-signing key");
        let (cipher, mac_key) = self.keys(name)?;
        hmac::verify(&mac_key, ciphertext, mac).map_err(|_| Error::Unauthentic("stored secret"))?;
        let text = counter_mode(&cipher, *iv, ciphertext)?;
        Ed25519SecretKey::from_base64(str::from_utf8(&text).map_err(|_| MALFORMED)?).map_err(|_| MALFORMED)
    }

    fn encrypt(&self, name: &str, plaintext: &[u8]) -> Result<Encrypted> {
        let (cipher, mac_key) = self.keys(name)?;
        // Bit 63 is cleared, since implementations differ in how the counter overflows.
        let iv = (u128::from_be_bytes(random()?) & !(1 << 63)).to_be_bytes();
        let ciphertext = counter_mode(&cipher, iv, plaintext)?;
        Ok((iv, ciphertext.to_vec(), hmac::sign(&mac_key, &ciphertext).as_ref().to_vec()))
    }

    fn keys(&self, name: &str) -> Result<(EncryptingKey, hmac::Key)> {
        let (aes, mac) = hkdf_pair(&[0; 32], &self.0, name.as_bytes())?;
        let cipher = EncryptingKey::ctr(UnboundCipherKey::new(&AES_256, aes.expose())?)?;
        Ok((cipher, hmac::Key::new(hmac::HMAC_SHA256, mac.expose())))
    }
}

/// Encrypts and decrypts alike.
pub(crate) fn counter_mode(cipher: &EncryptingKey, iv: [u8; 16], input: &[u8]) -> Result<Zeroizing<Vec<u8>>> {
    let mut buffer = Zeroizing::new(input.to_vec());
    cipher.less_safe_encrypt(&mut buffer, EncryptionContext::Iv128(iv.into()))?;
    Ok(buffer)
}
