//! The gradient of a max pooling, given indices that no forward pass has made.

use onednn::{Backend, Format, Pooling, Tensor, TensorRef};
use onednn_catalog::Random;
use onednn_test_support::contexts::context;
use onednn_test_support::tensors::{ones, values};

use crate::refusals::{assert_refused, distinct};

#[test]
fn an_index_outside_its_plane_is_refused() {
    let (pool, dy) = (Pooling::max(&[2]).with_indices(), ones(&[1, 1, 2]));
    for index in [-2, 4, 1 << 32, i64::MIN, i64::MAX] {
        let indices = [0, index];
        let indices = TensorRef::new(&indices, dy.dims()).unwrap();
        let cause =
            format!("-1, or one of the 4 positions of an image, counted from 0, got {index}");
        assert_refused(&cause, &[1, 1, 4], |dx| pool.backward(indices, dy, dx));
    }
}

#[test]
fn a_stray_index_is_found_in_any_share_of_the_threads() {
    let (context, dims) = (context(Backend::Auto, 5), [1, 5, 20_001]);
    let (pool, dy) = (Pooling::max(&[2]).context(&context).with_indices(), distinct(&dims));
    for place in [0, 20_001, 50_000, 100_004] {
        let mut indices = vec![7_i32; 100_005];
        indices[place] = 40_002;
        let indices = TensorRef::new(&indices, &dims).unwrap();
        assert_refused("got 40002", &[1, 5, 40_002], |dx| pool.backward(indices, &dy, dx));
    }
}

#[test]
fn each_band_of_an_image_gets_its_elements_from_anywhere_in_dy() {
    const CHANNELS: usize = 7;
    const WINDOWS: usize = 6_001;
    let random = &mut Random::seeded(1);
    for (images, threads) in [(1, 2), (1, 5), (3, 2), (2, 64)] {
        let (x_dims, y_dims) = ([images, CHANNELS, 2 * WINDOWS], [images, CHANNELS, WINDOWS]);
        let mut expected = vec![0.0; x_dims.iter().product()];
        let (mut indices, mut dy) = (Vec::new(), Vec::new());
        for at in 0..y_dims.iter().product() {
            // Most stretches of the indices name one band alone.
            let own = 2 * (at % WINDOWS) + random.below(2);
            let index = if random.one_in(2_000) { random.below(2 * WINDOWS) } else { own };
            let (is_none, gradient) = (random.one_in(50), random.below(100) as f32);
            indices.push(if is_none { -1 } else { index as i64 });
            dy.push(gradient);
            if !is_none {
                expected[at / WINDOWS * 2 * WINDOWS + index] += f64::from(gradient);
            }
        }
        let last = |tensor: Tensor| tensor.to_format(Format::ChannelsLast).unwrap();
        let indices = last(Tensor::from_vec(indices, &y_dims).unwrap());
        let (dy, mut dx) = (last(Tensor::from_vec(dy, &y_dims).unwrap()), last(distinct(&x_dims)));
        let context = context(Backend::Auto, threads);
        Pooling::max(&[2]).context(&context).with_indices().backward(indices, dy, &mut dx).unwrap();
        assert!(values(&dx) == expected, "{images} images on {threads} threads");
    }
}
