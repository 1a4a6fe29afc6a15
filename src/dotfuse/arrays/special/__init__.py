"""Special functions of f32 and f64, with no branches. Each works out its coefficients from the definition."""
