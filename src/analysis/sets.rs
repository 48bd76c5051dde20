//! A union-find structure.

/// Disjoint sets, each known by its lowest member.
pub struct Sets(Vec<usize>);

impl Sets {
    pub fn new(members: usize) -> Self {
        Self((0..members).collect())
    }

    #[inline]
    fn find(&mut self, mut member: usize) -> usize {
        while self.0[member] != member {
            self.0[member] = self.0[self.0[member]];
            member = self.0[member];
        }
        member
    }

    #[inline]
    pub fn join(&mut self, members: [usize; 2]) {
        let [one, other] = members.map(|member| self.find(member));
        self.0[one.max(other)] = one.min(other);
    }

    /// Each member's set.
    pub fn labels(mut self) -> Vec<usize> {
        (0..self.0.len()).map(|member| self.find(member)).collect()
    }
}
