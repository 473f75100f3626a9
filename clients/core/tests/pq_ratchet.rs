//! Two ends of a channel, driven through scripted and seeded traffic.

use super::{EVERY_TURN, NEVER, Party};
use crate::channel::Channel;
use crate::envelope::Envelope;
use crate::error::{Error, Result};
use crate::pq_ratchet::Cadence;
use crate::prekey::Kind;

/// Each end lives as a blob, so every operation is also a restart.
struct Pair {
    owner: Party,
    ends: [Vec<u8>; 2],
}

impl Pair {
    fn new() -> Self {
        let (owner, bob) = (Party::new("@alice:x"), Party::new("@bob:x"));
        let (secret, prekey) = bob.prekey(Kind::OneTime, 1);
        let (initiator, first) = owner.initiate(&bob, &prekey).unwrap().encrypt(b"", NEVER, 0).unwrap();
        let ends =
            [initiator, bob.accept(&secret, &first).unwrap().0].map(|end| owner.keyring.save(&end).unwrap());
        Self { owner, ends }
    }

    fn apply(
        &mut self,
        end: usize,
        operation: impl FnOnce(Channel) -> Result<(Channel, Vec<u8>)>,
    ) -> Result<Vec<u8>> {
        let (channel, output) = operation(self.owner.keyring.load(&self.ends[end])?)?;
        self.ends[end] = self.owner.keyring.save(&channel)?;
        Ok(output)
    }

    fn send(&mut self, from: usize, cadence: Cadence, now: u64) -> Vec<u8> {
        self.apply(from, |channel| channel.encrypt(b"text", cadence, now)).unwrap()
    }

    fn deliver(&mut self, to: usize, message: &[u8], now: u64) -> Result<()> {
        let plaintext = self.apply(to, |channel| channel.decrypt(&Envelope::decode(message)?, now))?;
        assert_eq!(plaintext, b"text");
        Ok(())
    }

    /// Returns the message's step.
    fn say(&mut self, from: usize, cadence: Cadence, now: u64) -> u32 {
        let message = self.send(from, cadence, now);
        self.deliver(1 - from, &message, now).unwrap();
        Envelope::decode(&message).unwrap().step.number
    }
}

#[test]
fn steps_follow_turns_messages_or_time() {
    let steps = |cadence| {
        let mut pair = Pair::new();
        [1, 2, 3, 4, 5, 6, 7, 8].map(|turn| pair.say(turn % 2, cadence, turn as u64))
    };
    assert_eq!(steps(EVERY_TURN), [0, 1, 2, 3, 4, 5, 6, 7]);
    assert_eq!(steps(Cadence { messages: 4, ..NEVER }), [0, 0, 0, 1, 1, 1, 1, 2]);
    assert_eq!(steps(Cadence { period: 5, ..NEVER }), [0, 0, 0, 0, 0, 1, 1, 1]);
    assert_eq!(steps(NEVER), [0; 8]);
}

#[test]
fn a_lost_offer_and_a_lost_ciphertext_come_again_next_turn() {
    let mut pair = Pair::new();
    pair.send(1, EVERY_TURN, 0);
    assert_eq!([pair.say(0, NEVER, 0), pair.say(1, NEVER, 0)], [0, 0]);
    pair.send(0, NEVER, 0);
    let early = pair.send(0, NEVER, 0);
    assert_eq!(pair.deliver(1, &early, 0), Err(Error::UnknownStep { current: 0, wanted: 1 }));
    assert_eq!([pair.say(1, NEVER, 0), pair.say(0, NEVER, 0)], [0, 1]);
    assert_eq!(pair.deliver(1, &early, 0), Ok(()));
}

#[test]
fn of_simultaneous_offers_the_initiators_stands() {
    let mut pair = Pair::new();
    pair.say(1, NEVER, 0);
    pair.say(0, NEVER, 0);
    pair.say(1, NEVER, 0);
    let crossing = pair.send(0, NEVER, 0);
    pair.say(1, NEVER, 0);
    pair.deliver(1, &crossing, 0).unwrap();
    let offers = [0, 1].map(|end| pair.send(end, EVERY_TURN, 0));
    for (from, offer) in offers.iter().enumerate() {
        assert!(Envelope::decode(offer).unwrap().step.offer.is_some());
        pair.deliver(1 - from, offer, 0).unwrap();
    }
    assert_eq!([pair.say(0, NEVER, 0), pair.say(1, NEVER, 0), pair.say(0, NEVER, 0)], [0, 1, 1]);
}

#[test]
fn loss_and_reordering_never_fork_the_ratchet() {
    for seed in 1..=40_u64 {
        let mut state = seed;
        let mut roll = |sides: usize| {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (state >> 33) as usize % sides
        };
        let (mut pair, mut in_flight) = (Pair::new(), [Vec::new(), Vec::new()]);
        for _ in 0..120 {
            let end = roll(2);
            if roll(2) == 0 {
                in_flight[1 - end].push(pair.send(end, EVERY_TURN, 0));
            } else if !in_flight[end].is_empty() {
                let message = in_flight[end].remove(roll(in_flight[end].len()));
                match (roll(5) > 0).then(|| pair.deliver(end, &message, 0)) {
                    Some(Err(Error::UnknownStep { current, wanted })) => assert_eq!(wanted, current + 1),
                    // Lost, read, or later than the steps and chains that are kept.
                    None | Some(Ok(()) | Err(Error::Duplicate | Error::OutOfStep)) => {}
                    Some(Err(error)) => panic!("seed {seed}: {error}"),
                }
            }
        }
        for end in [0, 1, 0] {
            let message = pair.send(end, NEVER, 0);
            let _ = pair.deliver(1 - end, &message, 0);
        }
        let before = pair.say(1, EVERY_TURN, 0);
        assert!([0, 1, 0].map(|end| pair.say(end, EVERY_TURN, 0))[2] > before);
    }
}
