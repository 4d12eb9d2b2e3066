//! Cases on bytes, on compressed weights, and on tensors that are stored unlike each other.

use crate::run;

/// Both we and raw oneDNN must be right.
fn check(case: &str) -> String {
    run(&format!("{case} --check --peers=raw")).all_correct()
}

#[test]
fn products_of_bytes_agree_with_the_reference_on_the_numbers_that_they_stand_for() {
    let types = "--type u8,i8 --to-type u8,i8 --zero-points none,x+y --weights plain,packed";
    check(&format!(
        "convolution 2x8x6x5:12x4x3x3 --format channels-last --fused bias+residual+relu {types}"
    ));
    check(&format!("linear 5x40:9x40 --fused none,bias+gelu,elu,leaky_relu {types}"));
    check("matmul 2x5x40:2x40x9 --type u8 --to-type f32,bf16 --zero-points none,x");
}

#[test]
fn bytes_are_pooled_converted_and_copied() {
    for op in ["max_pool", "average_pool", "average_pool_exclude_padding"] {
        check(&format!("{op} 2x5x7x6 --kernel 3 --padding 1 --format channels-last --type u8,i8"));
    }
    check("reorder 2x5x7 --type f32,bf16 --to-type u8,i8 --zero-points none,y --to-format cab");
    check("reorder 2x5x7 --type u8,i8 --to-type f32 --zero-points none,x");
    check("concat 2x5:2x3 --type u8,i8");
}

#[test]
fn a_linear_layer_runs_on_compressed_weights() {
    check("linear 5x96:40x96 --type f32,bf16 --weights int8,int4 --fused bias+silu");
}

#[test]
fn each_tensor_of_a_product_takes_an_order_of_axes() {
    let passes = "--passes forward,backward";
    check(&format!(
        "matmul 2x5x7:2x7x3 --format acb --to-format plain,bac --weight-format plain,cba {passes}"
    ));
    check(&format!("matmul 5x7:7x3 --format plain,ba --weight-format plain,ba {passes}"));
    check("sum 3*4x5 --type f32,bf16 --to-type f32,bf16 --to-format ba");
    check(&format!("matmul 2x1x5x7:1x3x7x4 {passes}"));
    check(&format!("softmax 3x4x5 --format cab --to-format plain --to-type bf16 {passes}"));
}

#[test]
fn what_the_library_lacks_is_refused() {
    for (arguments, message) in [
        ("concat 2*4 --to-type bf16", "concat converts no types"),
        ("relu 4 --type u8", "relu does not take u8"),
        ("reorder 4 --type u8 --to-type i8", "reorder does not take u8 to i8"),
        ("linear 2x4:3x4 --type u8 --passes backward-data", "only a forward pass"),
        ("linear 2x4:3x4 --to-type u8", "only with an x of bytes"),
        ("linear 2x4:3x4 --type u8 --weight-type f32", "takes weights of i8"),
        ("linear 2x4:3x4 --zero-points x", "takes no zero-points=x"),
        ("matmul 2x4:4x3 --weights int8", "only linear forward takes weights=int8"),
        ("matmul 2x4:4x3 --weight-format acb", "the format acb is not of rank 2"),
        ("matmul 2x4:4x3 --weight-format ba --weights packed", "only the plain weights"),
        ("relu 2x4 --format aa", "or an order of axes such as acb"),
        ("softmax 2x4 --to-type bf16 --request in-place", "in place, y has the type"),
    ] {
        run(arguments).is_refused(message);
    }
}
