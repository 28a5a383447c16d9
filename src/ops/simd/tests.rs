//! Each instruction set that this processor has, against scalar arithmetic.

use bytemuck::cast_slice;

use super::level::available;
use super::{Dot, DotLevel, FloatLevel, MAX_LANES, Simd, Strided};

fn lanes<S: Simd>(simd: S, vector: S::Vector) -> Vec<f32> {
    let mut lanes = vec![0.0; S::LANES];
    simd.store(&mut lanes, vector);
    lanes
}

fn check_floats<S: Simd>(simd: S) {
    let (count, numbers) = (S::LANES, (0..MAX_LANES * MAX_LANES).map(|at| at as f32).collect::<Vec<_>>());
    let row = |row: usize| simd.load(&numbers[row * count..]);
    for (column, vector) in simd.transpose(row).into_iter().take(count).enumerate() {
        assert!(lanes(simd, vector).into_iter().eq((0..count).map(|row| numbers[row * count + column])));
    }
    let sums = lanes(simd, simd.sums([row(0), row(1), row(2), row(3)]));
    assert!(numbers.chunks(count).zip(&sums[..4]).all(|(row, &sum)| row.iter().sum::<f32>() == sum));

    for len in 0..=count {
        let mut target = vec![-1.0; count + 1];
        simd.store(&mut target[..len], simd.load(&numbers[1..=len]));
        assert!(target[..len] == numbers[1..=len] && target[len..].iter().all(|&rest| rest == -1.0));
    }
    for start in -40..40 {
        let expected =
            (0..count as isize).map(|lane| start + 2 * lane).map(|at| if (0..21).contains(&at) { at } else { -1 });
        let found = lanes(simd, Strided::<S, 2>::new(simd, start, 2, 21).load(&numbers, 0, -1.0));
        assert!(found.into_iter().eq(expected.map(|at| at as f32)));
    }

    let (nan, one) = (simd.splat(f32::NAN), simd.splat(1.0));
    let kept = [simd.at_least(nan, one), simd.at_most(nan, one), simd.max_or_nan(nan, one), simd.max_or_nan(one, nan)];
    assert!(kept.into_iter().all(|vector| lanes(simd, vector).iter().all(|lane| lane.is_nan())));
    assert_eq!(lanes(simd, simd.at_most(one, nan)), vec![1.0; count]);
}

fn check_dot<S: Dot>(simd: S) {
    let mut random = fastrand::Rng::with_seed(0);
    for round in 0..500 {
        // The first rounds have only the extremes.
        let mut draw = |least: i8| if round < 100 { [least, 127][random.usize(..2)] } else { random.i8(least..) };
        let weights: Vec<[i8; 4]> = (0..S::LANES).map(|_| [(); 4].map(|()| draw(-128))).collect();
        let inputs: Vec<[i8; 4]> = (0..S::LANES).map(|_| [(); 4].map(|()| draw(-127))).collect();
        let (offset, flip) = if S::OFFSETS_WEIGHTS { (128, 0x8080_8080) } else { (0, 0) };
        let stored = simd.xor(simd.load(&weights), simd.splat_bits(flip));
        let found = lanes(simd, simd.dot(simd.splat_bits(7), stored, simd.load(&inputs)));
        for ((weights, inputs), &found) in weights.iter().zip(&inputs).zip(cast_slice::<f32, i32>(&found)) {
            let products = weights.iter().zip(inputs).map(|(&weight, &x)| (i32::from(weight) + offset) * i32::from(x));
            assert_eq!(found, 7 + products.sum::<i32>());
        }
    }
}

#[test]
fn lanes_move_and_compare_as_documented() {
    for (_, level, _) in available() {
        match *level {
            #[cfg(target_arch = "x86_64")]
            FloatLevel::Avx512(simd) => check_floats(simd),
            #[cfg(target_arch = "x86_64")]
            FloatLevel::Avx2(simd) => check_floats(simd),
            FloatLevel::Portable(simd) => check_floats(simd),
        }
    }
}

#[test]
fn products_of_bytes_are_exact() {
    for (_, _, level) in available() {
        match *level {
            #[cfg(target_arch = "x86_64")]
            DotLevel::Avx512Vnni(simd) => check_dot(simd),
            #[cfg(target_arch = "x86_64")]
            DotLevel::AvxVnni(simd) => check_dot(simd),
            #[cfg(target_arch = "x86_64")]
            DotLevel::Avx2(simd) => check_dot(simd),
            #[cfg(target_arch = "aarch64")]
            DotLevel::Sdot(simd) => check_dot(simd),
            DotLevel::Portable(simd) => check_dot(simd),
        }
    }
}
