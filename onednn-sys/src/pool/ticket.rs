//! Names a region of a team, and tells which of its members belong to which thread.

use core::ops::Range;

/// A serial number, the region's threads and its members, from the high bits down. They are one word so
/// that a late helper cannot mix those of two regions, and a later ticket is a larger number.
#[derive(Clone, Copy)]
pub(super) struct Ticket(pub(super) u64);

impl Ticket {
    const COUNT_BITS: u32 = 12;
    pub(super) const MAX_MEMBERS: usize = (1 << Self::COUNT_BITS) - 1;

    pub(super) fn next(self, members: usize, threads: usize) -> Self {
        let counts = threads.clamp(1, members) << Self::COUNT_BITS | members;
        Self((self.serial_number() + 1) << (2 * Self::COUNT_BITS) | counts as u64)
    }

    pub(super) fn is_last(self) -> bool {
        self.serial_number() == Self(u64::MAX).serial_number()
    }

    fn serial_number(self) -> u64 {
        self.0 >> (2 * Self::COUNT_BITS)
    }

    pub(super) fn members(self) -> usize {
        self.0 as usize & Self::MAX_MEMBERS
    }

    fn threads(self) -> usize {
        (self.0 >> Self::COUNT_BITS) as usize & Self::MAX_MEMBERS
    }

    /// Where a rank's own run of members starts, if the region has use for that rank.
    pub(super) fn first_member_of(self, rank: usize) -> Option<usize> {
        (rank < self.threads()).then(|| (rank * self.members()).div_ceil(self.threads()))
    }

    /// The ranks right below the one whose run starts with `member`, if any does.
    pub(super) fn ranks_below(self, member: usize, fan_out: usize) -> Range<usize> {
        let rank = member * self.threads() / self.members();
        match self.first_member_of(rank) == Some(member) {
            true => rank * fan_out + 1..self.threads().min((rank + 1) * fan_out + 1),
            false => 0..0,
        }
    }

    /// Offers a rank its first member, and then those at doubling distances from the last one that it
    /// took. Helpers that all looked at every member would fight over each one's cache line.
    /// Returns whether it took any.
    pub(super) fn walk(self, rank: usize, mut take: impl FnMut(usize) -> bool) -> bool {
        let Some(mut last) = self.first_member_of(rank) else { return false };
        let (mut has_taken, mut distance) = (take(last), 1);
        while distance < self.members() {
            let member = (last + distance) % self.members();
            match take(member) {
                true => (has_taken, last, distance) = (true, member, 1),
                false => distance *= 2,
            }
        }
        has_taken
    }
}

#[cfg(test)]
mod tests {
    use std::vec::Vec;

    use super::Ticket;

    #[test]
    fn each_rank_is_invited_from_one_earlier_member() {
        for (members, threads) in [(2, 2), (3, 2), (64, 7), (64, 64), (4_095, 1_024)] {
            let ticket = Ticket(0).next(members, threads);
            let mut invited = Vec::new();
            for member in 0..members {
                for rank in ticket.ranks_below(member, 4) {
                    assert!(ticket.first_member_of(rank) > Some(member));
                    invited.push(rank);
                }
            }
            assert_eq!(invited, Vec::from_iter(1..threads));
        }
    }

    #[test]
    fn a_helper_among_128_looks_at_seven_members_besides_its_own() {
        let mut seen = Vec::new();
        Ticket(0).next(128, 128).walk(100, |member| {
            seen.push(member);
            member == 100
        });
        assert_eq!(seen, [100, 101, 102, 104, 108, 116, 4, 36]);
    }

    #[test]
    fn each_helper_finds_work_when_half_of_the_team_is_missing() {
        let ticket = Ticket(0).next(64, 64);
        for rank in 1..32 {
            let mut untaken = Vec::from_iter((0..64).map(|member| member >= 32));
            assert!(ticket.walk(rank, |member| core::mem::take(&mut untaken[member])));
        }
    }

    #[test]
    fn the_last_ticket_is_still_larger_than_the_one_before() {
        let before = Ticket(u64::MAX - (1 << 24));
        assert!(!before.is_last() && before.next(2, 2).is_last() && before.next(2, 2).0 > before.0);
    }
}
