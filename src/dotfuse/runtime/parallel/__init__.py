"""Which threads run kernels, and how many."""
