"""Elementary functions on f32 and f64 vectors. None calls a library, and a result never depends on its lane."""
