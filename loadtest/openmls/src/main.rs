//! Times OpenMLS in a group of one size, and prints a line of JSON for each operation.
//! `pqmatrix-loadtest bench` runs it; `docs/benchmarks.md` gives the method.

mod member;

use openmls::prelude::Ciphersuite;
use serde_json::json;

use member::{Client, Commit, Cost, Member, Provider};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// The sender is leaf 0. Removing this leaf blanks only the sender's own path, which is MLS's best case.
const NEIGHBOUR: u32 = 1;

fn main() -> Result<()> {
    let numbers: Option<Vec<usize>> = std::env::args().skip(1).map(|text| text.parse().ok()).collect();
    let Some(&[size @ 3..=usize::MAX, rounds]) = numbers.as_deref() else {
        return Err("usage: pqmatrix-openmls-bench DEVICES ROUNDS, with at least 3 devices".into());
    };
    // The KEM that pqmatrix uses. No suite pairs it with Ed25519, and only this provider offers it.
    run::<openmls_rust_crypto::OpenMlsRustCrypto>(
        Ciphersuite::MLS_192_MLKEM1024_AES256GCM_SHA384_P384,
        size,
        rounds,
    )?;
    // A smaller KEM, but with pqmatrix's signatures, and on the optimised provider.
    run::<openmls_libcrux_crypto::Provider>(
        Ciphersuite::MLS_256_XWING_CHACHA20POLY1305_SHA256_Ed25519,
        size,
        rounds,
    )
}

fn run<P: Provider>(suite: Ciphersuite, size: usize, rounds: usize) -> Result<()> {
    for tree in ["fresh", "filled"] {
        let (mut sender, mut reader) = build_group::<P>(suite, size, tree == "filled")?;
        let print = |operation: &str, create: Cost, process: Cost, sent: usize, received: usize| {
            let line = json!({
                "suite": format!("{suite:?}"), "tree": tree, "operation": operation,
                "create": create.work.as_secs_f64(), "create_merge": create.merge.as_secs_f64(),
                "process": process.work.as_secs_f64(), "process_merge": process.merge.as_secs_f64(),
                "sent": sent, "received": received,
            });
            println!("{line}");
        };
        let mut deliver = |operation: &str, commit: &Commit| -> Result<()> {
            let length = commit.message.len();
            print(operation, commit.cost, reader.process(commit)?, length + commit.welcome.len(), length);
            Ok(())
        };
        for round in 0..rounds {
            deliver("rekey", &sender.update()?)?;
            deliver("remove", &sender.remove(NEIGHBOUR)?)?;
            let client = Client::<P>::new(suite, size + round)?;
            let commit = sender.add(&[client.key_package()?])?;
            deliver("add", &commit)?;
            let nodes = sender.tree()?;
            let (newcomer, cost) = client.join(&commit.welcome, &nodes)?;
            print("join", Cost::default(), cost, 0, commit.welcome.len() + nodes.len());
            assert!(newcomer.agrees_with(&sender));
        }
        assert!(reader.agrees_with(&sender));
    }
    Ok(())
}

/// Returns the members at leaves 0 and 2.
///
/// To fill the tree, one member of each subtree beside the sender's path commits. The sender then encrypts
/// once for each level, exactly as if all had committed, which would take hours to set up.
fn build_group<P: Provider>(suite: Ciphersuite, size: usize, fill: bool) -> Result<(Member<P>, Member<P>)> {
    let mut sender = Client::<P>::new(suite, 0)?.create_group()?;
    let (mut packages, mut active) = (Vec::new(), Vec::new());
    for leaf in 1..size {
        let client = Client::<P>::new(suite, leaf)?;
        packages.push(client.key_package()?);
        if leaf == 2 || (fill && leaf > 2 && leaf.is_power_of_two()) {
            active.push(client);
        }
    }
    let welcome = sender.add(&packages)?.welcome;
    let tree = sender.tree()?;
    let mut commits = Vec::new();
    // Farthest first, so that the reader comes last and has seen every commit.
    let mut reader = None;
    for client in active.into_iter().rev() {
        let (mut member, _) = client.join(&welcome, &tree)?;
        for commit in &commits {
            member.process(commit)?;
        }
        if fill {
            let commit = member.update()?;
            sender.process(&commit)?;
            commits.push(commit);
        }
        reader = Some(member);
    }
    Ok((sender, reader.ok_or("the group has no leaf 2")?))
}
