//! The key box, and the certificates that its ML-DSA key makes.

use super::Party;
use crate::cross_signing::StorageKey;
use crate::person::{KeyBox, verify_certificate};

fn key_box(master: u8, storage: u8, earlier: Option<&KeyBox>) -> KeyBox {
    KeyBox::new([master; 32], &StorageKey::new(&[storage; 32]).unwrap(), earlier).unwrap()
}

#[test]
fn a_certificate_holds_for_one_device() {
    let (person, device, other) = (key_box(1, 1, None), Party::new("@a:x"), Party::new("@a:x"));
    let certificate = person.certify(&device.device()).unwrap();
    assert_eq!(verify_certificate(&certificate, &device.device()).unwrap(), person.key_hash().unwrap());
    assert!(verify_certificate(&certificate, &other.device()).is_err());
}

#[test]
fn a_slot_opens_with_its_secret_for_as_long_as_the_storage_key_stays() {
    let first = key_box(1, 1, None);
    let slot = first.slot(b"secret").unwrap();
    let opens =
        |secret: &[u8], later: &KeyBox| KeyBox::unlock(&slot, secret, &later.content().unwrap()).is_ok();
    assert!(!opens(b"another", &first));
    assert!(opens(b"secret", &key_box(2, 1, Some(&first))));
    assert!(!opens(b"secret", &key_box(1, 2, Some(&first))));
}

#[test]
fn the_ml_dsa_key_stays_for_as_long_as_the_master_key_does() {
    let first = key_box(1, 1, None);
    assert_eq!(key_box(1, 2, Some(&first)).key_hash().unwrap(), first.key_hash().unwrap());
    assert_ne!(key_box(2, 1, Some(&first)).key_hash().unwrap(), first.key_hash().unwrap());
}
