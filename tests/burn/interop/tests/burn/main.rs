//! Files pass both ways between fatwood and the real `burn-store` 0.21.

extern crate burn_core as burn;

mod dtypes;
mod layers;
mod quantized;
