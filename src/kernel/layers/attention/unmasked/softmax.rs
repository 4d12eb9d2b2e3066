//! The softmax of transposed scores, and its gradient. A vector takes some queries, and a quad four keys of those.

use super::factors::per_word;
use crate::kernel::layers::number::Float;
use crate::kernel::layers::piece::Piece;
use crate::kernel::layers::row::{Row, Sheet};
use crate::kernel::layers::team::Room;
use crate::kernel::layers::work::vectorised;
use crate::kernel::vector::math::exp_of_bounded;
use crate::kernel::vector::{Addition, Floats, Fold, MAX_WIDTH, Maximum, Quad, Vector, four};

/// The products of some keys with a tile of queries. The sheet has room for whole quads of keys.
#[derive(Clone, Copy)]
pub(super) struct KeyRows<'a> {
    sheet: Sheet<'a, true>,
    keys: usize,
}

/// One vector of each row of a sheet.
#[derive(Clone, Copy)]
struct QueryColumn<'a, T = f32>(Sheet<'a, true, T>);

impl<'a> KeyRows<'a> {
    pub(super) fn new(room: &mut Room<'a>, keys: usize, queries: usize) -> Self {
        Self { sheet: room.sheet(keys.next_multiple_of(4), queries), keys }
    }

    #[inline]
    pub(super) fn narrow(self, keys: usize, queries: usize) -> Self {
        let rows = self.sheet.narrow_rows(0, keys.next_multiple_of(4));
        Self { sheet: rows.narrow_columns(0, queries.next_multiple_of(MAX_WIDTH)), keys }
    }

    #[inline]
    pub(super) fn rows(self) -> Sheet<'a, true> {
        self.sheet.narrow_rows(0, self.keys)
    }

    /// Returns the vectors from a query on, with `idle` in the rows that fill up the last quad.
    #[inline(always)]
    fn column<V: Vector>(self, query: usize, idle: f32) -> QueryColumn<'a> {
        let column = QueryColumn::new::<V>(self.sheet, query);
        for key in self.keys..self.sheet.rows() {
            column.0.row(key).store(Piece::whole::<V>(0), V::from(idle));
        }
        column
    }
}

impl<'a, T: Float> QueryColumn<'a, T> {
    #[inline(always)]
    fn new<V: Vector>(sheet: Sheet<'a, true, T>, query: usize) -> Self {
        Self(sheet.narrow_columns(query, V::WIDTH))
    }

    #[inline(always)]
    fn quads(self) -> usize {
        self.0.rows() / 4
    }

    #[inline(always)]
    fn load<V: Vector>(self, quad: usize) -> Quad<V> {
        let rows = self.0.narrow_rows(4 * quad, 4);
        Quad(four!(|key| rows.row(key).load::<V>(Piece::whole::<V>(0))))
    }

    #[inline(always)]
    fn store<V: Vector>(self, quad: usize, Quad(values): Quad<V>) {
        let rows = self.0.narrow_rows(4 * quad, 4);
        four!(|key| rows.row(key).store(Piece::whole::<V>(0), values[key]));
    }
}

impl QueryColumn<'_> {
    /// Stores a quad as words of `T`, so that the keys are the terms of a product. It rounds as `QuickBf16` does.
    #[inline(always)]
    fn store_terms<V: Vector, T>(self, quad: usize, values: Quad<V>) {
        if const { per_word::<T>() == 1 } {
            return self.store(quad, values);
        }
        let Quad(rounded) = values.add_bits(f32::from_bits(0x8000));
        let rows = self.0.narrow_rows(2 * quad, 2);
        for pair in 0..2 {
            let high = rounded[2 * pair + 1].and_bits(f32::from_bits(0xffff_0000));
            let words = rounded[2 * pair].shift_right(16).add_bits(high);
            rows.row(pair).store(Piece::whole::<V>(0), words);
        }
    }

    /// Gives `visit` each quad of the exponentials, and returns the reciprocal of their sums. The scale is positive.
    #[inline(always)]
    fn exponentiate<V: Vector>(self, scale: f32, mut visit: impl FnMut(usize, Quad<V>)) -> V {
        let mut highest = Quad::<V>::from(f32::NEG_INFINITY);
        for quad in 0..self.quads() {
            highest = Maximum::combine(highest, self.load(quad));
        }
        let (highest, mut sums) = (Quad([Maximum::of_four(highest); 4]), Quad::<V>::from(0.0));
        for quad in 0..self.quads() {
            let exponentials = exp_of_bounded((self.load::<V>(quad) - highest) * scale);
            sums = sums + exponentials;
            visit(quad, exponentials);
        }
        // A sum is below 1 only if there are no keys, and the results must then be 0.
        V::from(1.0) / Addition::of_four(sums).at_least(1.0)
    }
}

/// Replaces products by the exponentials of their scores, as terms of `T`. Writes the reciprocal of each query's sum.
pub(super) fn weigh<T>(products: KeyRows<'_>, scale: f32, reciprocals: Row<'_, true>) {
    vectorised!(V => for query in (0..reciprocals.len()).step_by(V::WIDTH) {
        let column = products.column::<V>(query, f32::NEG_INFINITY);
        let found = column.exponentiate::<V>(
            scale,
            #[inline(always)]
            |quad, exponentials| column.store_terms::<V, T>(quad, exponentials),
        );
        reciprocals.store(Piece::within::<V>(query, reciprocals.len()), found);
    });
}

/// The softmax of a tile, and its gradient. In f32, each result is the sheet that it is computed from.
#[derive(Clone, Copy)]
pub(super) struct TileGradient<'a, T> {
    /// The products of the keys with q.
    pub(super) products: KeyRows<'a>,
    /// The products of the values with dy. They become the gradient of the first products, with the keys as terms.
    pub(super) d_weights: KeyRows<'a>,
    /// The weights and that gradient, with the queries as terms.
    pub(super) weights: Sheet<'a, true, T>,
    pub(super) d_products: Sheet<'a, true, T>,
}

impl<'a, T: Float> TileGradient<'a, T> {
    pub(super) fn new(room: &mut Room<'a>, keys: usize, queries: usize) -> Self {
        let [products, d_weights] = [(); 2].map(|()| KeyRows::new(room, keys, queries));
        let [weights, d_products] = [products, d_weights].map(|source| match per_word::<T>() {
            1 => source.sheet.cast(),
            _ => room.sheet(keys.next_multiple_of(4), queries),
        });
        Self { products, d_weights, weights, d_products }
    }

    #[inline]
    pub(super) fn narrow(self, keys: usize, queries: usize) -> Self {
        let (products, d_weights) =
            (self.products.narrow(keys, queries), self.d_weights.narrow(keys, queries));
        Self { products, d_weights, ..self }
    }

    pub(super) fn compute(self, queries: usize, scale: f32) {
        vectorised!(V => for query in (0..queries).step_by(V::WIDTH) {
            self.compute_column::<V>(Piece::within::<V>(query, queries), scale);
        });
    }

    #[inline(always)]
    fn compute_column<V: Vector>(self, queries: Piece, scale: f32) {
        let products = self.products.column::<V>(queries.start, f32::NEG_INFINITY);
        let d_weights = self.d_weights.column::<V>(queries.start, 0.0);
        let mut dots = Quad::<V>::from(0.0);
        let reciprocal = products.exponentiate::<V>(
            scale,
            #[inline(always)]
            |quad, exponentials| {
                products.store(quad, exponentials);
                dots = exponentials.mul_add(d_weights.load::<V>(quad), dots);
            },
        );
        let mean = Quad([Addition::of_four(dots) * reciprocal; 4]);
        let weights = QueryColumn::new::<V>(self.weights, queries.start);
        let d_products = QueryColumn::new::<V>(self.d_products, queries.start);
        for quad in 0..products.quads() {
            let weight = products.load::<V>(quad) * Quad([reciprocal; 4]);
            let gradient = (d_weights.load::<V>(quad) - mean) * weight * scale;
            d_weights.store_terms::<V, T>(quad, gradient);
            if const { per_word::<T>() == 1 } {
                weights.store(quad, weight);
            } else {
                // The last query may share its word with a column that only fills the vector up.
                weights.store(quad, Quad(four!(|key| queries.or(weight.0[key], 0.0))));
                d_products.store(quad, Quad(four!(|key| queries.or(gradient.0[key], 0.0))));
            }
        }
    }
}
