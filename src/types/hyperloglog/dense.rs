//! The dense encoding: six bits a register, so that each group of three bytes holds four
//! registers, lowest bits first. Any bytes of the right length are valid.

use std::array;

use smallvec::SmallVec;

use super::{HEADER_LEN, Patch, Patches, REGISTERS, Registers, Update, zeros};

const REGISTER_BITS: usize = 6;
const GROUP_LEN: usize = 3;
const GROUP_REGISTERS: usize = 4;
pub(super) const LEN: usize = REGISTERS / GROUP_REGISTERS * GROUP_LEN;

/// More patches than this cost more to apply and log than one that spans them all.
const MAX_PATCHES: usize = 256;

pub(super) fn unpack(body: &[u8]) -> Registers {
    let mut registers = zeros();
    let groups = body.as_chunks().0;
    for (ranks, &group) in registers.as_chunks_mut().0.iter_mut().zip(groups) {
        *ranks = unpack_group(group);
    }
    registers
}

pub(super) fn pack(registers: &Registers) -> Vec<u8> {
    let groups = registers.as_chunks().0.iter().copied().map(pack_group);
    groups.collect::<Vec<_>>().into_flattened()
}

/// The patches, for the whole string, of the groups in which a register rises.
pub(super) fn raise(body: &[u8], mut updates: impl Iterator<Item = Update>) -> Patches {
    let groups = body.as_chunks().0;
    let group_of = |update: &Update| update.index / GROUP_REGISTERS;
    let rises = |update: &Update| {
        update.rank > unpack_group(groups[group_of(update)])[update.index % GROUP_REGISTERS]
    };
    // Once a sketch has seen a few elements for each register, most raise none.
    let Some(first) = updates.find(rises) else {
        return Patches::new();
    };
    let mut updates: SmallVec<[Update; 8]> = updates.filter(rises).chain([first]).collect();

    if updates.len() > MAX_PATCHES {
        let mut registers = unpack(body);
        updates.iter().for_each(|it| it.apply(&mut registers));
        return Patches::from_iter(Patch::between(HEADER_LEN, body, &pack(&registers)));
    }
    updates.sort_unstable_by_key(group_of);
    let patch = |updates: &[Update]| {
        let group = group_of(&updates[0]);
        let mut ranks = unpack_group(groups[group]);
        updates.iter().for_each(|it| it.apply(&mut ranks));
        Patch::overwrite(HEADER_LEN + group * GROUP_LEN, &pack_group(ranks))
    };
    let by_group = updates.chunk_by(|a, b| group_of(a) == group_of(b));
    by_group.map(patch).collect()
}

fn unpack_group([a, b, c]: [u8; GROUP_LEN]) -> [u8; GROUP_REGISTERS] {
    let bits = u32::from_le_bytes([a, b, c, 0]);
    array::from_fn(|i| (bits >> (i * REGISTER_BITS)) as u8 % (1 << REGISTER_BITS))
}

fn pack_group(ranks: [u8; GROUP_REGISTERS]) -> [u8; GROUP_LEN] {
    let append = |bits: u32, &rank: &u8| (bits << REGISTER_BITS) | u32::from(rank);
    let [a, b, c, _] = ranks.iter().rfold(0, append).to_le_bytes();
    [a, b, c]
}
