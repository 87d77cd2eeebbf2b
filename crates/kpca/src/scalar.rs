use fearless_simd::SimdFloatElement;

/// The element type of a matrix: `f32` or `f64`.
pub trait Scalar: SimdFloatElement + bytemuck::Pod + Send + Sync {
    /// Whether this is `f32`.
    const IS_F32: bool = size_of::<Self>() == 4;
    /// Rounds `value` to this type.
    fn from_f64(value: f64) -> Self;
    /// Converts the value to `f64` exactly.
    fn to_f64(self) -> f64;
}

impl Scalar for f32 {
    #[inline(always)]
    fn from_f64(value: f64) -> Self {
        value as f32
    }
    #[inline(always)]
    fn to_f64(self) -> f64 {
        self.into()
    }
}

impl Scalar for f64 {
    #[inline(always)]
    fn from_f64(value: f64) -> Self {
        value
    }
    #[inline(always)]
    fn to_f64(self) -> f64 {
        self
    }
}
