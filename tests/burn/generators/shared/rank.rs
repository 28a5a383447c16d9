//! Burn wants a tensor's rank at compile time.

/// Evaluates `$body` with the constant `$name` set to `$rank`.
macro_rules! with_rank {
    ($rank:expr, |$name:ident| $body:block) => {
        with_rank!($rank, $name, $body, 1 2 3 4)
    };
    ($rank:expr, $name:ident, $body:block, $($known:literal)*) => {
        match $rank {
            $($known => {
                const $name: usize = $known;
                $body
            })*
            rank => panic!("no quantized tensor of rank {rank} is provided for"),
        }
    };
}
