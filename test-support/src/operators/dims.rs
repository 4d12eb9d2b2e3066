//! The dims of an operator's smaller tensors.

/// The bits name the dims that become 1.
pub(super) fn broadcast(dims: &[usize], ones: u32) -> Vec<usize> {
    dims.iter()
        .enumerate()
        .map(|(axis, &dim)| if ones >> axis & 1 == 1 { 1 } else { dim })
        .collect()
}

pub(super) fn without(dims: &[usize], axis: usize) -> Vec<usize> {
    dims.iter().enumerate().filter(|&(other, _)| other != axis).map(|(_, &dim)| dim).collect()
}
